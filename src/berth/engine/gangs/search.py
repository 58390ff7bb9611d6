"""Looks for nodes for enough of a gang's members. Whatever it places, it places inside the caller's trial."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from berth.engine.placement import Placer
from berth.engine.planner import Plan, Planner
from berth.framework.plugin import Filter
from berth.model.claims import NO_CLAIMS
from berth.model.pod import Pod
from berth.state.cluster import Cluster
from berth.state.columns import Ints
from berth.state.nodes import TOO_MUCH, NodeInfo
from berth.state.steps import Step

#: Backtracking is for gangs up to this size. It makes so many placements, of so many nodes at each choice.
MAX_BACKTRACKED_MEMBERS, MAX_PLACEMENTS, MAX_BRANCHES = 64, 1024, 8


@dataclass(slots=True)
class Seat:
    pod: Pod
    host: NodeInfo
    steps: Sequence[Step]


def is_independent(pod: Pod, plan: Plan) -> bool:
    """Whether the pod's fit on a node depends on that node alone, as long as nothing repels it."""
    shape = pod.shape
    related = shape.affinity or shape.anti_affinity or shape.spread or shape.claims is not NO_CLAIMS
    return not related and all(
        name == "InterPodAffinity" for name, rule in plan.named_filters if rule in plan.cluster_filters
    )


def slots(cluster: Cluster, pod: Pod, rows: Ints) -> Ints:
    """How many such pods each node has the resources for."""
    table = cluster.nodes
    counts = [
        table.resource(name).free[rows] // min(amount, TOO_MUCH)
        for name, amount in pod.shape.requests.amounts
        if name not in cluster.devices.class_for
    ]
    fewest: Ints = np.min(counts, axis=0).clip(0, 1 << 20)
    return fewest


