"""Prefers nodes that already have a pod's images."""

from dataclasses import dataclass

import numpy as np

from berth.framework.plugin import MAX_SCORE, Plugin, Reads, Scorer
from berth.model.shape import Shape
from berth.state.cluster import Cluster
from berth.state.columns import Floats
from berth.state.selection import Selection

_NEGLIGIBLE = 23 << 20
_AMPLE_FOR_A_CONTAINER = 1000 << 20


class ImageLocality(Plugin):
    def scorer(self, pod: Shape, cluster: Cluster) -> Scorer | None:
        pulled = tuple([image for image in pod.images if image in cluster.nodes.image_spread])
        return _Pulled(pulled, len(pod.images)) if pulled else None


@dataclass(frozen=True)
class _Pulled(Scorer):
    reads = Reads.NODE
    images: tuple[str, ...]
    containers: int

    def scores(self, nodes: Selection) -> Floats:
        table, size = nodes.table, np.zeros(len(nodes))
        for image in self.images:
            # An image that few nodes have counts for less, or those nodes would draw every pod.
            size += np.floor(table.image_sizes(image)[nodes.rows] * (table.image_spread[image] / table.count))
        ample = _AMPLE_FOR_A_CONTAINER * self.containers
        counted: Floats = size.clip(_NEGLIGIBLE, ample) - _NEGLIGIBLE
        return np.floor(MAX_SCORE * counted / (ample - _NEGLIGIBLE))
