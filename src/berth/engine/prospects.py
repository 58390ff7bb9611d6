"""Alike preemptors share their dry runs: a node's candidate is kept until something changes there."""

from collections.abc import Hashable

import numpy as np

from berth.engine.findings import Findings
from berth.engine.planner import Plan
from berth.engine.preemption import SMALLEST_BATCH, Candidate, DryRun, Rights
from berth.model.pod import Pod
from berth.state.cluster import Cluster
from berth.state.columns import Cache, Ints
from berth.state.heap import Heap

_KEPT = 8


class _Survey:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._mark = cluster.nodes.mark
        self._known = np.zeros(len(cluster.nodes), np.bool_)
        self._ranking: Heap[int] = Heap()
        self._candidates: dict[int, Candidate] = {}

    def catch_up(self) -> bool:
        """False if too much has changed."""
        changed, self._mark = self._cluster.nodes.changed_since(self._mark), self._cluster.nodes.mark
        for row in changed or ():
            self._known[row] = False
            self._ranking.discard(row)
        return changed is not None

    def best(self, pod: Pod, plan: Plan, rows: Ints, wanted: int) -> Candidate | None:
        """Takes in more nodes each time, so that what earlier pods have picked over is not all it has."""
        cluster, rights, size = self._cluster, Rights(pod.shape.priority), max(wanted, SMALLEST_BATCH)
        unknown = rows[~self._known[rows] & (cluster.nodes.lowest_priority[rows] < rights.below)]
        for start in range(0, len(unknown), size):
            if (start or len(unknown) < SMALLEST_BATCH) and self._has_choice(wanted):
                break
            self._known[batch := unknown[start : start + size]] = True
            for each in DryRun(cluster, pod, plan.named_filters, batch, Findings(), rights).ranked():
                self._candidates[each.host.row] = each
                self._ranking.push(each.cost, each.host.row)
        if (first := self._ranking.first()) is None:
            return None
        found = self._candidates[first[1]]
        return Candidate(found.cost, found.host, [found.host.pods[each.uid] for each in found.victims])

    def _has_choice(self, wanted: int) -> bool:
        first = self._ranking.first()
        return len(self._ranking) >= wanted and first is not None and not first[0][0]


class Prospects:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._surveys: Cache[Hashable, _Survey] = Cache(_KEPT)

    def best(self, pod: Pod, plan: Plan, rows: Ints, wanted: int) -> Candidate | None:
        """Also None where a node's candidate depends on more than that node, or on which pod asks."""
        cluster, shape = self._cluster, pod.shape
        if cluster.gangs.placed or pod.uid in cluster.holds:
            return None
        if not all(rule.is_idle(cluster) for rule in plan.cluster_filters):
            return None
        key = plan.local_rules, shape.priority, shape.is_essential, cluster.revision, cluster.budgets.version
        survey = self._surveys.pop(key, None)
        survey = survey if survey and survey.catch_up() else _Survey(cluster)
        best = survey.best(pod, plan, rows, wanted)
        # Only now, since a plugin may fail halfway.
        self._surveys.keep(key, survey)
        return best
