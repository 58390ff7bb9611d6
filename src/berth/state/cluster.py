"""The whole state that decisions read, and the only way to change it."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeVar, cast

from berth.model import api
from berth.model.base import ApiObject
from berth.model.devices import DeviceClass, ResourceClaim
from berth.model.features import Features
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.selectors import Labels, NodeChoice
from berth.model.storage import CSINode, PersistentVolumeClaim
from berth.state.assignments import Assignment, HeldRoom, Hold
from berth.state.catalog import Budgets, Selecting, Selectors
from berth.state.census import Census
from berth.state.charges import Charge, QuotaBook
from berth.state.columns import Cache, Ints, Tally
from berth.state.devices import Devices
from berth.state.events import ClusterEvents, EventType, ObjectChanged
from berth.state.gangs import GangLedger
from berth.state.inventory import SHARED
from berth.state.nodes import NodeInfo, NodeTable
from berth.state.selection import Selection
from berth.state.steps import BindVolume, CreateClaim, ReserveClaim, SelectNode, Step
from berth.state.storage import Storage
from berth.state.timeline import Timeline

T = TypeVar("T")


class Trial:
    """Changes that are undone exactly, unless `keep` is called."""

    def __init__(self) -> None:
        self.kept = False
        self.undo: list[Callable[[], object]] = []

    def keep(self) -> None:
        self.kept = True


class Cluster:
    def __init__(self, quota: QuotaBook | None = None) -> None:
        self.quota = quota
        self.features = Features()
        self.nodes = NodeTable()
        self.namespaces: dict[str, Labels] = {}
        self.census = Census(self.namespaces)
        self.selectors = Selectors(self.namespaces)
        self.budgets = Budgets(self.namespaces)
        self.gangs = GangLedger()
        self.storage = Storage()
        self.timeline = Timeline()
        self.devices = Devices(self._stock_changed, self._note, self.rows_matching)
        #: Rises when the stock of devices that several nodes share changes.
        self.shared_devices_version = 0
        #: The rows that node selectors match, at this revision.
        self.selected_rows: Cache[api.NodeSelector | None, Ints] = Cache(65536)
        #: Where each placed pod is, by UID. A pod is placed from the decision on, before it is bound.
        self.placed: dict[str, NodeInfo] = {}
        #: The room that is held for pods that are not placed yet, by UID, and how many each row has.
        self.holds: dict[str, HeldRoom] = {}
        self.held_rows = Tally()
        #: How many movable pods each row has.
        self.movable_rows = Tally()
        #: The holds with volumes or devices.
        self.holds_with_claims: dict[str, HeldRoom] = {}
        #: During an attempt: for whom each claim is held, and the most that the asker's priority counts for.
        self.held_claims: dict[ObjectChanged, Pod] = {}
        self.acting_priority = math.inf
        #: How many held pods have required anti-affinity, and how many have a reservation.
        self.held_repellers = self.reserved = 0
        #: UIDs of the victims that have been chosen and have not yet gone.
        self.evicting: set[str] = set()
        self.events = ClusterEvents()
        #: Rises when a node object, a selector or a class changes, which outdates prepared rules.
        self.revision = 0
        #: Rises on every change that a decision could notice.
        self.version = 0
        self._trial: Trial | None = None
        self._derived: Cache[Hashable, object] = Cache(256)
        #: Nothing is ever written for a placeholder, so its devices stay assumed for as long as it is placed.
        self._placeholder_steps: dict[str, Sequence[Step]] = {}

    def set_features(self, features: Features) -> None:
        if features != self.features:
            self.features = features
            self.devices.set_features(features)
            # Every waiting pod listens for new nodes, and under other rules each node is as good as new.
            self._revise(EventType.NODE_ADDED)
            if self.quota:
                self.quota.reprice_all()

    def update(self, changed: ApiObject) -> None:
        """Take in any object but a pod."""
        match changed:
            case api.Node():
                self._set_node(changed.key, Node.of(changed))
            case api.Namespace():
                self._set_namespace(changed.key, changed.metadata.labels)
            case api.PodDisruptionBudget():
                self.budgets.update(changed)
            case _ if type(changed) in (*Storage.KINDS, *Devices.KINDS):
                (self.storage if type(changed) in Storage.KINDS else self.devices).update(changed)
                self._ledger_changed(type(changed), changed.key)
            case _ if isinstance(changed, Selecting) and self.selectors.update(changed):
                self._revise(EventType.SELECTORS)

    def delete(self, kind: type[ApiObject], key: str) -> None:
        if kind is api.Node:
            self._set_node(key, None)
        elif kind is api.Namespace:
            self._set_namespace(key, None)
        elif kind is api.PodDisruptionBudget:
            self.budgets.remove(key)
        elif kind in (*Storage.KINDS, *Devices.KINDS):
            (self.storage if kind in Storage.KINDS else self.devices).delete(kind, key)
            self._ledger_changed(kind, key)
        elif self.selectors.remove(kind, key):
            self._revise(EventType.SELECTORS)

    def keys(self, kind: type[ApiObject]) -> list[str]:
        if kind is api.Node:
            return [name for name, host in self.nodes.by_name.items() if host.node]
        if kind is api.Namespace:
            return list(self.namespaces)
        if kind is api.PodDisruptionBudget:
            return list(self.budgets.by_key)
        if kind in Storage.KINDS:
            return list(self.storage.objects[kind])
        return self.devices.keys(kind) if kind in Devices.KINDS else list(self.selectors.keys(kind))

    def place(self, pod: Pod, node_name: str) -> None:
        """Put a pod on a node, in place of any earlier version of it."""
        before = self.placed.get(pod.uid)
        if before is not None:
            old = before.pods[pod.uid]
            if before.name == node_name and old.shape is pod.shape and old.terminating == pod.terminating:
                self._swap(before, old, pod)
                return
            self.remove(pod.uid)
        host = self.placed[pod.uid] = self._host(node_name)
        self.nodes.charge(host, pod, 1)
        self.census.count(pod, host.row, 1)
        if pod.movable:
            self.movable_rows.add(host.row, 1)
        if pod.shape.gang:
            self.gangs.count(pod, 1)
        if self.quota:
            self._charge(self.quota, pod, 1)
        self.events.arrived.add(pod.shape.identity)
        self.version += 1
        if self._trial:
            self.on_undo(partial(self.remove, pod.uid))
            self._set_gone(pod.uid, False)

    def remove(self, uid: str) -> None:
        host = self.placed.pop(uid, None)
        if host is not None:
            pod = host.pods[uid]
            self.nodes.charge(host, pod, -1)
            self.census.count(pod, host.row, -1)
            if pod.movable:
                self.movable_rows.add(host.row, -1)
            if pod.shape.gang:
                self.gangs.count(pod, -1)
            if self.quota:
                self._charge(self.quota, pod, -1)
            self._vacated(host, pod)
            if self._trial:
                self.on_undo(partial(self.place, pod, host.name))
                self._set_gone(uid, True)
            if uid in self._placeholder_steps:
                for step in self._keep_steps(uid, ()):
                    self.assume(step, -1)

    def assign(self, assignment: Assignment) -> None:
        self.place(assignment.pod, assignment.host.name)
        for step in assignment.steps:
            self.assume(step, 1)
        if assignment.pod.placeholder and assignment.steps:
            self._keep_steps(assignment.pod.uid, assignment.steps)

    def unassign(self, assignment: Assignment) -> None:
        self.remove(assignment.pod.uid)
        for step in () if assignment.pod.placeholder else assignment.steps:
            self.assume(step, -1)

    def hold(self, pod: Pod, node_name: str, hold: Hold, steps: Sequence[Step] = ()) -> None:
        """Keep room for a pod on a node, in place of any that was kept for it."""
        before = self.holds.get(pod.uid)
        if before and (before.host.name, before.pod.shape, before.hold) == (node_name, pod.shape, hold):
            return
        self.release(pod.uid)
        host = self._host(node_name)
        room = self.holds[pod.uid] = HeldRoom(pod, host, steps, hold)
        host.held[pod.uid] = pod
        if steps or pod.shape.claims.volumes:
            self.holds_with_claims[pod.uid] = room
        self._count_hold(room, 1)
        self.version += 1
        self.on_undo(partial(self.release, pod.uid))

    def nominated_node(self, pod: Pod) -> str:
        room = self.holds.get(pod.uid)
        return room.host.name if room and room.is_nomination else ""

    def release(self, uid: str) -> None:
        room = self.holds.pop(uid, None)
        if room is not None:
            del room.host.held[uid]
            if self.holds_with_claims.pop(uid, None):
                self.events.note(EventType.DEVICES)
                self.events.note(EventType.STORAGE)
            self._count_hold(room, -1)
            self._vacated(room.host, room.pod)
            self.on_undo(partial(self.hold, room.pod, room.host.name, room.hold, room.steps))

    def set_evicting(self, uid: str, evicting: bool) -> None:
        (self.evicting.add if evicting else self.evicting.discard)(uid)
        if host := self.placed.get(uid):
            self.version += 1
            if gang := host.pods[uid].shape.gang:
                self.gangs.dirty[gang] = None
            if self.quota:
                self.quota.charge(host.pods[uid], Charge.LEAVING, 1 if self.any_leaving([uid]) else -1)

    def any_leaving(self, uids: Iterable[str]) -> bool:
        """Whether any of these pods is still placed, but on its way out."""
        return any(
            uid in self.evicting or (uid in self.placed and self.placed[uid].pods[uid].terminating)
            for uid in uids
        )

    def assume(self, step: Step, sign: int) -> None:
        """Count a step as written, or with a sign of -1 leave it to the objects to say."""
        if isinstance(step, BindVolume | SelectNode):
            self.storage.assume(step, sign)
            if sign < 0 and isinstance(step, BindVolume):
                self.events.note(EventType.STORAGE)
        elif isinstance(step, ReserveClaim | CreateClaim):
            self.devices.assume(step, sign)
        if isinstance(step, BindVolume | SelectNode | ReserveClaim):
            self._ledger_changed(type(step.claim), step.claim.key)
        self.on_undo(partial(self.assume, step, -sign))

    def assume_quietly(self, steps: Iterable[Step], sign: int) -> None:
        """With no events, and outside any trial. The caller takes them back."""
        outer, self._trial, self.events = (self._trial, self.events), None, ClusterEvents()
        for step in steps:
            self.assume(step, sign)
        self._trial, self.events = outer

    @contextmanager
    def trial(self) -> Iterator[Trial]:
        """Trials nest. One that is undone causes no events."""
        outer, events = self._trial, self.events
        trial = self._trial = Trial()
        self.events = ClusterEvents()
        try:
            yield trial
        finally:
            self._trial = None
            if trial.kept:
                events.extend(self.events)
                if outer:
                    outer.undo += trial.undo
            else:
                for undo in reversed(trial.undo):
                    undo()
            self._trial, self.events = outer, events

    @contextmanager
    def freeing_devices(self, askers: Iterable[Pod]) -> Iterator[None]:
        """Meanwhile a claim gives up its devices when its last pod is removed in a trial, or supposed gone.

        The claims that the askers name stay as they are, since the askers would use them.
        """
        grants = self.devices.grants
        outer = grants.spared
        grants.set_spared(
            {name.key for pod in askers for name in pod.shape.claims.devices}.union(outer or ())
        )
        try:
            yield
        finally:
            grants.set_spared(outer)

    def derive(self, key: Hashable, make: Callable[[], T]) -> T:
        """Keeps what was made for a key, until rules are outdated."""
        found = self._derived.find(key)
        if found is None:
            self._derived.keep(key, found := make())
        return cast(T, found)

    def rows_matching(self, selector: api.NodeSelector | None) -> Ints:
        rows = self.selected_rows.find(selector)
        if rows is None:
            rows = Selection(self).chosen(NodeChoice.of({}, selector)).nonzero()[0]
            self.selected_rows.keep(selector, rows)
        return rows

    def on_undo(self, undo: Callable[[], object]) -> None:
        if self._trial:
            self._trial.undo.append(undo)

    def _set_gone(self, uid: str, gone: bool) -> None:
        grants = self.devices.grants
        if grants.spared is not None and grants.set_gone(uid, gone):
            self.on_undo(partial(grants.set_gone, uid, not gone))

    def _keep_steps(self, uid: str, steps: Sequence[Step]) -> Sequence[Step]:
        """Returns those that were kept before."""
        before = self._placeholder_steps.pop(uid, ())
        if steps:
            self._placeholder_steps[uid] = steps
        self.on_undo(partial(self._keep_steps, uid, before))
        return before

    def _count_hold(self, room: HeldRoom, sign: int) -> None:
        self.held_rows.add(room.host.row, sign)
        self.held_repellers += sign * bool(room.pod.shape.anti_affinity)
        self.reserved += sign * (not room.is_nomination)
        self.nodes.touch(room.host)
        if self.quota and room.is_nomination:
            self.quota.charge(room.pod, Charge.HELD, sign)

    def _charge(self, quota: QuotaBook, pod: Pod, sign: int) -> None:
        quota.charge(pod, Charge.PLACED, sign)
        if pod.terminating or pod.uid in self.evicting:
            quota.charge(pod, Charge.LEAVING, sign)

    def _swap(self, host: NodeInfo, old: Pod, new: Pod) -> None:
        host.pods[new.uid] = new
        if (new.started, new.began, new.movable) != (old.started, old.began, old.movable):
            self.nodes.touch(host)
        if new.movable != old.movable:
            self.movable_rows.add(host.row, new.movable - old.movable)
            self.version += 1
            self.events.note(EventType.ROOM_FREED, host.row)
        if new.shape.gang:
            self.gangs.count(new, 1)
        self.on_undo(partial(self._swap, host, new, old))

    def _host(self, name: str) -> NodeInfo:
        host = self.nodes.by_name.get(name)
        if host is None:
            # The columns may grow, and cached ones would then be too short.
            self.outdate_rules()
            host = self.nodes.host(name)
        return host

    def _vacated(self, host: NodeInfo, pod: Pod) -> None:
        self.version += 1
        self.events.note(EventType.ROOM_FREED, host.row)
        self.events.left.add(pod.shape.identity)
        self.events.repellers_left.update(term.pods for term in pod.shape.anti_affinity)
        self.nodes.release_if_unused(host)

    def _set_node(self, name: str, node: Node | None) -> None:
        host = self.nodes.host(name) if node else self.nodes.by_name.get(name)
        if host is None or host.node == node:
            return
        old = host.node
        self.nodes.set_node(host, node)
        self.outdate_rules()
        if self.quota and (old and old.labels) != (node and node.labels):
            self.quota.reprice([*host.pods, *host.held])
        self.version += 1
        if old is None or node is None or (old.labels, old.taints) != (node.labels, node.taints):
            # Where a gang's members are decides where the others may go, and whether they are in doubt.
            self.gangs.dirty |= {pod.shape.gang: None for pod in host.pods.values() if pod.shape.gang}
        if old is None or node is None:
            self.events.note(EventType.NODE_ADDED if node else EventType.NODE_REMOVED, host.row)
            self.nodes.release_if_unused(host)
            return
        if old.labels != node.labels:
            self.events.note(EventType.NODE_LABELS, host.row)
        declared = old.declared_features != node.declared_features
        if declared or (old.taints, old.cordoned) != (node.taints, node.cordoned):
            self.events.note(EventType.NODE_TAINTS, host.row)
        if old.allocatable != node.allocatable:
            self.events.note(EventType.NODE_ALLOCATABLE, host.row)

    def _set_namespace(self, name: str, labels: Labels | None) -> None:
        if self.namespaces.get(name) == labels:
            return
        if labels is None:
            del self.namespaces[name]
        else:
            self.namespaces[name] = labels
        self.census.namespaces_changed()
        self._revise(EventType.NAMESPACE_LABELS)

    def _ledger_changed(self, kind: type[ApiObject], key: str) -> None:
        self.version += 1
        if kind is DeviceClass:
            self._revise(EventType.DEVICE_CLASSES)
            if self.quota:
                self.quota.reprice_all()
        elif kind is CSINode:
            self._revise(EventType.STORAGE)
        elif kind is ResourceClaim:
            self.events.objects.add(ObjectChanged(kind, key))
        elif kind is PersistentVolumeClaim:
            self.events.objects.add(ObjectChanged(kind, key))
            self.events.note(EventType.VOLUME_CLAIMS)
        elif kind in Storage.KINDS:
            self.events.note(EventType.STORAGE)

    def _note(self, topic: EventType | ObjectChanged) -> None:
        if isinstance(topic, EventType):
            self.events.note(topic)
        else:
            self.events.objects.add(topic)

    def _stock_changed(self, node: str) -> None:
        self.version += 1
        if node == SHARED:
            self.shared_devices_version += 1
        elif host := self.nodes.by_name.get(node):
            self.nodes.touch(host)

    def outdate_rules(self) -> None:
        self.revision += 1
        self.selected_rows.clear()
        self._derived.clear()
        self.devices.nodes_changed()

    def _revise(self, event: EventType) -> None:
        self.outdate_rules()
        self.version += 1
        self.events.note(event)
