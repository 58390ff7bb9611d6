"""How many devices of a class each node has, for scoring an extended resource that DRA serves."""

import numpy as np

from berth.plugins.dynamic_resources.demands import surely_selects
from berth.state.cluster import Cluster
from berth.state.columns import Floats
from berth.state.inventory import Reach, Stock
from berth.state.selection import Selection
from berth.state.supply_watch import SupplyWatch


class DeviceCounts:
    """Valid until the cluster's revision changes. Taints, counters and the size of shares play no part."""

    def __init__(self, cluster: Cluster, class_name: str) -> None:
        self._ledger = cluster.devices
        self._selectors = tuple(e.cel.expression for e in self._ledger.classes[class_name].spec.selectors)
        self._total: Floats = np.zeros(len(cluster.nodes))
        self._used: Floats = np.zeros(len(cluster.nodes))
        self._watch = SupplyWatch(cluster)

    def on(self, nodes: Selection) -> tuple[Floats, Floats]:
        """The devices that each node reaches, and how many of those are allocated or shared."""
        ledger, shared = self._ledger, dict[Reach | None, tuple[int, int]]({None: (0, 0)})
        for host in self._watch.changed():
            if (reach := ledger.slices.shared(host.row)) and reach not in shared:
                shared[reach] = self._count(ledger.shared_stock(reach).stock)
            near, far = self._count(ledger.local_stock(host.name).stock), shared[reach]
            self._total[host.row], self._used[host.row] = near[0] + far[0], near[1] + far[1]
        return self._total[nodes.rows], self._used[nodes.rows]

    def _count(self, stock: Stock) -> tuple[int, int]:
        in_use = [slot.in_use for slot in stock.slots if surely_selects(self._selectors, slot.traits)]
        return len(in_use), sum(in_use)


def device_counts(cluster: Cluster, resource: str) -> DeviceCounts | None:
    """None if no class serves the resource."""
    if (name := cluster.devices.class_for.get(resource)) is None:
        return None
    return cluster.derive((DeviceCounts, name), lambda: DeviceCounts(cluster, name))
