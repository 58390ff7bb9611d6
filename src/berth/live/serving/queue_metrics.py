"""Metrics for quota queues."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from berth.live.queue_source import QueueSource
from berth.quota.amounts import in_base_units
from berth.quota.queued import Queued
from berth.quota.survey import demand, survey

#: Seconds for which a queue that has gone keeps its counters, so that a scrape sees their last values.
_LINGERING = 900
#: Of the queues that rules have created, so many have series of their own. The rest count in their parents'.
_MAX_CREATED = 1000


class QueueMetrics(Collector):
    def __init__(self, source: QueueSource, waiting: Callable[[], Iterable[Queued]]) -> None:
        self._waiting = waiting
        self._source = source

    def collect(self) -> Iterator[Metric]:
        def gauge(name: str, about: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"berth_queue_{name}", about, labels=["queue", *labels])

        used = gauge("usage", "What a queue's pods use or have held, in cores, bytes or units.", "resource")
        guaranteed = gauge("guaranteed", "What a queue is guaranteed.", "resource")
        most = gauge("max", "What a queue may use at most.", "resource")
        waiting = gauge("waiting_pods", "A queue's pods that have no node.")
        running = gauge("running_applications", "A queue's applications that use something.")
        allowed = gauge("max_applications", "How many applications a queue may run.")
        gpus = gauge("waiting_gpus", "The GPUs that a queue's waiting pods ask for.")
        oldest = gauge("oldest_wait_seconds", "How long ago a queue's oldest waiting pod was created.")
        over = gauge("over_max", "1 while a queue's pods use more than its max.")
        ledger, now, shown = self._source.ledger, self._source.now(), self._shown()
        asked = demand(ledger, self._waiting())
        for queue in [each for each in survey(ledger) if each.path in shown]:
            wanted, since = asked.get(queue.path, (0, now))
            gpus.add_metric([queue.path], wanted)
            oldest.add_metric([queue.path], max(now - since, 0))
            over.add_metric([queue.path], bool(queue.over_max))
            bounds = queue.bounds
            usage = {name: 0 for name, _ in (*bounds.guaranteed, *bounds.max)} | queue.used
            for family, amounts in (
                (used, usage.items()),
                (guaranteed, bounds.guaranteed),
                (most, bounds.max),
            ):
                for name, amount in amounts:
                    family.add_metric([queue.path, name], in_base_units(name, amount))
            waiting.add_metric([queue.path], queue.waiting_pods)
            running.add_metric([queue.path], queue.running_applications)
            if bounds.max_applications:
                allowed.add_metric([queue.path], bounds.max_applications)
        yield from (used, guaranteed, most, waiting, running, allowed, gpus, oldest, over)
        yield self._resource_seconds(shown)
        yield GaugeMetricFamily(
            "berth_queue_history_unsaved",
            "1 while the history of past use cannot be read or written.",
            bool(self._source.history.trouble),
        )
        yield GaugeMetricFamily(
            "berth_queue_configuration_refused",
            "1 while the latest queue configuration is not the one in force.",
            bool(self._source.trouble),
        )

    def _shown(self) -> set[str]:
        """The paths of the configured queues, and of the created ones that have been there longest."""
        ledger, now = self._source.ledger, self._source.now()
        gone = (
            path for (path, user), at in ledger.history.dormant.items() if not user and at + _LINGERING > now
        )
        created = (path for path in chain(ledger.tree.queues, gone) if path not in ledger.tree.config.queues)
        return {*ledger.tree.config.queues, *islice(created, _MAX_CREATED)}

    def _resource_seconds(self, shown: set[str]) -> Metric:
        """From 0 in each process: a stored figure could be below the last one scraped, as after a reset."""
        history, now = self._source.ledger.history, self._source.now()
        family = CounterMetricFamily(
            "berth_queue_resource_seconds",
            "What a queue's pods have used while this process led, in cores, bytes or units times seconds.",
            labels=["queue", "resource"],
        )
        for (path, user), meter in history.meters():
            if not user and path in shown:
                meter.advance(now)
                for name in {**meter.counted, **meter.rate}:
                    family.add_metric([path, name], in_base_units(name, meter.counted.get(name, 0)))
        return family
