"""The least room that a waiting pod or gang needs."""

import math

import numpy as np

from berth.engine.placement.planner import admitted_by
from berth.framework.plugin import Filter
from berth.model.base import Value
from berth.model.resources import Amounts
from berth.state.cluster import Cluster
from berth.state.selection import Selection

# Doubles round large amounts. Erring towards more room costs a needless question at worst.
_ROUNDING = 1 + 1e-9


class MinRequest(Value):
    """Room that a pod or gang cannot do without, whatever else it needs."""

    amounts: Amounts
    #: How many times over, in the whole cluster.
    count: int = 1
    #: Pods of a priority below this could be evicted, and so take no room.
    below: float = -math.inf
    #: Rules that read nodes alone. Room is of no use where they refuse.
    within: tuple[Filter, ...] = ()

    def exceeds(self, cluster: Cluster) -> bool:
        return bool(self.amounts) and self.count > 0 and self.most_served(cluster) < self.count

    def most_served(self, cluster: Cluster) -> float:
        """No more than this many such pods fit in the cluster."""
        table = cluster.nodes
        large_enough = table.present
        for name, amount in self.amounts:
            large_enough = large_enough & (table.resource(name).capacity >= float(amount))
        rows = admitted_by(self.within, Selection(cluster), large_enough).nonzero()[0]
        evicting, served = table.lowest_priority[rows] < self.below, np.full(len(rows), np.inf)
        for name, amount in self.amounts:
            columns = table.resource(name)
            room = np.where(evicting, columns.allocatable[rows], columns.free[rows])
            np.minimum(served, room * (_ROUNDING / amount), out=served)
        return float(np.floor(np.maximum(served, 0)).sum())
