"""No sooner than when a unit could start, going by the resources that pods are expected to give up.

It asks no rule about pods or devices, and so costs far less than a search.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice

import numpy as np

from berth.engine.placement.planner import Planner, admitted_by
from berth.engine.unit import Unit
from berth.framework.plugin import Filter
from berth.model.resources import Amounts
from berth.state.cluster import Cluster
from berth.state.columns import Cache, Floats, Mask
from berth.state.nodes import NodeInfo
from berth.state.selection import Selection

_KEPT_SIZES = 64


class _FirstOpenings:
    """When each node will have room for one pod of some size."""

    def __init__(self, cluster: Cluster, amounts: Amounts) -> None:
        self._cluster, self._amounts = cluster, amounts
        self._mark, self.revision = cluster.nodes.mark, cluster.revision
        self._times: Floats = np.full(len(cluster.nodes), math.inf)
        #: Time alone changes a row's answer once one of its pods should have left.
        self._good_until: Floats = np.full(len(cluster.nodes), -math.inf)

    def among(self, wanted: Mask) -> Floats:
        """Infinite for the other rows."""
        table, timeline = self._cluster.nodes, self._cluster.timeline
        changed, self._mark = table.changed_since(self._mark), table.mark
        self._good_until[slice(None) if changed is None else changed] = -math.inf
        for row in (wanted & (self._good_until <= timeline.now)).nonzero()[0].tolist():
            host = table.hosts[row]
            self._times[row] = next(_openings(self._cluster, host, self._amounts), math.inf)
            self._good_until[row] = min(map(timeline.end, host.pods.values()), default=math.inf)
        return np.where(wanted, self._times, math.inf)


class Openings:
    def __init__(self, cluster: Cluster, planner: Planner) -> None:
        self._cluster = cluster
        self._planner = planner
        self._firsts: Cache[Amounts, _FirstOpenings] = Cache(_KEPT_SIZES)

    def earliest(self, unit: Unit, among: Mask) -> tuple[float, Mask]:
        """Also the rows that have room for some member by then."""
        cluster = self._cluster
        sizes: Counter[tuple[Amounts, tuple[Filter, ...]]] = Counter()
        for shape, count in Counter(pod.shape for pod in unit.pods).items():
            plan = self._planner.plan(shape)
            sizes[plan.takes, plan.node_filters] += count
        earliest, soonest = cluster.timeline.now, np.full(len(among), math.inf)
        for (amounts, filters), count in sizes.items():
            firsts = self._firsts_of(amounts).among(admitted_by(filters, Selection(cluster), among))
            np.minimum(soonest, firsts, out=soonest)
            if (needed := count - (len(unit.pods) - unit.need)) > 0:
                earliest = max(earliest, self._when(firsts, amounts, needed, unit.spec.required_topology))
        return earliest, soonest <= earliest

    def _when(self, firsts: Floats, amounts: Amounts, needed: int, label: str) -> float:
        """When some domain will have so many places. They are on its nodes that open first."""
        if needed == 1:
            return float(firsts.min(initial=math.inf))
        cluster, rows = self._cluster, firsts.argsort()[: np.count_nonzero(firsts < math.inf)]
        hosts: dict[int, list[NodeInfo]] = defaultdict(list)
        for row, domain in zip(rows.tolist(), cluster.nodes.label(label).codes[rows].tolist(), strict=True):
            hosts[domain].append(cluster.nodes.hosts[row])
        domains = (
            sorted(
                time for host in some[:needed] for time in islice(_openings(cluster, host, amounts), needed)
            )
            for some in hosts.values()
        )
        return min((times[needed - 1] for times in domains if len(times) >= needed), default=math.inf)

    def _firsts_of(self, amounts: Amounts) -> _FirstOpenings:
        firsts = self._firsts.find(amounts)
        if firsts is None or firsts.revision != self._cluster.revision:
            self._firsts.keep(amounts, firsts := _FirstOpenings(self._cluster, amounts))
        return firsts


def _openings(cluster: Cluster, host: NodeInfo, amounts: Amounts) -> Iterator[float]:
    """When the node will have room for one such pod, for a second, and so on."""
    end, time = cluster.timeline.end, -math.inf
    leaving = sorted(host.pods.values(), key=end, reverse=True)
    free = {name: host.free(name) for name, _ in amounts}
    while True:
        for name, amount in amounts:
            while free[name] < amount:
                if not leaving or (time := end(pod := leaving.pop())) == math.inf:
                    return
                for freed, more in pod.shape.requests.amounts:
                    if freed in free:
                        free[freed] += more
            free[name] -= amount
        yield time
