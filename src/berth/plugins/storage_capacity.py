"""The storage that CSI drivers say they have, and VolumeBinding's score for how much a pod would use."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from berth.framework.plugin import Reads, Scorer
from berth.model import api
from berth.model.storage import PersistentVolumeClaim
from berth.state.cluster import Cluster
from berth.state.columns import Floats
from berth.state.selection import Selection

#: In a column of sizes: there is none on this row.
NONE = -1.0


def pool_sizes(claim: PersistentVolumeClaim, cluster: Cluster) -> Floats | None:
    """On each row, the largest pool that could make the claim's volume. None if its driver does not say."""
    storage = cluster.storage
    driver = storage.drivers.get(storage.classes[claim.class_name].provisioner)
    if not (driver and driver.spec.storage_capacity and "storage" in claim.spec.resources.requests):
        return None
    sizes, wanted = np.full(len(cluster.nodes), NONE), claim.size
    for pool in storage.capacities.on(claim.class_name):
        if pool.largest >= wanted and (topology := pool.node_topology):
            labels = [api.Expression(key, "In", (value,)) for key, value in topology.match_labels.items()]
            term = api.NodeSelectorTerm((*labels, *topology.match_expressions))
            rows = cluster.rows_matching(api.NodeSelector((term,)) if term.match_expressions else None)
            sizes[rows] = np.maximum(sizes[rows], float(pool.size))
    return sizes


@dataclass(frozen=True)
class Backing:
    """What would hold an unbound claim on each row."""

    claim: PersistentVolumeClaim
    #: The size of the existing volume that it would be bound to.
    volumes: Floats
    #: The size of the pool in which one would be made.
    pools: Floats


@dataclass(frozen=True, eq=False)
class StorageUse(Scorer):
    reads = Reads.CLUSTER
    backings: Sequence[Backing]
    #: The score for each percentage of use.
    curve: tuple[int, ...]

    def scores(self, nodes: Selection) -> Floats:
        rows = nodes.rows
        # Where any claim has an existing volume, those to be provisioned do not count.
        static = np.any([each.volumes[rows] != NONE for each in self.backings], axis=0)
        total, classes = np.zeros(len(nodes)), np.zeros(len(nodes))
        for name in {each.claim.class_name for each in self.backings}:
            requested, capacity = np.zeros(len(nodes)), np.zeros(len(nodes))
            counts = np.zeros(len(nodes), np.bool_)
            for each in [each for each in self.backings if each.claim.class_name == name]:
                size = np.where(static, each.volumes[rows], each.pools[rows])
                backed = size != NONE
                requested += backed * float(each.claim.size)
                # Volumes add up, but claims that are provisioned draw on the same pool.
                capacity = np.where(backed, size + capacity * static, capacity)
                counts |= backed
            use = np.where(requested < capacity, np.floor(100 * requested / np.maximum(capacity, 1)), 100)
            total += np.array(self.curve)[use.astype(np.int64)] * counts
            classes += counts
        mean: Floats = np.floor(total / np.maximum(classes, 1) + 0.5)
        return mean
