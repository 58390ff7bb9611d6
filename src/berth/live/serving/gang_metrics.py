"""Metrics for gangs."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from berth.engine.inspect import View


class GangMetrics(Collector):
    """A standby looks at no gang, so sums over replicas are right."""

    def __init__(self, view: View) -> None:
        self._view = view

    def collect(self) -> Iterator[Metric]:
        cluster = self._view.cluster
        broken = list(filter(None, (cluster.gangs.breakage(cluster, key) for key in cluster.gangs.broken)))
        idle = sum(self._view.gpus_of(pod) for each in broken for pod in each.idle)
        for name, about, value in (
            (
                "waiting_gangs",
                "Gangs that have pods waiting, and are below their minimum.",
                len(cluster.gangs.waiting),
            ),
            ("broken_gangs", "Gangs that run below their minimum.", len(broken)),
            ("broken_gang_gpus", "The GPUs that those gangs' other members hold.", idle),
        ):
            yield GaugeMetricFamily(f"berth_{name}", about, value)
