"""Ranks nodes by what room costs there. A node's candidate is kept until something changes on it."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from berth.engine.placement.diagnosis import Diagnosis
from berth.engine.placement.planner import NamedFilters, Plan
from berth.engine.preemption.cost import Cost, Damage
from berth.engine.preemption.dry_run import Candidate, DryRun
from berth.model.pod import Pod
from berth.state.cluster import Cluster
from berth.state.columns import Cache, Ints
from berth.state.heap import Heap

NO_VICTIMS = "No preemption victims found for incoming pod"
NOT_HELPFUL = "Preemption is not helpful for scheduling"
SMALLEST_BATCH, _LARGEST_BATCH = 32, 1024
_RECHECKED_TOGETHER, _KEPT = 8, 8


@dataclass(slots=True)
class Query:
    """One pod's need of a node, as part of a plan."""

    pod: Pod
    plan: Plan
    damage: Damage
    #: Where evictions might help, in the order in which to look, and among how many candidates to choose.
    rows: Ints
    wanted: int
    diagnosis: Diagnosis
    #: How many such pods the plan has yet to place, and so how many could share a node's victims.
    remaining: int = 1
    #: The plan evicts a pod of this priority anyway.
    floor: float = -math.inf
    #: Rises when the plan's victims have changed the cost of others, by drawing on a budget or a gang.
    epoch: int = 0

    def rank(self, candidate: Candidate) -> Cost:
        cost, share = candidate.cost, min(candidate.places, self.remaining)
        if share == 1 and self.floor <= cost.top_priority:
            return cost
        top = max(cost.top_priority, self.floor)
        return Cost(cost[0] / share, cost[1] / share, top, cost[3] / share, cost[4] / share, cost.youth)


class Candidates:
    """For pods whose rules are the same, and read one node at a time."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._mark = cluster.nodes.mark
        self._known = np.zeros(len(cluster.nodes), np.bool_)
        self._ranking: Heap[int] = Heap()
        #: By row, each with its epoch.
        self._candidates: dict[int, tuple[Candidate, int]] = {}

    def ranked(self, query: Query) -> Iterator[Candidate]:
        """The best first. Between two, the cluster may only be changed by trials that are undone."""
        table = self._cluster.nodes
        rows = query.rows[table.lowest_priority[query.rows] < query.damage.policy.below]
        query.diagnosis.counts[NO_VICTIMS] += len(query.rows) - len(rows)
        open_rows = np.zeros(len(table), np.bool_)
        open_rows[rows] = True
        self._catch_up()
        self._take_in(query, rows[~self._known[rows]], grows=True)
        while first := self._ranking.first():
            row, (found, epoch) = first[1], self._candidates[first[1]]
            if not open_rows[row]:
                self._forget(row)
            elif epoch != query.epoch:
                self._recheck(query)
            elif (rank := query.rank(found)) != first[0]:
                self._ranking.push(rank, row)
            else:
                yield replace(found, victims=[found.host.pods[each.uid] for each in found.victims])
                open_rows[row] = False
                self._forget(row)
            if not self._has_choice(1):
                self._take_in(query, rows[open_rows[rows] & ~self._known[rows]], grows=False)

    def _catch_up(self) -> None:
        changed, self._mark = self._cluster.nodes.changed_since(self._mark), self._cluster.nodes.mark
        for row in self._known.nonzero()[0].tolist() if changed is None else changed:
            self._forget(row)

    def _forget(self, row: int) -> None:
        self._known[row] = False
        self._ranking.discard(row)

    def _take_in(self, query: Query, unknown: Ints, grows: bool) -> None:
        """With `grows` it takes a batch in any case, so as not to have only what others picked over."""
        size = min(max(query.wanted, SMALLEST_BATCH), _LARGEST_BATCH)
        for start in range(0, len(unknown), size):
            if (start or not grows or len(unknown) < SMALLEST_BATCH) and self._has_choice(query.wanted):
                break
            self._dry_run(query, unknown[start : start + size])

    def _has_choice(self, wanted: int) -> bool:
        """As in kube-scheduler, the search goes on until some candidate does no harm beyond its victims."""
        first = self._ranking.first()
        return len(self._ranking) >= wanted and first is not None and not any(first[0][:2])

    def _recheck(self, query: Query) -> None:
        """Costs only rise as a plan goes on, so only the best need to be up to date."""
        rows: list[int] = []
        while len(rows) < _RECHECKED_TOGETHER and (first := self._ranking.first()):
            rows.append(first[1])
            self._ranking.discard(first[1])
        self._dry_run(query, np.array(rows))

    def _dry_run(self, query: Query, rows: Ints) -> None:
        dry_run = DryRun(query.damage, query.pod, query.plan.named_filters, rows, query.diagnosis)
        for each in dry_run.candidates(query.plan.takes if query.remaining > 1 else ()):
            self._candidates[each.host.row] = each, query.epoch
            self._ranking.push(query.rank(each), each.host.row)
        # Only now, since a plugin may fail halfway.
        self._known[rows] = True


class CandidateCache:
    """Lets alike lone pods share their dry runs, from one decision to the next."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._kept: Cache[Hashable, Candidates] = Cache(_KEPT)

    def shared(self, pod: Pod, plan: Plan) -> Candidates | None:
        """None where a node's candidate depends on more than that node."""
        cluster, shape = self._cluster, pod.shape
        if cluster.gangs.placed or not all(rule.is_idle(cluster) for rule in plan.cluster_filters):
            return None
        rights = shape.priority, shape.is_essential, cluster.timeline.is_backfilling
        key = plan.local_rules, rights, cluster.revision, cluster.budgets.version
        if (candidates := self._kept.find(key)) is None:
            self._kept.keep(key, candidates := Candidates(cluster))
        return candidates


def could_help(damage: Damage, pod: Pod, filters: NamedFilters, rows: Ints, diagnosis: Diagnosis) -> bool:
    """Whether evictions would make room on one of the rows."""
    rows = rows[damage.cluster.nodes.lowest_priority[rows] < damage.policy.below]
    batches = (rows[start : start + _LARGEST_BATCH] for start in range(0, len(rows), _LARGEST_BATCH))
    return any(DryRun(damage, pod, filters, each, diagnosis).workable.any() for each in batches)
