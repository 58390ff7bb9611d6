"""Why nodes refuse a pod: the counts for its message, and the changes that could help it."""

from collections import Counter

import numpy as np

from berth.engine.appetites import MinRequest
from berth.engine.holds import with_holds
from berth.engine.planner import NamedFilters
from berth.framework.plugin import Filter, Reads, Reason, Remedy
from berth.model.pod import Pod
from berth.state.cluster import Cluster
from berth.state.columns import Ints, Mask
from berth.state.events import EventType, Topic
from berth.state.selection import Selection
from berth.state.steps import Step


class Hints:
    """What a refused pod waits for."""

    __slots__ = ("appetites", "plugins", "topics", "veto")

    def __init__(self) -> None:
        #: Every node is refused by at least one of these.
        self.plugins: set[str] = set()
        #: True for a topic that can help on other nodes than the one where it happened.
        self.topics: dict[Topic, bool] = {EventType.NODE_ADDED: False}
        self.veto: Reason | None = None
        #: If there are any, freed room is of no help unless it serves one of them.
        self.appetites: frozenset[MinRequest] = frozenset()

    def crave(self, *appetites: MinRequest) -> None:
        if self.topics.get(EventType.ROOM_FREED) is False and all(each.amounts for each in appetites):
            self.appetites = frozenset(appetites)
            # Room that was passed over as too small may grow, or its resource come from devices.
            self.topics = {EventType.NODE_ALLOCATABLE: False, EventType.DEVICE_CLASSES: False} | self.topics
            if any(each.within for each in appetites):
                # Or it was passed over for the node that it is on.
                self.topics = {EventType.NODE_LABELS: False, EventType.NODE_TAINTS: False} | self.topics

    def note(self, plugin: str, rule: Filter, reason: Reason) -> None:
        self.plugins.add(plugin)
        for topic in reason.helped_by:
            self.topics[topic] = self.topics.get(topic, False) or rule.reads is Reads.CLUSTER

    def extend(self, other: "Hints") -> None:
        self.plugins |= other.plugins
        for topic, wide in other.topics.items():
            self.topics[topic] = self.topics.get(topic, False) or wide


class Findings:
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

    def remedy_for(self, pod: Pod) -> Step | None:
        return next((each.step for each in self.remedies if each.affects <= {pod.uid}), None)

    def message(self, nodes: int) -> str:
        """In kube-scheduler's words, which other programs match."""
        entries = sorted(f"{count} {text}" for text, count in self.counts.items() if count)
        return f"0/{nodes} nodes are available: {self._veto.text if self._veto else ', '.join(entries)}."
