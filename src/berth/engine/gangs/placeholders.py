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
from berth.engine.entry import Place
from berth.engine.gangs.gang import Formation, Gang
from berth.engine.gangs.roster import Roster
from berth.engine.heap import Heap
from berth.engine.pending import Pending
from berth.framework.plugin import UNSCHEDULABLE
from berth.model import api
from berth.model.base import InputError
from berth.model.gangs import GangSpec
from berth.model.pod import Pod
from berth.quota.accounts import Application
from berth.quota.ledger import Ledger
from berth.state.cluster import Cluster

_TIMED_OUT = "ResourceReservationTimeout"


class Placeholders:
    def __init__(
        self,
        cluster: Cluster,
        pending: Pending,
        roster: Roster,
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
        self._roster = roster
        self._ledger = ledger
        self._forget = forget
        self._expire = expire
        self._deadlines: Heap[str] = Heap()
        self._shown: dict[str, ShowDemand] = {}
        self._numbers = count()

    def observe(self, given: api.Pod, pod: Pod, now: float) -> None:
        gang = self._roster.gangs[pod.shape.gang]
        formation = gang.formation = gang.formation or Formation()
        text = blueprint_text(given.metadata)
        if text and text != formation.text and self._may_describe(gang, pod):
            self._drop([each for each in gang.members.values() if each.placeholder], now)
            if formation.blueprint:
                self._start_over(gang)
            formation.text, formation.blueprint, gang.fault = text, None, ""
            try:
                blueprint = blueprint_of(given)
                formation.samples = {
                    role.name: _sample(role.name, each, pod) for role, each in blueprint.roles.items()
                }
                formation.blueprint, formation.author = blueprint, pod
            except InputError as error:
                gang.fault = str(error)
            self._pending.stirred[gang.key] = None
        if pod.node_name and not (formation.over or self._cluster.any_leaving([pod.uid])):
            formation.served[pod.uid] = pod.shape.role
            if formation.blueprint and len(formation.served) == sum(
                r.minimum for r in formation.blueprint.roles
            ):
                self._pending.stirred[gang.key] = None
        self._specify(gang)

    def next_due(self) -> float:
        first = self._deadlines.first()
        return first[0][0] if first else math.inf

    def stir_expired(self, now: float) -> None:
        while (first := self._deadlines.first()) and first[0][0] <= now:
            self._deadlines.discard(first[1])
            self._pending.stirred[first[1]] = None

    def set_clock(self, gang: Gang, since: float | None) -> None:
        """None stops it."""
        assert gang.formation
        gang.formation.deadline = math.inf
        self._deadlines.discard(gang.key)
        if since is not None and gang.formation.blueprint and self._expire:
            gang.formation.deadline = since + gang.formation.blueprint.timeout
            self._deadlines.push((gang.formation.deadline,), gang.key)

    def sync(self, gang: Gang, now: float) -> list[Action]:
        """Makes and drops placeholders to match the members, and works out which must be placed together."""
        formation, cluster = gang.formation, self._cluster
        assert formation
        formation.needed, formation.replaced, formation.divisible = [], {}, False
        members = [pod for pod in gang.members.values() if not pod.placeholder]
        standing = [pod for pod in cluster.gangs.standing(gang.key, cluster.doomed) if not pod.placeholder]
        waiting = [pod for pod in members if self._waits(pod)]
        if formation.placed and not standing and cluster.any_leaving(gang.members):
            # It has been evicted, and will come back as a whole.
            self._start_over(gang)
        if not formation.placed and cluster.gangs.standing(gang.key, cluster.doomed) and formation.blueprint:
            formation.placed = True
            self.set_clock(gang, None if formation.over else min([now, *[pod.started for pod in standing]]))
        failures = self._time_out(gang, standing, waiting, now) if now >= formation.deadline else []
        if formation.blueprint and not formation.over and (standing or waiting) and not failures:
            self._fill(gang, standing, waiting, now)
        else:
            self._drop([pod for pod in gang.members.values() if pod.placeholder], now)
        if not members:
            self.set_clock(gang, None)
            gang.formation, gang.fault = None, ""
        self._specify(gang)
        return failures

    def seated(self, gang: Gang, pods: Iterable[Pod], now: float) -> None:
        """The gang has been placed."""
        assert gang.formation
        for pod in pods:
            if pod.placeholder:
                self._pending.remove(pod.uid, now)
        self._drop(list(gang.formation.replaced.values()), now)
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
        if not (gang and gang.formation and gang.formation.blueprint and gang.formation.author):
            return ShowDemand(key)
        entries = (self._pending.entries.get(uid) for uid in gang.members if uid in self.all)
        marked = [
            each for each in entries if each and each.reported and each.reported[::2] == (UNSCHEDULABLE, "")
        ]
        if not marked or not marked[0].reported:
            return ShowDemand(key)
        counts, templates = Counter(each.pod.shape.role for each in marked), gang.formation.blueprint.roles
        missing = tuple(
            [(role.name, each, counts[role.name]) for role, each in templates.items() if counts[role.name]]
        )
        members = (pod for pod in gang.members.values() if not pod.placeholder)
        author = gang.formation.author
        owner = author if author.uid in gang.members else next(members, author)
        return ShowDemand(key, missing, marked[0].reported[1], (owner.name, owner.uid))

    def _may_describe(self, gang: Gang, pod: Pod) -> bool:
        """Until a member runs, its author may correct a description, and a successor may replace it."""
        assert gang.formation
        if not (gang.formation.blueprint and gang.formation.author):
            return True
        standing = self._cluster.gangs.standing(gang.key, self._cluster.doomed)
        if pod.terminating or not all(each.placeholder for each in standing):
            return False
        author = gang.members.get(gang.formation.author.uid)
        return author is None or author.terminating or author.uid == pod.uid

    def _waits(self, pod: Pod) -> bool:
        entry = self._pending.entries.get(pod.uid)
        return entry is not None and entry.place is Place.UNSCHEDULABLE

    def _fill(self, gang: Gang, standing: list[Pod], waiting: list[Pod], now: float) -> None:
        formation, cluster = gang.formation, self._cluster
        assert formation
        assert formation.blueprint
        # A member that has come and gone has used up its place.
        filled = Counter((formation.served | {pod.uid: pod.shape.role for pod in standing}).values())
        own = [pod for pod in gang.members.values() if pod.placeholder]
        lost = [
            p for p in own if p.uid in cluster.doomed or ((at := cluster.placed.get(p.uid)) and not at.node)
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
        for role in formation.blueprint.roles:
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
            formation.replaced |= {pod.uid: each for pod, each in zip(arrived, kept, strict=False)}
            formation.needed += [pod.uid for pod in (*arrived, *spare[:wanted], *made)]
        unborn = sum(uid in self.all for uid in formation.needed)
        formation.divisible = bool(formation.replaced or (standing and 0 < unborn < len(formation.needed)))
        served = Counter(formation.served.values())
        if all(served[role.name] >= role.minimum for role in formation.blueprint.roles):
            formation.over = True
            self.set_clock(gang, None)

    def _time_out(self, gang: Gang, standing: list[Pod], waiting: list[Pod], now: float) -> list[Action]:
        formation = gang.formation
        assert formation
        assert formation.blueprint
        if not standing and self._cluster.any_leaving(gang.victims):
            # Its room is on the way. To give up now would make their eviction pointless.
            self.set_clock(gang, now)
            return []
        self.set_clock(gang, None)
        if standing or not formation.blueprint.fails_at_timeout:
            present = Counter(pod.shape.role for pod in standing)
            formation.over = True
            formation.dissolved = any(present[role.name] < role.minimum for role in formation.blueprint.roles)
            return []
        self._start_over(gang)
        for pod in waiting:
            self._forget(pod.uid, now)
        message = f"gang {gang.key} found no room within {formation.blueprint.timeout} seconds"
        return [Fail(pod, _TIMED_OUT, message) for pod in waiting]

    def _start_over(self, gang: Gang) -> None:
        formation = gang.formation
        assert formation
        formation.placed = formation.over = formation.dissolved = False
        formation.served = {}
        self.set_clock(gang, None)

    def _specify(self, gang: Gang) -> None:
        formation, specs = gang.formation, self._cluster.gangs.specs
        if formation is None or gang.fault:
            gang.spec = None
            specs.pop(gang.key, None)
        else:
            roles = formation.blueprint.roles if formation.blueprint and not formation.dissolved else ()
            gang.spec = specs[gang.key] = GangSpec(0, roles=tuple(roles))

    def _make(self, gang: Gang, role: str, app: Application | None, now: float) -> Pod:
        assert gang.formation
        name = f"{gang.key}/{role}/{next(self._numbers)}"
        pod = self.all[name] = replace(gang.formation.samples[role], uid=name, name=name.partition("/")[2])
        if self._ledger and app:
            self._ledger.enrol_placeholder(pod, app)
        self._roster.observe(pod)
        self._pending.move(self._pending.add(pod, now), Place.ACTIVE, now, "PodAdd")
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
