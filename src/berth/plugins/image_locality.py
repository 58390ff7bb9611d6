"""Prefers nodes that already have a pod's images."""

from dataclasses import dataclass

import numpy as np

from berth.framework.plugin import MAX_SCORE, Plugin, Reads, Scorer
from berth.model.shape import Shape
from berth.state.cluster import Cluster
from berth.state.columns import Floats
from berth.state.selection import Selection

_NEGLIGIBLE = 23 << 20
_AMPLE_FOR_AN_IMAGE = 1000 << 20


class ImageLocality(Plugin):
    def scorer(self, pod: Shape, cluster: Cluster) -> Scorer | None:
        features = cluster.features
        images = (*pod.images, *pod.volume_images) if features.image_volume_score else pod.images
        pulled = tuple([image for image in images if image in cluster.nodes.image_spread])
        return _Pulled(pulled, len(images if features.image_volume_bound else pod.images)) if pulled else None


@dataclass(frozen=True)
class _Pulled(Scorer):
    reads = Reads.NODE
    images: tuple[str, ...]
    #: How many images the pod counts as having.
    wanted: int

    def scores(self, nodes: Selection) -> Floats:
        table, size = nodes.table, np.zeros(len(nodes))
        for image in self.images:
            # An image that few nodes have counts for less, or those nodes would draw every pod.
            size += np.floor(table.image_sizes(image)[nodes.rows] * (table.image_spread[image] / table.count))
        ample = _AMPLE_FOR_AN_IMAGE * self.wanted
        counted: Floats = size.clip(_NEGLIGIBLE, ample) - _NEGLIGIBLE
        return np.floor(MAX_SCORE * counted / (ample - _NEGLIGIBLE))
