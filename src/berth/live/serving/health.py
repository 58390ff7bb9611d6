"""Health checks, and `/metrics/slis`, which counts their results."""

from collections.abc import Callable

import prometheus_client as prometheus

#: Each check's name, and whether it passes.
Checks = dict[str, bool]


class Health:
    def __init__(self, readiness: Callable[[], Checks]) -> None:
        self.registry = prometheus.CollectorRegistry()
        self._readiness = readiness
        self._latest = prometheus.Gauge(
            "kubernetes_healthcheck", "A check's latest result.", ["name", "type"], registry=self.registry
        )
        self._results = prometheus.Counter(
            "kubernetes_healthchecks",
            "A check's results.",
            ["name", "status", "type"],
            registry=self.registry,
        )

    def check(self, probe: str, verbose: bool) -> tuple[bool, str]:
        # Answering at all shows that the event loop, and so the scheduler, is alive.
        checks = {"ping": True} | (self._readiness() if probe == "readyz" else {})
        for name, passed in checks.items():
            self._latest.labels(name, probe).set(passed)
            self._results.labels(name, "success" if passed else "error", probe).inc()
        healthy = all(checks.values())
        if healthy and not verbose:
            return True, "ok"
        lines = [f"[+]{name} ok\n" if passed else f"[-]{name} failed\n" for name, passed in checks.items()]
        return healthy, f"{''.join(lines)}{probe} check {'passed' if healthy else 'failed'}\n"