class Search:
    def __init__(self, cluster: Cluster, planner: Planner, placer: Placer, members: Sequence[Pod]) -> None:
        self._cluster = cluster
        self._planner = planner
        self._placer = placer
        #: A further filter on every member.
        self.confinement: Filter | None = None
        #: The most members that any try has placed.
        self.most_placed = 0
        self._budget = MAX_PLACEMENTS
        kinds: dict[Hashable, list[Pod]] = {}
        self.independent = True
        for pod in members:
            plan = planner.plan(pod.shape)
            alone = is_independent(pod, plan) and not cluster.census.repelling.about(pod.shape.identity)
            kinds.setdefault((plan.local_rules, pod.shape.priority) if alone else pod.shape, []).append(pod)
            self.independent &= alone
        #: Members that are interchangeable, the most constrained kind first.
        self.kinds = sorted(kinds.values(), key=self._freedom) if len(kinds) > 1 else list(kinds.values())
        self.likeness: Hashable = frozenset((key, len(pods)) for key, pods in kinds.items())

    def plan(self, pod: Pod) -> Plan:
        plan, extra = self._planner.plan(pod.shape), self.confinement
        if extra is None:
            return plan
        named = [("Gang", extra), *plan.named_filters]
        return replace(
            plan,
            named_filters=named,
            filters=[extra, *plan.filters],
            cluster_filters=[extra, *plan.cluster_filters],
        )

    def rows(self, pod: Pod) -> Ints:
        return self._placer.candidates(pod, self.plan(pod))

    def seat(self, pod: Pod, row: int, plan: Plan | None = None) -> Seat:
        cluster, host = self._cluster, self._cluster.nodes.hosts[row]
        steps = [
            step for rule in (plan or self.plan(pod)).cluster_filters for step in rule.reserve(pod, host)
        ]
        cluster.place(pod, host.name)
        for step in steps:
            cluster.assume(step, 1)
        return Seat(pod, host, steps)

    def unseat(self, seat: Seat) -> None:
        self._cluster.remove(seat.pod.uid)
        for step in seat.steps:
            self._cluster.assume(step, -1)

    def seat_best(self, pod: Pod, wish: int | None = None) -> Seat | None:
        plan = self.plan(pod)
        if wish is not None and self._placer.fits(pod, plan, wish):
            return self.seat(pod, wish, plan)
        rows = self._placer.contenders(pod, plan)
        return self.seat(pod, self._placer.best(plan, rows), plan) if len(rows) else None

    def seat_tightest(self, pod: Pod) -> Seat | None:
        rows = self.rows(pod)
        return self.seat(pod, int(rows[slots(self._cluster, pod, rows).argmin()])) if len(rows) else None

    def in_turn(self, need: int, seat: Callable[[Pod], Seat | None], backwards: bool = False) -> list[Seat]:
        """Seats members greedily. A kind that finds no node is tried again once others have been seated."""
        seats: list[Seat] = []
        queues = [kind[::-1] for kind in (self.kinds[::-1] if backwards else self.kinds)]
        while len(seats) < need:
            before = len(seats)
            for queue in queues:
                while queue and len(seats) < need and (found := seat(queue[-1])):
                    seats.append(found)
                    queue.pop()
            if len(seats) == before or self.independent:
                break
        return seats

    def find(self, need: int, wishes: dict[str, int]) -> list[Seat] | None:
        """Places `need` members or none. `wishes` are the rows, by UID, where room was held for them."""
        tries: list[Callable[[], list[Seat]]] = [
            lambda: self.in_turn(need, lambda pod: self.seat_best(pod, wishes.get(pod.uid)))
        ]
        # For independent members of one kind, every order places the same number.
        if need > 1 and not (self.independent and len(self.kinds) == 1):
            tries.append(lambda: self.in_turn(need, self.seat_tightest))
            tries.append(lambda: self.in_turn(need, self.seat_tightest, backwards=True))
            if need <= MAX_BACKTRACKED_MEMBERS:
                tries.append(lambda: self._backtrack(need, [0] * len(self.kinds), Counter(), set()) or [])
        for attempt in tries:
            with self._cluster.trial() as trial:
                seats = attempt()
                self.most_placed = max(self.most_placed, len(seats))
                if len(seats) == need:
                    trial.keep()
                    return seats
        return None

    def _freedom(self, kind: list[Pod]) -> float:
        """Places for each member. A kind that has none may be waiting for a partner, and goes last."""
        rows = self.rows(kind[0])
        return float(slots(self._cluster, kind[0], rows).sum()) / len(kind) if len(rows) else np.inf

    def _backtrack(
        self, need: int, taken: list[int], layout: Counter[tuple[int, int]], dead_ends: set[Hashable]
    ) -> list[Seat] | None:
        if not need:
            return []
        for kind, row in self._moves(need, taken):
            layout[kind, row] += 1
            state = frozenset((+layout).items())
            if state not in dead_ends and self._budget > 0:
                self._budget -= 1
                with self._cluster.trial() as trial:
                    seat = self.seat(self.kinds[kind][taken[kind]], row)
                    taken[kind] += 1
                    rest = self._backtrack(need - 1, taken, layout, dead_ends)
                    taken[kind] -= 1
                    if rest is not None:
                        trial.keep()
                        return [seat, *rest]
                dead_ends.add(state)
            layout[kind, row] -= 1
        return None

    def _moves(self, need: int, taken: list[int]) -> Iterator[tuple[int, int]]:
        left = {
            index: kind[taken[index] :] for index, kind in enumerate(self.kinds) if taken[index] < len(kind)
        }
        if self._budget <= 0:
            return
        # Members that differ by their claims are each a kind of their own.
        options = {index: self.rows(pods[0]) for index, pods in list(left.items())[: 2 * MAX_BRANCHES]}
        room = {index: slots(self._cluster, left[index][0], rows) for index, rows in options.items()}
        order = sorted(options, key=lambda index: len(options[index]))
        if self.independent:
            lost = sum(max(len(left[index]) - places.sum(), 0) for index, places in room.items())
            if sum(map(len, left.values())) - lost < need:
                return
            # When every member is needed and none affects another, their order makes no difference.
            order = order[:1] if sum(map(len, left.values())) == need else order
        for index in order:
            rows = options[index][room[index].argsort(kind="stable")].tolist()
            half = MAX_BRANCHES // 2
            for row in rows if len(rows) <= MAX_BRANCHES else rows[:half] + rows[-half:]:
                yield index, row
