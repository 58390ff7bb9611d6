"""Scores nodes by their weighted use, as a queue configuration may ask in place of the profile's own way."""

from dataclasses import dataclass, replace

import numpy as np

from berth.framework.plugin import MAX_SCORE, Plugin, Reads, Scorer
from berth.framework.profile import Profile
from berth.model.queues import NodeSort
from berth.model.shape import Shape
from berth.state.cluster import Cluster
from berth.state.columns import Floats
from berth.state.selection import Selection

_REPLACED = ("NodeResourcesFit", "NodeResourcesBalancedAllocation")


def with_node_sort(profile: Profile, sort: NodeSort | None) -> Profile:
    if sort is None:
        return profile
    # Spreading by default would outweigh packing.
    replaced = (*_REPLACED, "PodTopologySpread") if sort.packs else _REPLACED
    kept = [each for each in profile.scorers if each[0].name not in replaced]
    return replace(profile, scorers=(*kept, (NodeSortPolicy(sort), 1)))


class NodeSortPolicy(Plugin):
    def __init__(self, sort: NodeSort) -> None:
        self._rule = _Use(sort)

    def scorer(self, pod: Shape, cluster: Cluster) -> Scorer:
        return self._rule


@dataclass(frozen=True)
class _Use(Scorer):
    """Not rounded, or small pods on large nodes would tie and scatter."""

    reads = Reads.USAGE
    sort: NodeSort

    def scores(self, nodes: Selection) -> Floats:
        total, weights = np.zeros((2, len(nodes)))
        for name, weight in self.sort.weights:
            columns = nodes.table.resource(name)
            capacity = columns.capacity[nodes.rows]
            total += weight * np.minimum(columns.requested[nodes.rows], capacity) / np.maximum(capacity, 1)
            weights += weight * (capacity > 0)
        use: Floats = MAX_SCORE * total / np.where(weights > 0, weights, 1)
        return use if self.sort.packs else MAX_SCORE - use
