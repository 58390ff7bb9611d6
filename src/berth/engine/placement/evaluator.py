"""Finds the nodes that can take a pod, and the best of them."""

from random import Random

import numpy as np

from berth.engine.placement.holds import with_holds
from berth.engine.placement.planner import Plan, Planner, admitted_by, total_score
from berth.model.pod import Pod
from berth.state.assignments import Assignment
from berth.state.cluster import Cluster
from berth.state.columns import Floats, Ints
from berth.state.selection import Selection

_NOWHERE: Ints = np.zeros(0, np.int64)


class Evaluator:
    def __init__(self, cluster: Cluster, planner: Planner, random: Random) -> None:
        self.cluster = cluster
        self.planner = planner
        self._random = random

    def contenders(self, pod: Pod, plan: Plan) -> Ints:
        """Candidates among which the best is, and perhaps only that one."""
        cluster = self.cluster
        if pod.uid in cluster.holds or not plan.is_local(cluster):
            return self.candidates(pod, plan)
        if (row := self.planner.local_results(plan).best(self._random)) is None:
            return _NOWHERE
        # Holds change no score, so those on other nodes matter only if the best node's own are in the way.
        rows = np.array([row])
        if cluster.nodes.hosts[row].held and not len(self._leaving_held_room(pod, plan, rows)):
            return self.candidates(pod, plan)
        return rows

    def candidates(self, pod: Pod, plan: Plan) -> Ints:
        """The pod's nominated node if it fits there, and otherwise every feasible node."""
        nominated = self.cluster.holds.get(pod.uid)
        rows = (
            np.array([nominated.host.row])
            if nominated and self.fits(pod, plan, nominated.host.row)
            else self.feasible(pod, plan)
        )
        if len(rows):
            self.confirm(plan, rows)
        return rows

    def confirm(self, plan: Plan, rows: Ints) -> None:
        """Raises PluginError if a rule could not really judge one of the rows that it let pass."""
        feasible = Selection(self.cluster, rows)
        for rule in plan.cluster_filters:
            rule.confirm(feasible)

    def assign(self, pod: Pod, plan: Plan, row: int) -> Assignment:
        """Places a pod on a confirmed row, and assumes the volumes and devices that it gets there."""
        host = self.cluster.nodes.hosts[row]
        prefer = plan.packer.devices(host) if plan.packer else ()
        steps = [step for rule in plan.cluster_filters for step in rule.reserve(pod, host, prefer)]
        self.cluster.assign(assignment := Assignment(pod, host, steps))
        if self.cluster.holds:
            self.cluster.release(pod.uid)
        return assignment

    def feasible(self, pod: Pod, plan: Plan) -> Ints:
        cluster = self.cluster
        if self._vetoed(plan):
            return _NOWHERE
        admitted = self.planner.local_results(plan).admitted
        rows = admitted_by(plan.cluster_filters, Selection(cluster), admitted).nonzero()[0]
        return self._leaving_held_room(pod, plan, rows) if cluster.holds else rows

    def fits(self, pod: Pod, plan: Plan, row: int) -> bool:
        if self._vetoed(plan):
            return False
        rows = np.array([row])
        admitted = admitted_by(plan.filters, Selection(self.cluster, rows), self.cluster.nodes.present[rows])
        return bool(admitted[0]) and len(self._leaving_held_room(pod, plan, rows)) == 1

    def scores(self, plan: Plan, rows: Ints) -> Floats:
        """The total score of each feasible node."""
        local = self.planner.local_results(plan).scores[rows]
        return total_score(plan.cluster_scorers, Selection(self.cluster, rows), local)

    def best(self, plan: Plan, rows: Ints) -> int:
        """A row with the top score. Ties are broken at random."""
        if len(rows) == 1:
            return int(rows[0])
        scores = self.scores(plan, rows)
        tied = (scores == scores.max()).nonzero()[0]
        return int(rows[tied[int(self._random.random() * len(tied))]])

    def _vetoed(self, plan: Plan) -> bool:
        return any(rule.veto(self.cluster) for rule in plan.filters)

    def _leaving_held_room(self, pod: Pod, plan: Plan, rows: Ints) -> Ints:
        held = with_holds(self.cluster, pod, rows)
        return rows if held is None else rows[admitted_by(plan.filters, held, np.ones(len(rows), np.bool_))]
