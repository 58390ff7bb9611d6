"""Looks for nodes for enough of a unit's pods. Whatever it places, it places inside the caller's trial."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from berth.engine.placement.evaluator import Evaluator
from berth.engine.placement.planner import Plan
from berth.engine.placement.subgroups import SubgroupRules
from berth.engine.unit import Unit
from berth.framework.plugin import Filter
from berth.model.claims import NO_CLAIMS
from berth.model.pod import Pod
from berth.model.resources import Amounts
from berth.state.assignments import Assignment
from berth.state.cluster import Cluster
from berth.state.columns import Ints
from berth.state.nodes import TOO_MUCH

#: Backtracking is for gangs up to this size. It makes so many placements, of so many nodes at each choice.
MAX_BACKTRACKED_MEMBERS, MAX_PLACEMENTS, MAX_BRANCHES = 64, 1024, 8
#: In one pass, earlier members choose their devices again in vain for at most this many later ones.
_MAX_VAIN_RECHOICES = 8

Assign = Callable[[Pod], Assignment | None]


def is_independent(pod: Pod, plan: Plan) -> bool:
    """Whether the pod's fit on a node depends on that node alone, as long as nothing repels it."""
    shape = pod.shape
    related = shape.affinity or shape.anti_affinity or shape.spread or shape.claims is not NO_CLAIMS
    return not related and all(
        name == "InterPodAffinity" for name, rule in plan.named_filters if rule in plan.cluster_filters
    )


