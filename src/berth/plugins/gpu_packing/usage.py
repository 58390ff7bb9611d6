"""How many GPUs are idle and stranded, and how many a pod has. These work with or without packing."""

from typing import NamedTuple

import numpy as np

from berth.model.gpus import is_gpu
from berth.model.pod import Pod
from berth.plugins.dynamic_resources.cost import claim_costs
from berth.plugins.gpu_packing.plugin import GpuPacking
from berth.plugins.gpu_packing.sizes import want_of_class
from berth.state.cluster import Cluster
from berth.state.columns import Floats, Ints
from berth.state.grants import extended_owner


class GpuUsage(NamedTuple):
    """In GPUs. What is left of a shared or partitioned one counts as its fraction."""

    total: float
    idle: float
    #: Idle, but too small a piece or short of CPU or memory for every pod in the mix.
    stranded: float
    #: Idle, and no part of it in use.
    whole: float


class GpuMeter:
    def __init__(self, cluster: Cluster, packing: GpuPacking) -> None:
        self._cluster = cluster
        self._packing = packing

    def usage(self) -> GpuUsage:
        """Of the nodes that are not cordoned."""
        table = self._cluster.nodes
        rows = (table.present & ~table.cordoned).nonzero()[0]
        return GpuUsage(*self._figures(rows).sum(axis=0).round(3).tolist())

    def usage_by_node(self) -> dict[str, GpuUsage]:
        """Of every node that has GPUs."""
        table = self._cluster.nodes
        rows = table.present.nonzero()[0]
        figures = zip(rows.tolist(), self._figures(rows).round(3).tolist(), strict=True)
        return {table.hosts[row].name: GpuUsage(*each) for row, each in figures if each[0]}

    def gpus_of(self, pod: Pod) -> float:
        """What it was given, or else the least that it could be. A shared claim counts for each pod."""
        shape = pod.shape
        counted = sum([amount for name, amount in shape.requests.amounts if is_gpu(name)])
        if not shape.claims.devices:
            return counted
        costs = claim_costs(self._cluster, pod)
        costs.pop(extended_owner(pod.uid), None)
        claimed = [part for cost in costs.values() for name, part in cost.items() if self._has_gpus(name)]
        return float(counted + sum(claimed))

    def _has_gpus(self, class_name: str) -> bool:
        known = class_name in self._cluster.devices.classes
        return known and self._packing.fleet.knows(want_of_class(class_name, self._cluster))

    def _figures(self, rows: Ints) -> Floats:
        if not self._packing.has_gpus():
            return np.zeros((len(rows), len(GpuUsage._fields)))
        valuation = self._packing.valuation()
        gpus, times = valuation.fleet.holdings(rows)
        idle = np.array(valuation.fleet.survey.catalogue.idle)[gpus]
        total, partly, wholly = ((times * each).sum(axis=1) for each in (1, idle, idle.round(6) == 1))
        return np.column_stack([total, partly, valuation.stranded(rows), wholly])
