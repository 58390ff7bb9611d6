"""Gangs that describe their members before those exist.

Each missing member has a *placeholder*: a pod that lives only in memory, is placed with the gang, takes room
and quota like any other, and gives both up to the member when that comes.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import count

from msgspec.structs import replace

from berth.dialects.yunikorn.task_groups import blueprint_of, blueprint_text
from berth.engine.actions import Action, ClearNomination, Fail, Report, ShowDemand
from berth.engine.entry import SubQueue
from berth.engine.gangs.gang import Gang, TaskGroupState
from berth.engine.gangs.registry import GangRegistry
from berth.engine.pending import Pending
from berth.framework.plugin import UNSCHEDULABLE
from berth.model import api
from berth.model.base import InputError
from berth.model.gangs import GangSpec
from berth.model.pod import Pod
from berth.quota.accounts import Application
from berth.quota.ledger import Ledger
from berth.state.cluster import Cluster
from berth.state.heap import Heap

_TIMED_OUT = "ResourceReservationTimeout"


class Placeholders:
    def __init__(
        self,
        cluster: Cluster,
        pending: Pending,
        registry: GangRegistry,
        ledger: Ledger | None,
        forget: Callable[[str, float], None],
        expire: bool,
    ) -> None:
        #: By UID, placed or not.
        self.all: dict[str, Pod] = {}
        #: The gangs whose demand may have changed.
        self.retold: dict[str, None] = {}
        self._cluster = cluster
        self._pending = pending
        self._roster = registry
        self._ledger = ledger
        self._forget = forget
        self._expire = expire
        self._deadlines: Heap[str] = Heap()
        self._shown: dict[str, ShowDemand] = {}
        self._numbers = count()

    def observe(self, given: api.Pod, pod: Pod, now: float) -> None:
        gang = self._roster.gangs[pod.shape.gang]
        task_groups = gang.task_groups = gang.task_groups or TaskGroupState()
        text = blueprint_text(given.metadata)
        if text and text != task_groups.text and self._may_describe(gang, pod):
            self._drop([each for each in gang.members.values() if each.placeholder], now)
            if task_groups.blueprint:
                self._start_over(gang)
            task_groups.text, task_groups.blueprint, gang.fault = text, None, ""
            try:
                blueprint = blueprint_of(given)
                task_groups.samples = {
                    role.name: _sample(role.name, each, pod) for role, each in blueprint.roles.items()
                }
                task_groups.blueprint, task_groups.author = blueprint, pod
            except InputError as error:
                gang.fault = str(error)
            self._pending.dirty[gang.key] = None
        if pod.node_name and not (task_groups.over or self._cluster.any_leaving([pod.uid])):
            task_groups.served[pod.uid] = pod.shape.role
            if task_groups.blueprint and len(task_groups.served) == sum(
                r.minimum for r in task_groups.blueprint.roles
            ):
                self._pending.dirty[gang.key] = None
        self._specify(gang)

    def next_due(self) -> float:
        first = self._deadlines.first()
        return first[0][0] if first else math.inf

    def stir_expired(self, now: float) -> None:
        while (first := self._deadlines.first()) and first[0][0] <= now:
            self._deadlines.discard(first[1])
            self._pending.dirty[first[1]] = None

    def set_clock(self, gang: Gang, since: float | None) -> None:
        """None stops it."""
        assert gang.task_groups
        gang.task_groups.deadline = math.inf
        self._deadlines.discard(gang.key)
        if since is not None and gang.task_groups.blueprint and self._expire:
            gang.task_groups.deadline = since + gang.task_groups.blueprint.timeout
            self._deadlines.push((gang.task_groups.deadline,), gang.key)

    def sync(self, gang: Gang, now: float) -> list[Action]:
        """Makes and drops placeholders to match the members, and works out which must be placed together."""
        task_groups, cluster = gang.task_groups, self._cluster
        assert task_groups
        task_groups.needed, task_groups.replaced, task_groups.divisible = [], {}, False
        members = [pod for pod in gang.members.values() if not pod.placeholder]
        standing = [pod for pod in cluster.gangs.standing(gang.key, cluster.evicting) if not pod.placeholder]
        waiting = [pod for pod in members if self._waits(pod)]
        if task_groups.placed and not standing and cluster.any_leaving(gang.members):
            # It has been evicted, and will come back as a whole.
            self._start_over(gang)
        if (
            not task_groups.placed
            and cluster.gangs.standing(gang.key, cluster.evicting)
            and task_groups.blueprint
        ):
            task_groups.placed = True
            self.set_clock(gang, None if task_groups.over else min([now, *[pod.started for pod in standing]]))
        failures = self._time_out(gang, standing, waiting, now) if now >= task_groups.deadline else []
        if task_groups.blueprint and not task_groups.over and (standing or waiting) and not failures:
            self._fill(gang, standing, waiting, now)
        else:
            self._drop([pod for pod in gang.members.values() if pod.placeholder], now)
        if not members:
            self.set_clock(gang, None)
            gang.task_groups, gang.fault = None, ""
        self._specify(gang)
        return failures

    def seated(self, gang: Gang, pods: Iterable[Pod], now: float) -> None:
        """The gang has been placed."""
        assert gang.task_groups
        for pod in pods:
            if pod.placeholder:
                self._pending.remove(pod.uid, now)
        self._drop(list(gang.task_groups.replaced.values()), now)
        self.retold[gang.key] = None

    def screen(self, actions: Sequence[Action]) -> Sequence[Action]:
        """Nothing can be written to a placeholder. What it is told goes into its gang's demand."""
        if not self.all:
            return actions
        kept = []
        for action in actions:
            if isinstance(action, Report | ClearNomination) and action.pod.placeholder:
                self.retold[action.pod.shape.gang] = None
            else:
                kept.append(action)
        return kept

    def demands(self) -> list[Action]:
        actions: list[Action] = []
        for key in self.retold:
            demand = self._demand(key)
            if demand != self._shown.pop(key, ShowDemand(key)):
                actions.append(demand)
            if demand.missing:
                self._shown[key] = demand
        self.retold.clear()
        return actions

    def _demand(self, key: str) -> ShowDemand:
        gang = self._roster.gangs.get(key)
        if not (gang and gang.task_groups and gang.task_groups.blueprint and gang.task_groups.author):
            return ShowDemand(key)
        entries = (self._pending.entries.get(uid) for uid in gang.members if uid in self.all)
        marked = [
            each for each in entries if each and each.reported and each.reported[::2] == (UNSCHEDULABLE, "")
        ]
        if not marked or not marked[0].reported:
            return ShowDemand(key)
        counts, templates = Counter(each.pod.shape.role for each in marked), gang.task_groups.blueprint.roles
        missing = tuple(
            [(role.name, each, counts[role.name]) for role, each in templates.items() if counts[role.name]]
        )
        members = (pod for pod in gang.members.values() if not pod.placeholder)
        author = gang.task_groups.author
        owner = author if author.uid in gang.members else next(members, author)
        return ShowDemand(key, missing, marked[0].reported[1], (owner.name, owner.uid))

    def _may_describe(self, gang: Gang, pod: Pod) -> bool:
        """Until a member runs, its author may correct a description, and a successor may replace it."""
        assert gang.task_groups
        if not (gang.task_groups.blueprint and gang.task_groups.author):
            return True
        standing = self._cluster.gangs.standing(gang.key, self._cluster.evicting)
        if pod.terminating or not all(each.placeholder for each in standing):
            return False
        author = gang.members.get(gang.task_groups.author.uid)
        return author is None or author.terminating or author.uid == pod.uid

    def _waits(self, pod: Pod) -> bool:
        entry = self._pending.entries.get(pod.uid)
        return entry is not None and entry.place is SubQueue.UNSCHEDULABLE

    def _fill(self, gang: Gang, standing: list[Pod], waiting: list[Pod], now: float) -> None:
        task_groups, cluster = gang.task_groups, self._cluster
        assert task_groups
        assert task_groups.blueprint
        # A member that has come and gone has used up its place.
        filled = Counter((task_groups.served | {pod.uid: pod.shape.role for pod in standing}).values())
        own = [pod for pod in gang.members.values() if pod.placeholder]
        lost = [
            p for p in own if p.uid in cluster.evicting or ((at := cluster.placed.get(p.uid)) and not at.node)
        ]
        self._drop(lost, now)
        seated = _by_role(pod for pod in own if pod.uid in cluster.placed)
        unseated = _by_role(pod for pod in own if self._waits(pod))
        arrivals = _by_role(sorted(waiting, key=lambda pod: pod.uid not in cluster.holds))
        app = (
            next(filter(None, map(self._ledger.application_of.get, gang.members)), None)
            if self._ledger
            else None
        )
        for role in task_groups.blueprint.roles:
            vacant = max(role.minimum - filled[role.name], 0)
            kept, arrived, spare = (
                seated[role.name][:vacant],
                arrivals[role.name][:vacant],
                unseated[role.name],
            )
            wanted = vacant - max(len(kept), len(arrived))
            self._pass_holds_on(spare[wanted:], arrived)
            self._drop(seated[role.name][vacant:] + spare[wanted:], now)
            made = [self._make(gang, role.name, app, now) for _ in range(wanted - len(spare))]
            task_groups.replaced |= {pod.uid: each for pod, each in zip(arrived, kept, strict=False)}
            task_groups.needed += [pod.uid for pod in (*arrived, *spare[:wanted], *made)]
        unborn = sum(uid in self.all for uid in task_groups.needed)
        task_groups.divisible = bool(
            task_groups.replaced or (standing and 0 < unborn < len(task_groups.needed))
        )
        served = Counter(task_groups.served.values())
        if all(served[role.name] >= role.minimum for role in task_groups.blueprint.roles):
            task_groups.over = True
            self.set_clock(gang, None)

    def _time_out(self, gang: Gang, standing: list[Pod], waiting: list[Pod], now: float) -> list[Action]:
        task_groups = gang.task_groups
        assert task_groups
        assert task_groups.blueprint
        if not standing and self._cluster.any_leaving(gang.victims):
            # Its room is on the way. To give up now would make their eviction pointless.
            self.set_clock(gang, now)
            return []
        self.set_clock(gang, None)
        if standing or not task_groups.blueprint.fails_at_timeout:
            present = Counter(pod.shape.role for pod in standing)
            task_groups.over = True
            task_groups.dissolved = any(
                present[role.name] < role.minimum for role in task_groups.blueprint.roles
            )
            return []
        self._start_over(gang)
        for pod in waiting:
            self._forget(pod.uid, now)
        message = f"gang {gang.key} found no room within {task_groups.blueprint.timeout} seconds"
        return [Fail(pod, _TIMED_OUT, message) for pod in waiting]

    def _start_over(self, gang: Gang) -> None:
        task_groups = gang.task_groups
        assert task_groups
        task_groups.placed = task_groups.over = task_groups.dissolved = False
        task_groups.served = {}
        self.set_clock(gang, None)

    def _specify(self, gang: Gang) -> None:
        task_groups, specs = gang.task_groups, self._cluster.gangs.specs
        if task_groups is None or gang.fault:
            gang.spec = None
            specs.pop(gang.key, None)
        else:
            roles = task_groups.blueprint.roles if task_groups.blueprint and not task_groups.dissolved else ()
            gang.spec = specs[gang.key] = GangSpec(0, roles=tuple(roles))

    def _make(self, gang: Gang, role: str, app: Application | None, now: float) -> Pod:
        assert gang.task_groups
        name = f"{gang.key}/{role}/{next(self._numbers)}"
        pod = self.all[name] = replace(gang.task_groups.samples[role], uid=name, name=name.partition("/")[2])
        if self._ledger and app:
            self._ledger.enrol_placeholder(pod, app)
        self._roster.observe(pod)
        self._pending.move(self._pending.add(pod, now), SubQueue.ACTIVE, now, "PodAdd")
        return pod

    def _pass_holds_on(self, placeholders: list[Pod], members: list[Pod]) -> None:
        """Room that was freed for a placeholder is the member's."""
        cluster = self._cluster
        nodes = [cluster.holds[pod.uid].name for pod in placeholders if cluster.nominated_node(pod)]
        for node, pod in zip(
            nodes, [each for each in members if each.uid not in cluster.holds], strict=False
        ):
            entry = self._pending.entries[pod.uid]
            # Or the pod's own status, which names no node, would be believed.
            entry.attempts = entry.attempts or 1
            cluster.hold(pod, node)

    def _drop(self, placeholders: list[Pod], now: float) -> None:
        for pod in placeholders:
            del self.all[pod.uid]
            self._forget(pod.uid, now)
            self.retold[pod.shape.gang] = None


def _sample(role: str, template: api.PodTemplate, author: Pod) -> Pod:
    pod = Pod.of(api.Pod(template.metadata, template.spec), author.shape.gang, role)
    return replace(pod, created=author.created, placeholder=True)


def _by_role(pods: Iterable[Pod]) -> defaultdict[str, list[Pod]]:
    found = defaultdict(list)
    for pod in pods:
        found[pod.shape.role].append(pod)
    return found
