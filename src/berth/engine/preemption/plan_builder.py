"""One try at a plan: each pod in turn gets the node where room costs least, given the victims so far."""

import math
from bisect import insort
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from berth.engine.placement.diagnosis import Diagnosis
from berth.engine.placement.holds import uses_claims
from berth.engine.placement.planner import Plan
from berth.engine.placement.search import MAX_PLACEMENTS, Search
from berth.engine.preemption.candidates import SMALLEST_BATCH, Candidates, Query
from berth.engine.preemption.cover import Cover
from berth.engine.preemption.dry_run import Candidate
from berth.engine.preemption.evictions import Evictions
from berth.engine.preemption.policy import VictimPolicy
from berth.framework.plugin import PluginError
from berth.model.pod import Pod
from berth.model.resources import Amounts
from berth.state.assignments import Assignment
from berth.state.columns import Ints
from berth.state.nodes import NodeInfo

#: A gang's members each look at as many nodes as a lone pod would, as long as that makes no more than this.
_MAX_DRY_RUNS = 4096
#: How many nodes are compared whose cheapest victims the policy refuses.
_MAX_SUBSTITUTES = 8


@dataclass(slots=True)
class _Shortage:
    """What is known since one kind of independent member found no free node."""

    #: Where evictions might help, in the order in which to look.
    rows: Ints
    candidates: Candidates
    #: In the log of changed rows, when no node was free last.
    mark: int = 0


