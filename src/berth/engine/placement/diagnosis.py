"""Why nodes refuse a pod: the counts for its message, and the changes that could help it."""

from collections import Counter

import numpy as np

from berth.engine.placement.hints import Hints
from berth.engine.placement.holds import with_holds
from berth.engine.placement.planner import NamedFilters
from berth.engine.reasons import NodeCounts
from berth.framework.plugin import Reason, Remedy
from berth.model.pod import Pod
from berth.state.cluster import Cluster
from berth.state.columns import Ints, Mask
from berth.state.selection import Selection
from berth.state.steps import Step


class Diagnosis:
    def __init__(self, hints: Hints | None = None) -> None:
        self.hints = hints or Hints()
        #: How many nodes gave each reason.
        self.counts: Counter[str] = Counter()
        self.remedies: list[Remedy] = []
        self._veto: Reason | None = None

    def find_veto(self, filters: NamedFilters, cluster: Cluster) -> Reason | None:
        for plugin, rule in filters:
            if veto := rule.veto(cluster):
                self.hints.note(plugin, rule, veto)
                self._veto = self.hints.veto = veto
                return veto
        return None

    def sift(self, filters: NamedFilters, nodes: Selection, among: Mask) -> tuple[Mask, Mask]:
        """Note the first filter that each node fails. Returns those that pass, and those beyond help."""
        unresolvable = np.zeros(len(among), np.bool_)
        for plugin, rule in filters:
            passed = among
            for reason, refused in rule.refusals(nodes):
                refused = refused & among
                if count := int(np.count_nonzero(refused)):
                    self.counts[reason.text] += count
                    self.hints.note(plugin, rule, reason)
                    passed = passed & ~refused
                    if reason.remedy:
                        self.remedies.append(reason.remedy)
                    if reason.unresolvable:
                        unresolvable |= refused
            among = passed
            if not among.any():
                break
        return among, unresolvable

    def survey(
        self, filters: NamedFilters, cluster: Cluster, pod: Pod, rows: Ints, as_stranger: bool = False
    ) -> tuple[Ints, Ints]:
        """The rows that admit the pod, and those that refuse it but might not after evictions.

        A node must admit the pod both with and without its nominees, who may never come.
        """
        passed, unresolvable = np.ones(len(rows), np.bool_), np.zeros(len(rows), np.bool_)
        for nodes in (with_holds(cluster, pod, rows, as_stranger), Selection(cluster, rows)):
            if nodes is not None:
                passed, beyond_help = self.sift(filters, nodes, passed)
                unresolvable |= beyond_help
        return rows[passed], rows[~(passed | unresolvable)]

    def examine(self, filters: NamedFilters, cluster: Cluster, pod: Pod) -> Ints:
        """Asks every node. Returns the rows that refuse the pod but might not after evictions."""
        rows = cluster.nodes.present.nonzero()[0]
        return rows[:0] if self.find_veto(filters, cluster) else self.survey(filters, cluster, pod, rows)[1]

    def remedy_for(self, pod: Pod) -> Step | None:
        return next((each.step for each in self.remedies if each.affects <= {pod.uid}), None)

    def summary(self, cluster: Cluster) -> NodeCounts:
        return NodeCounts(cluster.nodes.count, self.counts, self._veto)
