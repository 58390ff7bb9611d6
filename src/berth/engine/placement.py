"""Finds the nodes that can take a pod, and the best of them."""

from random import Random

import numpy as np

from berth.engine.holds import with_holds
from berth.engine.planner import Plan, Planner, admitted_by, total_score
from berth.model.pod import Pod
from berth.state.cluster import Cluster
from berth.state.columns import Floats, Ints
from berth.state.selection import Selection

_NOWHERE: Ints = np.zeros(0, np.int64)


class Placer:
    def __init__(self, cluster: Cluster, planner: Planner, random: Random) -> None:
        self._cluster = cluster
        self._planner = planner
        self._random = random

    def contenders(self, pod: Pod, plan: Plan) -> Ints:
        """Candidates among which the best is, and perhaps only that one."""
        if self._cluster.holds or not plan.is_local(self._cluster):
            return self.candidates(pod, plan)
        row = self._planner.local_results(plan).best(self._random)
        return _NOWHERE if row is None else np.array([row])

    def candidates(self, pod: Pod, plan: Plan) -> Ints:
        """The pod's nominated node if it fits there, and otherwise every feasible node."""
        nominated = self._cluster.holds.get(pod.uid)
        rows = (
            np.array([nominated.row])
            if nominated and self.fits(pod, plan, nominated.row)
            else self.feasible(pod, plan)
        )
        if len(rows):
            feasible = Selection(self._cluster, rows)
            for rule in plan.cluster_filters:
                rule.confirm(feasible)
        return rows

    def feasible(self, pod: Pod, plan: Plan) -> Ints:
        cluster = self._cluster
        if self._vetoed(plan):
            return _NOWHERE
        admitted = self._planner.local_results(plan).admitted
        rows = admitted_by(plan.cluster_filters, Selection(cluster), admitted).nonzero()[0]
        return self._leaving_held_room(pod, plan, rows) if cluster.holds else rows

    def fits(self, pod: Pod, plan: Plan, row: int) -> bool:
        rows = np.array([row])
        return (
            not self._vetoed(plan)
            and bool(
                admitted_by(plan.filters, Selection(self._cluster, rows), self._cluster.nodes.present[rows])[
                    0
                ]
            )
            and len(self._leaving_held_room(pod, plan, rows)) == 1
        )

    def scores(self, plan: Plan, rows: Ints) -> Floats:
        """The total score of each feasible node."""
        local = self._planner.local_results(plan).scores[rows]
        return total_score(plan.cluster_scorers, Selection(self._cluster, rows), local)

    def best(self, plan: Plan, rows: Ints) -> int:
        """A row with the top score. Ties are broken at random."""
        if len(rows) == 1:
            return int(rows[0])
        scores = self.scores(plan, rows)
        tied = (scores == scores.max()).nonzero()[0]
        return int(rows[tied[int(self._random.random() * len(tied))]])

    def _vetoed(self, plan: Plan) -> bool:
        return any(rule.veto(self._cluster) for rule in plan.filters)

    def _leaving_held_room(self, pod: Pod, plan: Plan, rows: Ints) -> Ints:
        held = with_holds(self._cluster, pod, rows)
        return rows if held is None else rows[admitted_by(plan.filters, held, np.ones(len(rows), np.bool_))]
