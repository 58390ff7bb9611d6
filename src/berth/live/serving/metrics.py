"""Prometheus metrics, under kube-scheduler's stable names."""

import time
from collections.abc import Callable, Iterator
from functools import cache

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from berth.engine.actions import Bind, Cause, Decision, Evict
from berth.engine.inspect import View
from berth.model.pod import Pod

_STATUSES = {"scheduled": "Success", "unschedulable": "Unschedulable", "error": "Error"}


class Metrics(Collector):
    def __init__(self, view: View) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self.view = view
        self.registry = prometheus.CollectorRegistry()
        self.registry.register(self)
        prometheus.ProcessCollector(registry=self.registry)
        attempts = prometheus.Counter(
            "scheduler_schedule_attempts",
            "Attempts to schedule pods, by result.",
            ["profile", "result"],
            registry=self.registry,
        )
        attempt_seconds = self._histogram(
            "scheduling_attempt_duration_seconds",
            "Time to decide about a pod.",
            0.001,
            15,
            "profile",
            "result",
        )
        phase_seconds = self._histogram(
            "framework_extension_point_duration_seconds",
            "Time at an extension point.",
            0.0001,
            12,
            "extension_point",
            "profile",
            "status",
        )
        waited = self._histogram(
            "pod_scheduling_sli_duration_seconds",
            "Time from entering the queue to being bound.",
            0.01,
            20,
            "attempts",
        )
        # Looking up labels costs more than the observation.
        self._attempts, self._attempt_seconds = cache(attempts.labels), cache(attempt_seconds.labels)
        self._phase_seconds, self._waited = cache(phase_seconds.labels), cache(waited.labels)
        self._tries = self._histogram("pod_scheduling_attempts", "Attempts that a bound pod took.", 1, 5)
        self._victims = self._histogram("preemption_victims", "Victims of each preemption.", 1, 7)
        about = "Movable pods that were chosen for eviction, to make room."
        self._moved = prometheus.Counter("berth_moved_pods", about, registry=self.registry)
        for profile in view.profiles:
            for result in _STATUSES:
                self._attempts(profile, result)

    def follow_leadership(self, lease: str, is_held: Callable[[], bool]) -> None:
        about = "1 while this process holds the lease."
        status = prometheus.Gauge("leader_election_master_status", about, ["name"], registry=self.registry)
        status.labels(lease).set_function(is_held)

    def decided(self, decision: Decision, seconds: float) -> None:
        if decision.result == "skipped":
            return
        if decision.result != "scheduled":
            self._attempts(decision.profile, decision.result).inc()
        self._attempt_seconds(decision.profile, decision.result).observe(seconds)
        for phase, spent in decision.phases.items():
            self._phase_seconds(phase, decision.profile, _STATUSES[decision.result]).observe(spent)
        for action in decision.actions:
            if isinstance(action, Evict):
                (self._moved.inc if action.cause is Cause.MOVE else self._victims.observe)(
                    len(action.victims)
                )

    def not_bound(self, pod: Pod) -> None:
        self._attempts(pod.shape.scheduler_name, "error").inc()

    def bound(self, action: Bind, seconds: float) -> None:
        self._attempts(action.pod.shape.scheduler_name, "scheduled").inc()
        self._phase_seconds("Bind", action.pod.shape.scheduler_name, "Success").observe(seconds)
        self._tries.observe(action.attempts)
        self._waited(str(action.attempts) if action.attempts < 15 else "15+").observe(
            time.time() - action.queued_at
        )

    def collect(self) -> Iterator[Metric]:
        counters = self.view.counters
        sizes = GaugeMetricFamily("scheduler_pending_pods", "Pending pods, by queue.", labels=["queue"])
        for sub_queue, size in counters.pending.items():
            sizes.add_metric([sub_queue.value], size)
        incoming = CounterMetricFamily(
            "scheduler_queue_incoming_pods",
            "Pods that entered each queue, by cause.",
            labels=["event", "queue"],
        )
        for (sub_queue, cause), count in counters.incoming.items():
            incoming.add_metric([cause, sub_queue.value], count)
        yield from (sizes, incoming)
        yield CounterMetricFamily(
            "scheduler_preemption_attempts",
            "Times that preemption was considered.",
            counters.preemption_attempts,
        )
        yield CounterMetricFamily(
            "berth_sweep_rescued_pods",
            "Pods that could have been placed but that no hint woke.",
            counters.rescued,
        )
        yield CounterMetricFamily(
            "berth_reservations",
            "Times that room was reserved for a starving pod or gang.",
            counters.reservations,
        )
        yield GaugeMetricFamily(
            "berth_reserved_pods", "Pods for which room is reserved now.", counters.reserved_pods
        )
        yield CounterMetricFamily(
            "berth_backfilled_pods", "Pods that were let into reserved room.", counters.backfilled_pods
        )
        gpus = self.view.gpu_usage()
        yield GaugeMetricFamily("berth_gpus", "GPUs on nodes that are not cordoned.", gpus.total)
        yield GaugeMetricFamily("berth_idle_gpus", "Those of them that no pod has.", gpus.idle)
        yield GaugeMetricFamily(
            "berth_stranded_gpus", "Idle GPUs that no usual pod could use.", gpus.stranded
        )

    def _histogram(
        self, name: str, about: str, first: float, count: int, *labels: str
    ) -> prometheus.Histogram:
        buckets = [first * 2**step for step in range(count)]
        return prometheus.Histogram(
            f"scheduler_{name}", about, labels, buckets=buckets, registry=self.registry
        )
