"""The whole state that decisions read, and the only way to change it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from berth.model import api
from berth.model.base import ApiObject
from berth.model.devices import DeviceClass, ResourceClaim
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.selectors import Labels
from berth.model.storage import CSINode, PersistentVolumeClaim
from berth.state.catalog import Budgets, Selecting, Selectors
from berth.state.census import Census
from berth.state.charges import Charge, QuotaBook
from berth.state.columns import Cache, Ints, Tally
from berth.state.devices import SHARED, Devices
from berth.state.events import ClusterEvents, EventType, ObjectChanged
from berth.state.gangs import GangLedger
from berth.state.nodes import NodeInfo, NodeTable
from berth.state.steps import BindVolume, CreateClaim, ReserveClaim, SelectNode, Step
from berth.state.storage import Storage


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
        self.nodes = NodeTable()
        self.namespaces: dict[str, Labels] = {}
        self.census = Census(self.namespaces)
        self.selectors = Selectors(self.namespaces)
        self.budgets = Budgets(self.namespaces)
        self.gangs = GangLedger()
        self.storage = Storage()
        self.devices = Devices(self._stock_changed)
        #: Rises when the stock of devices that several nodes share changes.
        self.shared_devices_version = 0
        #: The rows that node selectors match, at this revision.
        self.selected_rows: Cache[api.NodeSelector | None, Ints] = Cache(65536)
        #: Where each placed pod is, by UID. A pod is placed from the decision on, before it is bound.
        self.placed: dict[str, NodeInfo] = {}
        #: Where room is held for a pod that is not placed yet, by UID, and how many holds each row has.
        self.holds: dict[str, NodeInfo] = {}
        self.held_rows = Tally()
        #: How many of those pods have required anti-affinity.
        self.held_repellers = 0
        #: UIDs of the victims that have been chosen and have not yet gone.
        self.evicting: set[str] = set()
        self.events = ClusterEvents()
        #: Rises when a node object, a selector or a class changes, which outdates prepared rules.
        self.revision = 0
        #: Rises on every change that a decision could notice.
        self.version = 0
        self._trial: Trial | None = None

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
        if pod.shape.gang:
            self.gangs.count(pod, 1)
        if self.quota:
            self._charge(self.quota, pod, 1)
        self.events.arrived.add(pod.shape.identity)
        self.version += 1
        if self._trial:
            self.on_undo(partial(self.remove, pod.uid))

    def remove(self, uid: str) -> None:
        host = self.placed.pop(uid, None)
        if host is not None:
            pod = host.pods[uid]
            self.nodes.charge(host, pod, -1)
            self.census.count(pod, host.row, -1)
            if pod.shape.gang:
                self.gangs.count(pod, -1)
            if self.quota:
                self._charge(self.quota, pod, -1)
            self._vacated(host, pod)
            self.on_undo(partial(self.place, pod, host.name))

    def hold(self, pod: Pod, node_name: str) -> None:
        """Keep room for a pod on a node, against every pod of no higher priority."""
        before = self.holds.get(pod.uid)
        if before and before.name == node_name and before.held[pod.uid].shape is pod.shape:
            return
        self.let_go(pod.uid)
        host = self.holds[pod.uid] = self._host(node_name)
        host.held[pod.uid] = pod
        self.held_rows.add(host.row, 1)
        self.held_repellers += bool(pod.shape.anti_affinity)
        self.nodes.touch(host)
        if self.quota and self.nominated_node(pod):
            self.quota.charge(pod, Charge.HELD, 1)
        self.version += 1
        self.on_undo(partial(self.let_go, pod.uid))

    def nominated_node(self, pod: Pod) -> str:
        """Room that is reserved for a starving gang is no nomination."""
        host = self.holds.get(pod.uid)
        return (
            host.name if host and not (pod.shape.gang and pod.shape.gang == self.gangs.reserved_for) else ""
        )

    def let_go(self, uid: str) -> None:
        host = self.holds.pop(uid, None)
        if host is not None:
            pod = host.held.pop(uid)
            self.held_rows.add(host.row, -1)
            self.held_repellers -= bool(pod.shape.anti_affinity)
            self.nodes.touch(host)
            if self.quota:
                self.quota.charge(pod, Charge.HELD, -1)
            self._vacated(host, pod)
            self.on_undo(partial(self.hold, pod, host.name))

    def set_evicting(self, uid: str, evicting: bool) -> None:
        (self.evicting.add if evicting else self.evicting.discard)(uid)
        if self.quota and (host := self.placed.get(uid)):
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

    def on_undo(self, undo: Callable[[], object]) -> None:
        if self._trial:
            self._trial.undo.append(undo)

    def _charge(self, quota: QuotaBook, pod: Pod, sign: int) -> None:
        quota.charge(pod, Charge.PLACED, sign)
        if pod.terminating or pod.uid in self.evicting:
            quota.charge(pod, Charge.LEAVING, sign)

    def _swap(self, host: NodeInfo, old: Pod, new: Pod) -> None:
        host.pods[new.uid] = new
        if new.started != old.started:
            self.nodes.touch(host)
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
        self.version += 1
        if old is None or node is None:
            self.events.note(EventType.NODE_ADDED if node else EventType.NODE_REMOVED, host.row)
            self.nodes.release_if_unused(host)
            return
        if old.labels != node.labels:
            self.events.note(EventType.NODE_LABELS, host.row)
        if (old.taints, old.cordoned) != (node.taints, node.cordoned):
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
        elif kind is CSINode:
            self._revise(EventType.STORAGE)
        elif kind is ResourceClaim:
            self.events.objects.add(ObjectChanged(kind, key))
        elif kind is PersistentVolumeClaim:
            self.events.objects.add(ObjectChanged(kind, key))
            self.events.note(EventType.VOLUME_CLAIMS)
        elif kind in Storage.KINDS:
            self.events.note(EventType.STORAGE)

    def _stock_changed(self, node: str, gained: bool) -> None:
        self.version += 1
        if node == SHARED:
            self.shared_devices_version += 1
        elif host := self.nodes.by_name.get(node):
            self.nodes.touch(host)
        if gained:
            self.events.note(EventType.DEVICES)

    def outdate_rules(self) -> None:
        self.revision += 1
        self.selected_rows.clear()

    def _revise(self, event: EventType) -> None:
        self.outdate_rules()
        self.version += 1
        self.events.note(event)
