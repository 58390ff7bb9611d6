"""What the scorers of resources share. From 1.35 they count the devices behind an extended resource."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from berth.framework.plugin import Reads, Scorer
from berth.model.resources import CPU, EPHEMERAL_STORAGE, MEMORY, PODS
from berth.plugins.dynamic_resources.counts import DeviceCounts, device_counts
from berth.state.cluster import Cluster
from berth.state.columns import Floats, Rows
from berth.state.nodes import ResourceColumns
from berth.state.selection import Selection

ColumnsOf = Callable[[str], ResourceColumns]


def is_scored(resource: str, request: int) -> bool:
    """A resource such as a GPU counts only for the pods that ask for it."""
    return resource != PODS and (request > 0 or resource in (CPU, MEMORY, EPHEMERAL_STORAGE))


class ResourceScorer(Scorer, ABC):
    reads = Reads.USAGE

    def scores(self, nodes: Selection) -> Floats:
        return self.rate(nodes.rows, nodes.table.resource)

    @abstractmethod
    def rate(self, rows: Rows, columns_of: ColumnsOf) -> Floats: ...

    def counting_devices(self, resources: Iterable[str], cluster: Cluster) -> Scorer:
        """Itself, unless DRA serves one of these on some node."""
        if not cluster.features.extended_resource_score:
            return self
        lacking = [name for name in resources if "/" in name and not cluster.nodes.all_offer([name])]
        counts = {name: found for name in lacking if (found := device_counts(cluster, name))}
        return _CountingDevices(self, counts) if counts else self


@dataclass(frozen=True, eq=False)
class _CountingDevices(Scorer):
    # A device that several nodes reach changes the counts of them all.
    reads = Reads.CLUSTER
    scorer: ResourceScorer
    counts: dict[str, DeviceCounts]

    def scores(self, nodes: Selection) -> Floats:
        rows = nodes.rows

        def columns_of(name: str) -> ResourceColumns:
            own = nodes.table.resource(name)
            if name not in self.counts:
                return own
            total, used = self.counts[name].on(nodes)
            has_own, merged = own.capacity[rows] > 0, ResourceColumns(len(nodes.table))
            merged.capacity[rows] = np.where(has_own, own.capacity[rows], total)
            merged.divisor[rows] = np.maximum(merged.capacity[rows], 1)
            merged.requested[rows] = merged.non_zero[rows] = np.where(has_own, own.requested[rows], used)
            return merged

        return self.scorer.rate(rows, columns_of)
