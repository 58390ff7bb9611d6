"""One attempt to place a gang: where its members can go, or what stands in the way."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from berth.engine.appetites import MinRequest
from berth.engine.findings import Findings, Hints
from berth.engine.gangs.clearing import clear
from berth.engine.gangs.search import Search, Seat
from berth.engine.gangs.topology import confinements
from berth.engine.placement import Placer
from berth.engine.planner import Planner
from berth.engine.preemption import Clearing, Rights
from berth.framework.plugin import UNSCHEDULABLE, Filter, Reads
from berth.model.gangs import GangSpec
from berth.model.pod import Pod
from berth.model.resources import CPU
from berth.state.cluster import Cluster
from berth.state.events import EventType
from berth.state.selection import Selection
from berth.state.steps import Step

_MORE_ROOM = (
    EventType.ROOM_FREED,
    EventType.NODE_ADDED,
    EventType.NODE_ALLOCATABLE,
    EventType.NODE_LABELS,
    EventType.NODE_TAINTS,
    EventType.DEVICE_CLASSES,
)


@dataclass(slots=True)
class Shortfall:
    reason: str
    message: str
    hints: Hints
    #: Gangs with equal likeness fit, or do not, together.
    likeness: Hashable
    #: Room that the cluster has too little of, whatever else stands in the way.
    short_of: MinRequest | None
    #: How many members found a node.
    fitting: int
    remedy: tuple[Pod, Step] | None = None


@dataclass(slots=True)
class Rehearsal:
    """How far a gang gets when its members are placed in turn."""

    search: Search
    #: How many members are placed, and how many must be, those that already run included.
    fitting: int
    needed: int
    #: The others, the most constrained first.
    left: list[Pod]
    #: What the cluster as a whole has too little of.
    lacking: str


class Attempt:
    def __init__(
        self,
        cluster: Cluster,
        planner: Planner,
        placer: Placer,
        key: str,
        members: list[Pod],
        missing: int,
        inherited: dict[str, int],
    ) -> None:
        """`members` are those still to be placed, and `inherited` the rows of their placeholders, by UID.

        Must be made and used inside a trial.
        """
        self._cluster = cluster
        self._planner = planner
        self._placer = placer
        self._key = key
        self._spec: GangSpec = cluster.gangs.specs[key]
        self._members = members
        self._standing = cluster.gangs.standing(key, cluster.evicting)
        #: How many more must be placed together. 0 once the minimum is in place.
        self.missing = missing
        self.priority = min(pod.shape.priority for pod in (*members, *self._standing))
        self._need = self.missing or 1
        self._wishes = {pod.uid: cluster.holds[pod.uid].row for pod in members if pod.uid in cluster.holds}
        self.wished_hosts = [cluster.holds[uid] for uid in self._wishes]
        for uid in self._wishes:
            cluster.let_go(uid)
        self._wishes = inherited | self._wishes
        self.search = Search(cluster, planner, placer, members)

    def place(self) -> list[Seat] | None:
        """The minimum, or one member if that is in place."""
        if self._lacking():
            return None
        for confinement in self._confinements(evicting=False):
            self.search.confinement = confinement
            if seats := self.search.find(self._need, self._wishes):
                return seats
        return None

    def place_surplus(self, allowed: Callable[[Pod], bool]) -> list[Seat]:
        """After `place`, as many more as fit and are allowed."""
        self._standing = self._cluster.gangs.standing(self._key, self._cluster.evicting)
        seats: list[Seat] = []
        for confinement in self._confinements(evicting=False) if len(self._members) > self._need else ():
            self.search.confinement = confinement
            for kind in self.search.kinds:
                for pod in [each for each in kind if each.uid not in self._cluster.placed]:
                    if not allowed(pod) or (seat := self.search.seat_best(pod)) is None:
                        break
                    seats.append(seat)
        return seats

    def clear(self, rights: Rights) -> Clearing | None:
        """Nodes for the members, and the pods that must first leave. Changes nothing."""
        if not (self._cluster.nodes.lowest_priority[self._cluster.nodes.present] < rights.below).any():
            return None
        orders = (False, True) if len(self.search.kinds) > 1 else (False,)
        for confinement, backwards in product(self._confinements(evicting=True), orders):
            self.search.confinement = confinement
            with self._cluster.trial():
                cleared = clear(self._cluster, self._placer, self.search, self._need, rights, backwards)
                if cleared and cleared[1] and not self._lacking():
                    return {seat.pod: seat.host.name for seat in cleared[0]}, cleared[1]
        return None

    def rehearse(self) -> Rehearsal:
        search, standing, lacking = self.search, len(self._standing), self._lacking()
        # The roomiest domain says most about what is lacking.
        options = self._confinements(evicting=False)
        search.confinement = max(options, key=self._seats_within) if self._spec.required_topology else None
        seated = {seat.pod for seat in search.in_turn(self._need, search.seat_best)}
        left = [pod for kind in search.kinds for pod in kind if pod not in seated]
        return Rehearsal(search, standing + len(seated), standing + self._need, left, lacking)

    def shortfall(self, wakes_for_one: bool = False) -> Shortfall:
        """With `wakes_for_one`, a gang of which nothing fits waits for room for any one member."""
        cluster, search, findings, hints = self._cluster, self.search, Findings(), self._hints()
        confined = self._spec.required_topology or self._spec.preferred_topology
        with cluster.trial():
            rehearsal = self.rehearse()
            left, lacking = rehearsal.left, rehearsal.lacking
            if rehearsal.fitting < rehearsal.needed:
                filters = search.plan(left[0]).named_filters
                if not findings.find_veto(filters, cluster):
                    findings.survey(filters, cluster, left[0], cluster.nodes.present.nonzero()[0])
        hints.extend(findings.hints)
        remedy = findings.remedy_for(left[0]) if left else None
        fitting = max(rehearsal.fitting - len(self._standing), search.most_placed)
        if rehearsal.fitting == rehearsal.needed:
            detail = f"its members fit, but {lacking or 'not in any order that was tried'}."
        else:
            why = (
                findings.message(cluster.nodes.count)
                if cluster.nodes.count
                else "no nodes available to schedule pods."
            )
            standing = len(self._standing)
            if self.missing:
                detail = f"{standing + fitting} of {standing + self._need} members fit. For the rest, {why}"
            else:
                detail = (
                    f"its minimum runs. For more, {why}" if standing else f"its pods go one by one. {why}"
                )
        eager = wakes_for_one and not fitting
        short_of = next((each for each in self._needs() if not eager and each.exceeds(cluster)), None)
        if short_of:
            hints = Hints()
            hints.topics |= dict.fromkeys(_MORE_ROOM, False)
            hints.crave(short_of)
        elif lacking:
            hints.topics |= dict.fromkeys(_MORE_ROOM, True)
        else:
            count = self._need if len(search.kinds) == 1 and not eager else 1
            hints.crave(*[self._appetite(kind, count) for kind in search.kinds])
        alike = search.independent and not (self._wishes or (confined and self._standing))
        likeness = (
            (search.likeness, self._need, self._spec, len(self._standing), self._may_preempt, eager)
            if alike
            else self._key
        )
        veto = findings.hints.veto
        return Shortfall(
            veto.condition if veto else UNSCHEDULABLE,
            f"gang {self._key}: {detail}",
            hints,
            likeness,
            short_of,
            fitting,
            (left[0], remedy) if remedy else None,
        )

    @property
    def rights(self) -> Rights | None:
        """Whom the gang may evict."""
        return Rights(self.priority, self._key) if self._may_preempt else None

    @cached_property
    def _may_preempt(self) -> bool:
        samples = [kind[0] for kind in self.search.kinds]
        return all(pod.shape.may_preempt for pod in self._members) and all(
            self.search.plan(pod).profile.preemption for pod in samples
        )

    def _appetite(self, kind: list[Pod], count: int) -> MinRequest:
        plan = self.search.plan(kind[0])
        return MinRequest(plan.takes, count, self._evicts_below, plan.node_filters)

    @property
    def _evicts_below(self) -> float:
        return self.priority if self._may_preempt else -math.inf

    def _needs(self) -> Iterator[MinRequest]:
        for kind in self.search.kinds:
            yield self._appetite(kind, self._need - (len(self._members) - len(kind)))
        for name, wanted in self._min_resources():
            yield MinRequest(((name, 1),), wanted, self._evicts_below)

    def _min_resources(self) -> list[tuple[str, int]]:
        """Nodes' totals say nothing of a resource that devices serve."""
        wanted = self._spec.min_resources if self.missing and not self._standing else ()
        return [each for each in wanted if each[0] not in self._cluster.devices.class_for]

    def _confinements(self, evicting: bool) -> list[Filter | None]:
        return confinements(self._cluster, self.search, self._spec, self._standing, self._need, evicting)

    def _seats_within(self, confinement: Filter | None) -> int:
        self.search.confinement = confinement
        with self._cluster.trial():
            return len(self.search.in_turn(self._need, self.search.seat_tightest))

    def _lacking(self) -> str:
        """What the cluster as a whole has too little of for the gang to start."""
        table = self._cluster.nodes
        for name, wanted in self._min_resources():
            free = int(np.sum(table.resource(name).free[table.present].clip(0), dtype=object))
            if free < wanted:
                unit = "m" if name == CPU else ""
                return f"minResources asks for {wanted}{unit} of {name} and the cluster has {free}{unit} free"
        return ""

    def _hints(self) -> Hints:
        """Any rule of any member may have steered the search, whether or not it refused the last one."""
        hints, everything = Hints(), Selection(self._cluster)
        hints.topics |= dict.fromkeys(_MORE_ROOM, False)
        for kind in () if self.search.independent else self.search.kinds:
            for plugin, rule in self._planner.plan(kind[0].shape).named_filters:
                for reason, _ in rule.refusals(everything) if rule.reads is Reads.CLUSTER else ():
                    hints.note(plugin, rule, reason)
            # One member's anti-affinity may repel another, and so depends on how nodes are grouped.
            hints.topics[EventType.NODE_LABELS] = True
        return hints