def slots(cluster: Cluster, amounts: Amounts, rows: Ints) -> Ints:
    """How many times each node has these amounts free."""
    fewest = np.full(len(rows), 1 << 20)
    for name, amount in amounts:
        np.minimum(fewest, cluster.nodes.resource(name).free[rows] // min(amount, TOO_MUCH), out=fewest)
    return fewest.clip(0)


class Search:
    def __init__(self, evaluator: Evaluator, unit: Unit, pods: Sequence[Pod]) -> None:
        """`pods` are the unit's, with those first that should be placed first among their like."""
        cluster = self.cluster = evaluator.cluster
        self.evaluator = evaluator
        self.unit = unit
        self.need = unit.need
        #: A further filter on every member.
        self.domain: Filter | None = None
        #: The most members that any try has placed.
        self.most_placed = 0
        self.independent = not unit.subgroups
        self._subgroups = SubgroupRules(cluster, unit, self._places) if unit.subgroups else None
        self._required = unit.required
        self._budget = MAX_PLACEMENTS
        kinds: dict[Hashable, list[Pod]] = {}
        for pod in pods:
            plan = evaluator.planner.for_pod(pod)
            alone = is_independent(pod, plan) and not cluster.census.repelling.about(pod.shape.identity)
            likeness = (plan.local_rules, pod.shape.rank) if alone else pod.shape
            kinds.setdefault((likeness, pod in self._required, unit.subgroups.get(pod.uid)), []).append(pod)
            self.independent &= alone
        self.likeness: Hashable = frozenset((key, len(pods)) for key, pods in kinds.items())
        #: Members that are interchangeable. The most constrained kind is first, unless some are left out.
        self.kinds = sorted(kinds.values(), key=self._freedom) if len(kinds) > 1 else list(kinds.values())
        if len(pods) > self.need:
            self.kinds.sort(key=lambda kind: (kind[0] not in self._required, kind[0].shape.rank))

    @property
    def is_uniform(self) -> bool:
        """For independent members of one kind, every order places the same number."""
        return self.independent and len(self.kinds) == 1

    @property
    def was_cut_short(self) -> bool:
        """After `find` has failed: whether it left layouts untried, for members whose order could matter."""
        if self.is_uniform or (self.need <= MAX_BACKTRACKED_MEMBERS and self._budget > 0):
            return False
        plans = {kind[0].shape: self.evaluator.planner.plan(kind[0].shape) for kind in self.kinds}
        sizes = {(plan.takes, plan.node_filters, len(shape.claims.devices)) for shape, plan in plans.items()}
        return len(sizes) > 1 or any(shape.affinity or any(e.hard for e in shape.spread) for shape in plans)

    def plan(self, pod: Pod) -> Plan:
        plan = self.evaluator.planner.for_pod(pod)
        for rule in self._subgroups.rules(pod, self.domain) if self._subgroups else ():
            plan = plan.with_filter("Gang", rule, first=True)
        return plan.with_filter("Gang", self.domain, first=True) if self.domain else plan

    def rows(self, pod: Pod) -> Ints:
        return self.evaluator.candidates(pod, self.plan(pod))

    def takes(self, pod: Pod) -> Amounts:
        return self.evaluator.planner.plan(pod.shape).takes

    def slots(self, pod: Pod, rows: Ints) -> Ints:
        """No more such pods than this fit on each row."""
        cluster, shape = self.cluster, pod.shape
        found = slots(cluster, self.takes(pod), rows)
        if shape.anti_affinity and "InterPodAffinity" in dict(self.plan(pod).named_filters):
            for term in shape.anti_affinity:
                if term.pods.matches(shape.identity, cluster.namespaces):
                    labelled = cluster.nodes.label(term.topology_key).codes[rows] > 0
                    found = np.where(labelled, found.clip(0, 1), found)
        return found

    def assign_at(self, pod: Pod, row: int | None) -> Assignment | None:
        if row is None or not self.evaluator.fits(pod, plan := self.plan(pod), row):
            return None
        self.evaluator.confirm(plan, np.array([row]))
        return self.evaluator.assign(pod, plan, row)

    def assign_best(self, pod: Pod, wishes: Mapping[str, int] | None = None) -> Assignment | None:
        """`wishes` are the rows, by UID, where room was kept for pods."""
        if wishes and (found := self.assign_at(pod, wishes.get(pod.uid))):
            return found
        evaluator, plan = self.evaluator, self.plan(pod)
        rows = evaluator.contenders(pod, plan)
        return evaluator.assign(pod, plan, evaluator.best(plan, rows)) if len(rows) else None

    def assign_tightest(self, pod: Pod) -> Assignment | None:
        rows = self.evaluator.candidates(pod, plan := self.plan(pod))
        if not len(rows):
            return None
        return self.evaluator.assign(pod, plan, int(rows[slots(self.cluster, plan.takes, rows).argmin()]))

    def filling(self, otherwise: Assign) -> Assign:
        """For counting. If members are uniform, each feasible node takes one before any is asked again."""
        rows: list[int] = []

        def assign(pod: Pod) -> Assignment | None:
            plan = self.plan(pod)
            rows.extend(() if rows else self.evaluator.feasible(pod, plan).tolist())
            return self.evaluator.assign(pod, plan, rows.pop()) if rows else None

        return assign if self.is_uniform else otherwise

    def in_turn(self, assign: Assign, backwards: bool = False) -> list[Assignment]:
        """Places members greedily. A kind that finds no node is tried again once others have been placed."""
        done: list[Assignment] = []
        queues = [kind[::-1] for kind in (self.kinds[::-1] if backwards else self.kinds)]
        open_places, rechoices = self.need - len(self._required), _MAX_VAIN_RECHOICES
        while len(done) < self.need:
            before = len(done)
            for queue in queues:
                while queue and (open_places or queue[-1] in self._required):
                    found = assign(queue[-1])
                    if not found and done and rechoices and not self.independent:
                        found = self._making_way(queue[-1], assign, done)
                        rechoices -= not found
                    if not found:
                        break
                    done.append(found)
                    open_places -= queue.pop() not in self._required
            if len(done) == before or self.independent:
                break
        return done

    def find(self, wishes: Mapping[str, int]) -> list[Assignment] | None:
        """Places as many members as are needed, or none."""
        if self.need > MAX_BACKTRACKED_MEMBERS and self._is_short_of_places():
            return None
        tries = (
            [partial(self.in_turn, lambda pod: self.assign_at(pod, wishes.get(pod.uid)))] if wishes else []
        )
        tries.append(partial(self.in_turn, partial(self.assign_best, wishes=wishes)))
        if self.need > 1 and not self.is_uniform:
            tries += [partial(self.in_turn, self.assign_tightest, backwards) for backwards in (False, True)]
            if self.need <= MAX_BACKTRACKED_MEMBERS:
                # Domains share the budget, but none goes without.
                self._budget = max(self._budget, self.need * min(len(self.kinds), MAX_BRANCHES))
                tries.append(partial(self._backtrack, self.need, [0] * len(self.kinds), Counter(), set()))
        for attempt in tries:
            with self.cluster.trial() as trial:
                found = attempt()
                self.most_placed = max(self.most_placed, len(found))
                if len(found) == self.need:
                    trial.keep()
                    return found
        return None

    def _is_short_of_places(self) -> bool:
        """Counting spares a large gang from being placed almost whole, and taken back."""
        pod = self.kinds[0][0]
        if not self.is_uniform:
            return False
        return bool(self.slots(pod, self.evaluator.feasible(pod, self.plan(pod))).sum() < self.need)

    def _making_way(self, pod: Pod, assign: Assign, done: list[Assignment]) -> Assignment | None:
        """Has earlier members choose other devices, if the pod can then be placed. Updates `done`."""
        cluster = self.cluster
        for rule in self.plan(pod).cluster_filters:
            for way in rule.ways([each for each in done if not each.pod.placeholder]):
                with cluster.trial() as trial:
                    for old, new in way.items():
                        cluster.assume(old, -1)
                        cluster.assume(new, 1)
                    if found := assign(pod):
                        trial.keep()
                        done[:] = [Assignment(e.pod, e.host, [way.get(s, s) for s in e.steps]) for e in done]
                        return found
        return None

    def _places(self, pod: Pod) -> Ints:
        """How many such pods each row could take, going by its own rules alone."""
        planner = self.evaluator.planner
        admitted = planner.local_results(planner.plan(pod.shape)).admitted
        return slots(self.cluster, self.takes(pod), np.arange(len(admitted))) * admitted

    def _freedom(self, kind: list[Pod]) -> float:
        """Places for each member. A kind that has none may be waiting for a partner, and goes last."""
        rows = self.rows(kind[0])
        return float(self.slots(kind[0], rows).sum()) / len(kind) if len(rows) else np.inf

    def _backtrack(
        self, need: int, taken: list[int], layout: Counter[tuple[int, int]], dead_ends: set[Hashable]
    ) -> list[Assignment]:
        """All of `need`, or none."""
        for kind, row in self._moves(need, taken) if need else ():
            layout[kind, row] += 1
            state = frozenset((+layout).items())
            if state not in dead_ends and self._budget > 0:
                self._budget -= 1
                with self.cluster.trial() as trial:
                    pod = self.kinds[kind][taken[kind]]
                    first = self.evaluator.assign(pod, self.plan(pod), row)
                    taken[kind] += 1
                    rest = self._backtrack(need - 1, taken, layout, dead_ends)
                    taken[kind] -= 1
                    if len(rest) == need - 1:
                        trial.keep()
                        return [first, *rest]
                dead_ends.add(state)
            layout[kind, row] -= 1
        return []

    def _moves(self, need: int, taken: list[int]) -> Iterator[tuple[int, int]]:
        if self._budget <= 0:
            return
        left = {
            index: kind[taken[index] :] for index, kind in enumerate(self.kinds) if taken[index] < len(kind)
        }
        required = {index: pods for index, pods in left.items() if pods[0] in self._required}
        left = required if sum(map(len, required.values())) == need else left
        # Members that differ by their claims are each a kind of their own.
        options = {index: self.rows(pods[0]) for index, pods in list(left.items())[: 2 * MAX_BRANCHES]}
        room = {index: self.slots(left[index][0], rows) for index, rows in options.items()}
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
