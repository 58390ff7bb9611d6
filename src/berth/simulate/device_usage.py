"""How many devices are in use. A share or a partition counts as its fraction."""

import math

from berth.state.cluster import Cluster
from berth.state.inventory import SHARED, Supply
from berth.state.supply_watch import SupplyWatch


class DeviceUsage:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._revision = -1
        self._watch = SupplyWatch(cluster)
        #: By node name, or SHARED.
        self._used: dict[str, float] = {}
        self._total = 0.0

    def now(self) -> float:
        cluster = self._cluster
        if not cluster.devices.slices.devices:
            return 0
        if self._revision != cluster.revision:
            self._revision, self._watch = cluster.revision, SupplyWatch(cluster)
            self._used, self._total = {}, 0
        for node in (*[host.name for host in self._watch.changed()], SHARED):
            used = _used(cluster.devices.local_stock(node))
            self._total += used - self._used.get(node, 0)
            self._used[node] = used
        # Sums of sevenths do not come back to 0 by themselves.
        return round(self._total, 6)


def _used(supply: Supply) -> float:
    parts = []
    for device, slot in zip(supply.devices, supply.stock.slots, strict=True):
        if slot.in_use:
            limits = zip(slot.traits.limits, slot.left, strict=True) if slot.free else ()
            share = max([1 - left / limit.total for limit, left in limits if limit.total], default=1)
            parts.append(min(share, 1) * float(device.fraction))
    return math.fsum(parts)
