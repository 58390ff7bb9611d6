"""No sooner than when a unit could start, going by the resources that pods are expected to give up."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from berth.engine.placement.planner import Planner, admitted_by
from berth.engine.unit import Unit
from berth.framework.plugin import Filter
from berth.model.resources import Amounts
from berth.state.cluster import Cluster
from berth.state.columns import Mask
from berth.state.nodes import NodeInfo
from berth.state.selection import Selection


def earliest_start(cluster: Cluster, planner: Planner, unit: Unit, among: Mask) -> float:
    """It asks no rule about pods or devices, and so costs far less than a search."""
    sizes: Counter[tuple[Amounts, tuple[Filter, ...]]] = Counter()
    for shape, count in Counter(pod.shape for pod in unit.pods).items():
        plan = planner.plan(shape)
        sizes[plan.takes, plan.node_filters] += count
    earliest, left_out, label = cluster.timeline.now, len(unit.pods) - unit.need, unit.spec.required_topology
    for (amounts, filters), count in sizes.items():
        if (needed := count - left_out) < 1:
            continue
        by_domain: dict[str | None, list[float]] = defaultdict(list)
        for row in admitted_by(filters, Selection(cluster), among).nonzero()[0].tolist():
            host = cluster.nodes.hosts[row]
            domain = host.node.labels.get(label) if host.node else None
            by_domain[domain] += _openings(cluster, host, amounts, needed)
        starts = (sorted(times)[needed - 1] for times in by_domain.values() if len(times) >= needed)
        earliest = max(earliest, min(starts, default=math.inf))
    return earliest


def _openings(cluster: Cluster, host: NodeInfo, amounts: Amounts, most: int) -> Iterator[float]:
    """When the node will have room for one such pod, for a second, and so on."""
    timeline, free = cluster.timeline, {name: host.free(name) for name, _ in amounts}
    leaving = sorted(host.pods.values(), key=timeline.end, reverse=True)
    time = timeline.now
    for places in range(1, most + 1):
        for name, amount in amounts:
            while free[name] < places * amount:
                if not leaving or (time := timeline.end(pod := leaving.pop())) == math.inf:
                    return
                for freed, more in pod.shape.requests.amounts:
                    if freed in free:
                        free[freed] += more
        yield time
