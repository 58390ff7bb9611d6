"""One attempt to place a unit."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from berth.engine.placement.arrangement import arrange, in_rank_order
from berth.engine.placement.evaluator import Evaluator
from berth.engine.placement.holds import awaits_victims, own_holds
from berth.engine.placement.nominees import served
from berth.engine.placement.planner import Plan
from berth.engine.placement.search import Search
from berth.engine.placement.topology import Domain, domains, with_spans
from berth.engine.unit import Unit
from berth.model.pod import Pod
from berth.model.resources import CPU, Requests
from berth.state.assignments import Assignment
from berth.state.cluster import Trial
from berth.state.columns import Floats, Ints
from berth.state.nodes import NodeInfo


class Advisor(Protocol):
    """Has a say in where pods go. Either call may end the attempt with an exception, to ask first."""

    def survey(self, members: Sequence[Pod]) -> None:
        """Before a gang is searched for."""

    def narrow(self, pod: Pod, feasible: Ints, own_scores: Callable[[Ints], Floats]) -> Ints:
        """Chooses among a lone pod's feasible rows."""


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
    def __init__(self, evaluator: Evaluator, unit: Unit) -> None:
        self.evaluator = evaluator
        self.cluster = evaluator.cluster
        self.unit = unit
        #: What was held for the unit when the attempt began.
        self.rooms = own_holds(self.cluster, unit)
        #: By UID, the row where room is kept for a pod, by a hold or by a placeholder.
        self.wishes: dict[str, int] = {}
        for uid, placeholder in unit.replaced.items():
            self.wishes[uid] = self.cluster.placed[placeholder.uid].row
        for room in self.rooms:
            self.wishes[room.pod.uid] = room.host.row
        #: Once a lone pod has been rejected, the rows where evictions might help it.
        self.resolvable: Ints | None = None
        self.moves_gave_up = False
        self._lone_plan: Plan | None = None

    def place(
        self,
        allows: Callable[[Pod], bool] = lambda _: True,
        advisor: Advisor | None = None,
        lap: Callable[[str], None] = lambda _: None,
    ) -> list[list[Assignment]]:
        """Places what is needed, and as many more as fit and are allowed. Each list is bound together."""
        if not self.unit.gang:
            return self._place_alone(advisor, lap)
        if advisor:
            advisor.survey(self.unit.members)
        if sum(room.is_nomination for room in self.rooms) > self.unit.need:
            # To start sooner, or elsewhere, must not cost other members the room that was evicted for.
            placed = self._place_gang(allows, strands_nobody=True) or self._place_as_nominated(allows)
            if placed or awaits_victims(self.cluster, self.unit):
                return placed
        return self._place_gang(allows)

    @contextmanager
    def trial(self) -> Iterator[Trial]:
        """One in which the unit has given up the room that is held for it, or that its placeholders take."""
        with self.cluster.trial() as trial:
            for placeholder in self.unit.replaced.values():
                self.cluster.remove(placeholder.uid)
            for room in self.rooms:
                self.cluster.release(room.pod.uid)
            yield trial

    @cached_property
    def search(self) -> Search:
        """For use inside `trial`. A pod whose held room is clear goes first, so that no other takes it."""
        clear = {room.pod.uid for room in self.rooms if room.hold.awaited.isdisjoint(room.host.pods)}
        pods = sorted(self.unit.pods, key=lambda pod: (pod.uid not in clear, pod.uid not in self.wishes))
        return Search(self.evaluator, self.unit, pods)

    @cached_property
    def domains(self) -> list[Domain]:
        """For use inside `trial`."""
        return domains(self.search, self.unit.spec, self.unit.standing)

    @cached_property
    def priority(self) -> int:
        """A gang counts as having its lowest member's."""
        return min([pod.shape.priority for pod in (*self.unit.pods, *self.unit.standing)])

    @cached_property
    def may_preempt(self) -> bool:
        shapes = {pod.shape for pod in self.unit.pods}
        profiles = self.evaluator.planner.profiles
        return all(each.may_preempt and profiles[each.scheduler_name].preemption for each in shapes)

    def lone_plan(self) -> Plan:
        """The rules for a lone pod, outside any trial."""
        self._lone_plan = self._lone_plan or self.evaluator.planner.for_pod(self.unit.pods[0])
        return self._lone_plan

    def rehearse(self) -> Rehearsal:
        """Places as many members as fit, in the domain that takes the most. For use inside `trial`."""
        search, standing, lacking = self.search, len(self.unit.standing), self.lacking()
        search.domain = self._roomiest().rule if self.unit.spec.required_topology else None
        placed = {each.pod for each in search.in_turn(search.filling(search.assign_best))}
        left = [pod for kind in search.kinds for pod in kind if pod not in placed]
        return Rehearsal(search, standing + len(placed), standing + search.need, left, lacking)

    def min_resources(self) -> list[tuple[str, int]]:
        """What must be free in the whole cluster. Nodes' totals say nothing of what devices serve."""
        wanted = self.unit.spec.min_resources if self.unit.missing and not self.unit.standing else ()
        return [each for each in wanted if each[0] not in self.cluster.devices.class_for]

    def lacking(self) -> str:
        """What the cluster as a whole has too little of for the gang to start."""
        table = self.cluster.nodes
        for name, wanted in self.min_resources():
            free = int(np.sum(table.resource(name).free[table.present].clip(0), dtype=object))
            if free < wanted:
                unit = "m" if name == CPU else ""
                return f"minResources asks for {wanted}{unit} of {name} and the cluster has {free}{unit} free"
        return ""

    def _place_alone(self, advisor: Advisor | None, lap: Callable[[str], None]) -> list[list[Assignment]]:
        """The fast path, for a lone pod. It needs no trial, since nothing is placed until all is known."""
        evaluator, pod, plan = self.evaluator, self.unit.pods[0], self.lone_plan()
        if advisor:
            rows = advisor.narrow(pod, evaluator.candidates(pod, plan), partial(evaluator.scores, plan))
        else:
            rows = evaluator.contenders(pod, plan)
        lap("Filter")
        if not len(rows):
            return []
        row = evaluator.best(plan, rows)
        lap("Score")
        return [[evaluator.assign(pod, plan, row)]]

    def _place_gang(
        self, allows: Callable[[Pod], bool], strands_nobody: bool = False
    ) -> list[list[Assignment]]:
        with self.trial() as trial:
            promised = served(self.search, self.unit, self.rooms) if strands_nobody else 0
            needed = None if self.lacking() else arrange(self.search, self.domains, self.wishes)
            if not needed:
                return []
            placed = in_rank_order(self.search, [*needed, *self._place_surplus(allows)])
            self._hold_for_the_rest(allows)
            if promised and served(self.search, self.unit, self.rooms) < promised:
                return []
            trial.keep()
        return [placed[: len(needed)], *[[each] for each in placed[len(needed) :]]]

    def _place_as_nominated(self, allows: Callable[[Pod], bool]) -> list[list[Assignment]]:
        with self.trial() as trial:
            search, rows = self.search, list(self.wishes.values())
            options = [each for each in self.domains if each.rows is None or np.isin(rows, each.rows).all()]
            if not options or self.lacking():
                return []
            search.domain = options[-1].rule
            needed = search.in_turn(lambda pod: search.assign_at(pod, self.wishes.get(pod.uid)))
            if len(needed) < search.need:
                return []
            self._hold_for_the_rest(allows)
            trial.keep()
        return [needed]

    def _place_surplus(self, allows: Callable[[Pod], bool]) -> Iterator[Assignment]:
        cluster, search = self.cluster, self.search
        if len(self.unit.pods) == search.need:
            return
        standing = cluster.gangs.standing(self.unit.gang, cluster.evicting)
        options = domains(search, self.unit.spec, standing)
        # Nominees first, so that no other member takes their room.
        search.domain = options[-1].rule
        for pod in [each for each in self.unit.pods if each.uid in self.wishes]:
            if (
                pod.uid not in cluster.placed
                and allows(pod)
                and (found := search.assign_at(pod, self.wishes[pod.uid]))
            ):
                yield found
        for domain in with_spans(search, options, standing, len(self.unit.pods) - search.need):
            search.domain = domain.rule
            for kind in search.kinds if domain.most else ():
                for pod in [each for each in kind if each.uid not in cluster.placed]:
                    if not (allows(pod) and (found := search.assign_best(pod))):
                        break
                    yield found

    def _hold_for_the_rest(self, allows: Callable[[Pod], bool]) -> None:
        """The other members keep their nominations, or get the room of an equal that has taken theirs."""
        cluster, rooms = self.cluster, [room for room in self.rooms if room.is_nomination]
        vacated: dict[tuple[NodeInfo, Requests], list[NodeInfo]] = {}
        for room in rooms:
            if (host := cluster.placed.get(room.pod.uid)) and host is not room.host:
                vacated.setdefault((host, room.pod.shape.requests), []).append(room.host)
        for room in [each for each in rooms if each.pod.uid not in cluster.placed]:
            if allows(room.pod):
                instead = vacated.get((room.host, room.pod.shape.requests))
                host, steps = (instead.pop(), ()) if instead else (room.host, room.steps)
                cluster.hold(room.pod, host.name, room.hold, steps)

    def _roomiest(self) -> Domain:
        search = self.search
        options = sorted((each for each in self.domains if not each.preferred), key=lambda each: -each.most)
        best, most = options[0], -1
        for domain in options:
            if min(domain.most, search.need) <= most:
                break
            search.domain = domain.rule
            with self.cluster.trial():
                fitting = len(search.in_turn(search.filling(search.assign_tightest)))
            best, most = (domain, fitting) if fitting > most else (best, most)
        return best