class PlanBuilder:
    """For use inside a trial, from which it removes the victims."""

    def __init__(self, search: Search, policy: VictimPolicy, floor: float = -math.inf) -> None:
        self.evictions = Evictions(search.cluster, policy)
        #: How many more pods are to be placed.
        self.remaining = search.need
        #: The last error of a rule, on a node that was passed over for it.
        self.error: PluginError | None = None
        self._search = search
        self._cluster = search.cluster
        self._policy = policy
        self._floor = floor
        self._cover = Cover()
        self._independent = set(search.unit.pods if search.independent else ())
        self._shortages: dict[Hashable, _Shortage] = {}
        self._taken_rows: list[int] = []

    @property
    def may_move(self) -> bool:
        """Whether the plan is small enough to look for another layout for each victim."""
        return 1 < self._search.need * len(self.evictions) <= MAX_PLACEMENTS

    def assign(self, pod: Pod) -> Assignment | None:
        """On a node that is free, or else on the cheapest."""
        search, plan, found = self._search, self._search.plan(pod), None
        kind = plan.local_rules, pod.shape.priority
        shortages = self._shortages if pod in self._independent else {}
        shortage = shortages.get(kind)
        if shortage is None or self._may_have_room(plan.takes, shortage.mark):
            found = search.assign_best(pod) if search.need == 1 else search.assign_tightest(pod)
        if found is None:
            if shortage is None:
                shortage = shortages[kind] = _Shortage(self._resolvable(pod, plan), Candidates(self._cluster))
            shortage.mark = self._cluster.nodes.mark
            query = self.query(pod, self._policy.narrow(shortage.rows))
            found = self.assign_among(query, shortage.candidates.ranked(query))
        if found:
            self.remaining -= 1
            self._taken_rows.append(found.host.row)
        return found

    def assign_at(self, rows: Mapping[Pod, int], pod: Pod) -> Assignment | None:
        """On the row that is laid down for it, if there is one."""
        if pod not in rows:
            return None
        query = self.query(pod, np.array([rows[pod]]))
        found = self._search.assign_at(pod, rows[pod])
        return found or self.assign_among(query, Candidates(self._cluster).ranked(query))

    def query(self, pod: Pod, rows: Ints) -> Query:
        search, plan = self._search, self._search.plan(pod)
        # A selective policy is asked about every pod, which makes its dry runs dear.
        limits = None if self._policy.is_selective else plan.profile.preemption
        wanted = min(limits.candidates_among(len(rows)), _MAX_DRY_RUNS // search.need) if limits else 0
        if self._policy.compares_all_nodes:
            wanted = min(len(rows), _MAX_DRY_RUNS // (1 if search.independent else search.need))
        query = Query(pod, plan, self.evictions.damage(), rows, max(wanted, SMALLEST_BATCH), Diagnosis())
        query.floor, query.epoch = self._floor, self.evictions.epoch
        query.remaining = 1 if _keeps_apart(pod) else self.remaining
        return query

    def assign_among(self, query: Query, ranked: Iterable[Candidate]) -> Assignment | None:
        """A dry run only supposed the victims gone. Nobody is evicted on a supposition."""
        for candidate in self._permitted(query, ranked) if self._policy.is_selective else ranked:
            with self._cluster.trial() as trial:
                self.evictions.take(candidate.victims)
                try:
                    found = self._search.assign_at(query.pod, candidate.host.row)
                except PluginError as error:
                    found, self.error = None, error
                if found:
                    trial.keep()
                    return found
        return None

    def settle_overdraft(self) -> bool:
        """With the asker placed, evicts until the policy asks no more."""
        policy = self._policy
        while overdraft := policy.overdraft(self._cluster):
            damage, (lacking, pods) = self.evictions.damage(), overdraft
            if not (victims := self._cover.find(damage, pods, lacking, lambda _: True, policy.quota_of)):
                return False
            self.evictions.take(victims)
        return True

    def spare(self, assignments: Sequence[Assignment]) -> None:
        """Brings back the victims that are in nobody's way after all."""
        still_fits, search = self._still_fits(assignments), self._search
        takes = {each.host.name: search.takes(each.pod) for each in assignments}

        def may_return(pod: Pod, node: str) -> bool:
            host = self._cluster.nodes.by_name.get(node)
            asked = pod.shape.requests.amount
            return not host or all(asked(name) <= host.free(name) for name, _ in takes.get(node, ()))

        self.evictions.spare(lambda returned: self._is_solvent() and still_fits(returned), may_return)

    def spare_by_moving(self, assignments: list[Assignment]) -> None:
        """A gang that is lost whole, or a large victim, may leave room that makes earlier victims needless.

        For assignments that have been taken back. Updates them.
        """
        search = self._search

        def fits_elsewhere(_: list[Pod]) -> bool:
            places = (
                min(search.slots(kind[0], search.rows(kind[0])).sum(), len(kind)) for kind in search.kinds
            )
            if search.independent and sum(places) < search.need:
                return False
            with self._cluster.trial():
                others = search.in_turn(search.assign_tightest)
                fits = len(others) == search.need and self._is_solvent()
            assignments[:] = others if fits else assignments
            return fits

        if self.may_move:
            self.evictions.spare(fits_elsewhere)

    def _may_have_room(self, takes: Amounts, since: int) -> bool:
        """For a pod that fitted nowhere then, and whose fit on a node depends on that node alone."""
        table = self._cluster.nodes
        changed = table.changed_since(since)
        hosts = (table.hosts[row] for row in changed or ())
        return changed is None or any(all(host.free(name) >= n for name, n in takes) for host in hosts)

    def _resolvable(self, pod: Pod, plan: Plan) -> Ints:
        """The rows with the lowest priorities first, and last those that a fellow member probably bars."""
        rows = Diagnosis().examine(plan.named_filters, self._cluster, pod)
        rows = rows[self._cluster.nodes.lowest_priority[rows].argsort(kind="stable")]
        if not (self._taken_rows and _keeps_apart(pod)):
            return rows
        is_taken = np.zeros(len(self._cluster.nodes), np.bool_)
        is_taken[self._taken_rows] = True
        return rows[is_taken[rows].argsort(kind="stable")]

    def _is_solvent(self) -> bool:
        return self._policy.overdraft(self._cluster) is None

    def _permitted(self, query: Query, ranked: Iterable[Candidate]) -> Iterator[Candidate]:
        """Where the policy refuses a node's victims, others there may do, at their own cost."""
        substitutes: list[Candidate] = []
        for candidate in ranked:
            permitted = self._policy.permits(query.damage.completed(candidate.victims)) and (
                not self._policy.rehouses or self._works(query, candidate.host, candidate.victims)
            )
            if found := candidate if permitted else self._substitute(query, candidate):
                insort(substitutes, found, key=query.rank)
            while substitutes and (
                query.rank(substitutes[0]) <= query.rank(candidate) or len(substitutes) > _MAX_SUBSTITUTES
            ):
                yield substitutes.pop(0)
        yield from substitutes

    def _substitute(self, query: Query, candidate: Candidate) -> Candidate | None:
        host, damage = candidate.host, query.damage
        lacking = {name: n - host.free(name) for name, n in query.plan.takes if n > host.free(name)}
        victims = self._cover.find(
            damage, list(host.pods.values()), lacking, partial(self._works, query, host)
        )
        return replace(candidate, cost=damage.cost(victims), victims=victims, places=1) if victims else None

    def _works(self, query: Query, host: NodeInfo, victims: list[Pod]) -> bool:
        search, policy = self._search, self._policy
        with self._cluster.trial():
            for pod in query.damage.completed(victims):
                self._cluster.remove(pod.uid)
            if not policy.rehouses:
                return search.evaluator.fits(query.pod, search.plan(query.pod), host.row)
            placed = search.assign_at(query.pod, host.row)
            return placed is not None and policy.rehouse([*self.evictions.victims, *victims]) is not None

    def _still_fits(self, assignments: Sequence[Assignment]) -> Callable[[list[Pod]], bool]:
        cluster, search = self._cluster, self._search
        by_row: dict[int, list[Assignment]] = {}
        for each in assignments:
            by_row.setdefault(each.host.row, []).append(each)

        def fits(each: Assignment) -> bool:
            with cluster.trial():
                cluster.unassign(each)
                return search.evaluator.fits(each.pod, search.plan(each.pod), each.host.row)

        def fit_with_other_devices() -> bool:
            for each in assignments:
                cluster.unassign(each)
            anew = [found for each in assignments if (found := search.assign_at(each.pod, each.host.row))]
            if len(anew) < len(assignments):
                return False
            for old, new in zip(assignments, anew, strict=True):
                old.steps = new.steps
            return True

        def check(returned: list[Pod]) -> bool:
            if any(uses_claims(cluster, pod) for pod in returned) and any(e.steps for e in assignments):
                # The askers may have been given the devices that these have just taken back.
                return fit_with_other_devices()
            rows = {cluster.placed[pod.uid].row for pod in returned}
            beside = [each for row in rows for each in by_row.get(row, ())]
            far_reaching = not search.independent or any(pod.shape.anti_affinity for pod in returned)
            return all(map(fits, beside)) and (not far_reaching or all(map(fits, assignments)))

        return check


def _keeps_apart(pod: Pod) -> bool:
    return bool(pod.shape.anti_affinity or pod.shape.ports)
