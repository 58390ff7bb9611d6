"""When a waiting pod is expected to start."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cached_property

from berth.engine.inspect import owner_of
from berth.engine.reasons import StoredReason
from berth.explain.results import ExpectedStart
from berth.model.lifetime import EXPECTED_RUNTIME
from berth.model.words import duration
from berth.simulate.forecast import MAX_DECISIONS, Forecast, forecast
from berth.simulate.loading import Loader
from berth.simulate.manifests import Manifests
from berth.simulate.simulation import Setup, Simulation


def restore_reservation(simulation: Simulation) -> None:
    """A reservation is only in the scheduler's memory, and shows only in what it has told pods."""
    for pod in simulation.view.pending_pods():
        stored = StoredReason.of(pod.unscheduled) if pod.unscheduled else None
        if stored and (owner := owner_of(pod) if stored.is_reserved else stored.reserved_for):
            simulation.reserve_for(owner)
            return


class Starts:
    def __init__(self, manifests: Manifests, setup: Setup) -> None:
        self._manifests = manifests
        self._setup = setup

    def by_pod(self) -> Mapping[str, float] | None:
        """None without backfill. A pod whose start cannot be known is left out."""
        return self._forecast.starts if self._setup.settings.policy.backfill else None

    def of(self, simulation: Simulation, key: str) -> ExpectedStart | None:
        """None without backfill. `simulation` shows the present."""
        if not self._setup.settings.policy.backfill:
            return None
        waiting = simulation.view.waiting(key)
        reserved = bool(waiting and waiting.reason and (said := waiting.reason.outlook) and said.is_reserved)
        if (start := self._forecast.starts.get(key)) is None:
            why = f"it still waits once all pods with activeDeadlineSeconds or {EXPECTED_RUNTIME} have ended"
            if self._forecast.cut_short:
                why = f"it is not among the next {MAX_DECISIONS:,} decisions"
            return ExpectedStart(f"Its start time cannot be known: {why}.", reserved=reserved)
        seconds = math.ceil(start - self._setup.now)
        return ExpectedStart(
            f"It is expected to start in {duration(seconds)}, if nothing goes ahead of it "
            "and each pod runs to its limit or estimate.",
            seconds,
            datetime.fromtimestamp(math.ceil(start), UTC) if self._manifests.is_live else None,
            reserved,
        )

    @cached_property
    def _forecast(self) -> Forecast:
        """In a simulation of its own, since time cannot be turned back."""
        simulation = Simulation(self._manifests, self._setup)
        Loader(self._manifests, simulation).load()
        restore_reservation(simulation)
        return forecast(simulation)
