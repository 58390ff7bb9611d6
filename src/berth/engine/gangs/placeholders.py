"""Gangs that describe their members before those exist.

Each missing member has a *placeholder*: a pod that lives only in memory, is placed with the gang, takes room
and quota like any other, and gives both up to the member when that comes.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import count

from msgspec.structs import replace

from berth.engine.actions import Action, Fail
from berth.engine.gangs.allowances import Allowances
from berth.engine.gangs.gang import Gang, TaskGroupState
from berth.engine.gangs.registry import GangRegistry
from berth.engine.placement.holds import awaits_victims
from berth.engine.queue.pending import Pending
from berth.engine.queue.queued_unit import SubQueue
from berth.engine.unit import Unit
from berth.framework.policy import Policy
from berth.model import api
from berth.model.base import InputError
from berth.model.gangs import Description, GangSpec
from berth.model.pod import Pod
from berth.quota.accounts import Application
from berth.quota.ledger import Ledger
from berth.state.assignments import Assignment
from berth.state.cluster import Cluster
from berth.state.heap import Heap

_TIMED_OUT = "ResourceReservationTimeout"


class Placeholders:
    def __init__(
        self,
        cluster: Cluster,
        ledger: Ledger,
        pending: Pending,
        registry: GangRegistry,
        expire: bool,
        policy: Policy,
    ) -> None:
        """Unless they `expire`, no time passes."""
        #: By UID, placed or not.
        self.all: dict[str, Pod] = {}
        #: The gangs whose demand may have changed.
        self.retold: dict[str, None] = {}
        self._cluster = cluster
        self._pending = pending
        self._registry = registry
        self.expire = expire
        self.allowances = Allowances(cluster, ledger, policy.max_placeholders)
        self.policy, self.ledger = policy, ledger
        self._deadlines: Heap[str] = Heap()
        self._numbers = count()

    def observe(self, pod: Pod, description: Description | None, now: float) -> None:
        gang = self._registry.gangs[pod.shape.gang]
        state = gang.task_groups = gang.task_groups or TaskGroupState()
        if description and description.text != state.text and self._may_describe(gang, pod):
            self._drop([each for each in gang.members.values() if each.placeholder], now)
            if state.spec:
                self._start_over(gang)
            state.text, state.spec, gang.fault = description.text, None, ""
            try:
                spec = description.read()
                state.samples = {
                    role.name: _sample(role.name, each, pod) for role, each in spec.roles.items()
                }
                state.spec, state.author = spec, pod
            except InputError as error:
                gang.fault = str(error)
            self._cluster.gangs.dirty[gang.key] = None
        if pod.node_name and not (state.over or self._cluster.any_leaving([pod.uid])):
            state.served[pod.uid] = pod.shape.role
            if state.spec and len(state.served) == sum(r.minimum for r in state.spec.roles):
                self._cluster.gangs.dirty[gang.key] = None
        self._specify(gang)

    def next_due(self) -> float:
        first = self._deadlines.first()
        return first[0][0] if first else math.inf

    def mark_expired(self, now: float) -> None:
        while (first := self._deadlines.first()) and first[0][0] <= now:
            self._deadlines.discard(first[1])
            self._cluster.gangs.dirty[first[1]] = None

    def set_clock(self, gang: Gang, since: float | None) -> None:
        """None stops it."""
        assert gang.task_groups
        gang.task_groups.deadline = math.inf
        self._deadlines.discard(gang.key)
        if since is not None and gang.task_groups.spec and self.expire:
            longest = self.policy.max_placeholder_hold if gang.task_groups.placed else math.inf
            gang.task_groups.deadline = since + min(gang.task_groups.spec.timeout, longest)
            self._deadlines.push((gang.task_groups.deadline,), gang.key)

    def sync(self, gang: Gang, now: float) -> list[Action]:
        """Makes and drops placeholders to match the members, and works out which must be placed together."""
        state, cluster = gang.task_groups, self._cluster
        assert state
        state.needed, state.replaced, state.divisible, state.refusal = [], {}, False, ""
        members = [pod for pod in gang.members.values() if not pod.placeholder]
        standing = [pod for pod in cluster.gangs.standing(gang.key, cluster.evicting) if not pod.placeholder]
        waiting = [pod for pod in members if self._waits(pod)]
        if state.placed and not standing and cluster.any_leaving(gang.members):
            # It has been evicted, and will come back as a whole.
            self._start_over(gang)
        if not state.placed and cluster.gangs.standing(gang.key, cluster.evicting) and state.spec:
            state.placed = True
            self.set_clock(gang, None if state.over else min([now, *[pod.started for pod in standing]]))
        failures = self._time_out(gang, standing, waiting, now) if now >= state.deadline else []
        is_wanted = state.spec and not state.over and (standing or waiting) and not failures
        missing = _missing(state, standing, waiting) if is_wanted else {}
        state.refusal = self.allowances.refusal_to_build(gang, missing) if missing else ""
        if is_wanted and not state.refusal:
            self._fill(gang, standing, waiting, now)
        else:
            self._drop([pod for pod in gang.members.values() if pod.placeholder], now)
        own = [uid for uid, pod in gang.members.items() if pod.placeholder]
        placed = sum(uid in cluster.placed for uid in own)
        self.allowances.count(gang, len(own), placed, sum(missing.values()) if state.refusal else 0)
        if not members:
            self.set_clock(gang, None)
            gang.task_groups, gang.fault = None, ""
        self._specify(gang)
        return failures

    def placed(self, unit: Unit, pods: Iterable[Pod], now: float) -> None:
        for pod in pods:
            if pod.placeholder:
                self._pending.remove(pod.uid, now)
                self._keep(pod, unit.gang)
        self._drop(list(unit.replaced.values()), now)
        self.retold[unit.gang] = None

    def put(self, room: Assignment, gang: str, app: Application | None) -> None:
        """For a placeholder that keeps room for a gang without being its member."""
        self.all[room.pod.uid] = room.pod
        if app:
            self.ledger.enrol_placeholder(room.pod, app)
        self._cluster.assign(room)
        self._keep(room.pod, gang)

    def take_away(self, pod: Pod, now: float) -> None:
        del self.all[pod.uid]
        if kept := self._cluster.gangs.keepers.pop(pod.uid, None):
            self._cluster.gangs.kept_rows.add(kept[1], -1)
        self._forget(pod.uid, now)

    def _keep(self, pod: Pod, gang: str) -> None:
        row = self._cluster.placed[pod.uid].row
        self._cluster.gangs.keepers[pod.uid] = gang, row
        self._cluster.gangs.kept_rows.add(row, 1)

    def _may_describe(self, gang: Gang, pod: Pod) -> bool:
        """Until a member runs, its author may correct a description, and a successor may replace it."""
        assert gang.task_groups
        if not (gang.task_groups.spec and gang.task_groups.author):
            return True
        standing = self._cluster.gangs.standing(gang.key, self._cluster.evicting)
        if pod.terminating or not all(each.placeholder for each in standing):
            return False
        author = gang.members.get(gang.task_groups.author.uid)
        return author is None or author.terminating or author.uid == pod.uid

    def _waits(self, pod: Pod) -> bool:
        entry = self._pending.pods.get(pod.uid)
        return entry is not None and entry.sub_queue is SubQueue.UNSCHEDULABLE

    def _fill(self, gang: Gang, standing: list[Pod], waiting: list[Pod], now: float) -> None:
        state, cluster = gang.task_groups, self._cluster
        assert state
        assert state.spec
        # A member that has come and gone has used up its place.
        filled = Counter((state.served | {pod.uid: pod.shape.role for pod in standing}).values())
        own = [pod for pod in gang.members.values() if pod.placeholder]
        lost = [
            p for p in own if p.uid in cluster.evicting or ((at := cluster.placed.get(p.uid)) and not at.node)
        ]
        self._drop(lost, now)
        placed = _by_role(pod for pod in own if pod.uid in cluster.placed)
        unplaced = _by_role(pod for pod in own if self._waits(pod))
        arrivals = _by_role(sorted(waiting, key=lambda pod: (pod.uid not in cluster.holds, pod.shape.rank)))
        app = next(filter(None, map(self.ledger.application_of.get, gang.members)), None)
        for role in state.spec.roles:
            vacant = max(role.minimum - filled[role.name], 0)
            kept, arrived, spare = (
                placed[role.name][:vacant],
                arrivals[role.name][:vacant],
                unplaced[role.name],
            )
            wanted = vacant - max(len(kept), len(arrived))
            self._pass_holds_on(spare[wanted:], arrived)
            self._drop(placed[role.name][vacant:] + spare[wanted:], now)
            made = [self._make(gang, role.name, app, now) for _ in range(wanted - len(spare))]
            state.replaced |= {pod.uid: each for pod, each in zip(arrived, kept, strict=False)}
            state.needed += [pod.uid for pod in (*arrived, *spare[:wanted], *made)]
        unborn = sum(uid in self.all for uid in state.needed)
        state.divisible = bool(state.replaced or (standing and 0 < unborn < len(state.needed)))
        served = Counter(state.served.values())
        if all(served[role.name] >= role.minimum for role in state.spec.roles):
            state.over = True
            self.set_clock(gang, None)

    def _time_out(self, gang: Gang, standing: list[Pod], waiting: list[Pod], now: float) -> list[Action]:
        state = gang.task_groups
        assert state
        assert state.spec
        members = list(gang.members.values())
        if not standing and awaits_victims(self._cluster, Unit(members, members, gang=gang.key)):
            # Its room is on the way. To give up now would make their eviction pointless.
            self.set_clock(gang, now)
            return []
        self.set_clock(gang, None)
        if standing or not state.spec.fails_at_timeout:
            present = Counter(pod.shape.role for pod in standing)
            state.over = True
            state.dissolved = any(present[role.name] < role.minimum for role in state.spec.roles)
            return []
        self._start_over(gang)
        for pod in waiting:
            self._forget(pod.uid, now)
        message = f"gang {gang.key} found no room within {state.spec.timeout} seconds"
        return [Fail(pod, _TIMED_OUT, message) for pod in waiting]

    def _start_over(self, gang: Gang) -> None:
        state = gang.task_groups
        assert state
        state.placed = state.over = state.dissolved = False
        state.served = {}
        self.set_clock(gang, None)

    def _specify(self, gang: Gang) -> None:
        state, specs = gang.task_groups, self._cluster.gangs.specs
        if state is None or gang.fault:
            gang.spec = None
            specs.pop(gang.key, None)
        else:
            roles = state.spec.roles if state.spec and not state.dissolved else ()
            gang.spec = specs[gang.key] = GangSpec(0, roles=tuple(roles), sees_successes=False)

    def _make(self, gang: Gang, role: str, app: Application | None, now: float) -> Pod:
        assert gang.task_groups
        name = f"{gang.key}/{role}/{next(self._numbers)}"
        pod = self.all[name] = replace(gang.task_groups.samples[role], uid=name, name=name.partition("/")[2])
        if app:
            self.ledger.enrol_placeholder(pod, app)
        self._registry.observe(pod)
        self._pending.move(self._pending.add(pod, now), SubQueue.ACTIVE, now, "PodAdd")
        return pod

    def _pass_holds_on(self, placeholders: list[Pod], members: list[Pod]) -> None:
        """Room that was freed for a placeholder is the member's."""
        cluster = self._cluster
        rooms = [cluster.holds[pod.uid] for pod in placeholders if cluster.nominated_node(pod)]
        heirs = [each for each in members if each.uid not in cluster.holds]
        for room, pod in zip(rooms, heirs, strict=False):
            entry = self._pending.pods[pod.uid]
            # Or the pod's own status, which names no node, would be believed.
            entry.attempts = entry.attempts or 1
            cluster.hold(pod, room.host.name, room.hold, room.steps)

    def _forget(self, uid: str, now: float) -> None:
        self._pending.forget(uid, now)
        self._registry.forget(uid)

    def _drop(self, placeholders: list[Pod], now: float) -> None:
        for pod in placeholders:
            self.take_away(pod, now)
            self.retold[pod.shape.gang] = None


def _missing(state: TaskGroupState, standing: list[Pod], waiting: list[Pod]) -> dict[Pod, int]:
    """How many members of each role do not exist, by its sample."""
    assert state.spec
    present = Counter((state.served | {pod.uid: pod.shape.role for pod in (*standing, *waiting)}).values())
    lacking = Counter({role.name: role.minimum for role in state.spec.roles}) - present
    return {state.samples[role]: count for role, count in lacking.items()}


def _sample(role: str, template: api.PodTemplate, author: Pod) -> Pod:
    pod = Pod.of(api.Pod(template.metadata, template.spec), author.shape.gang, role)
    return replace(pod, created=author.created, placeholder=True)


def _by_role(pods: Iterable[Pod]) -> defaultdict[str, list[Pod]]:
    found = defaultdict(list)
    for pod in pods:
        found[pod.shape.role].append(pod)
    return found
