"""Keeps room for one starving unit, so that a stream of small pods cannot take all that frees up."""

import math
from collections.abc import Iterable

from berth.engine.preemption.victim_search import PreemptionPlan
from berth.engine.queue.queued_unit import QueuedUnit, Starvation
from berth.state.assignments import Hold, Purpose
from berth.state.cluster import Cluster

_MAX_BACKOFF_DOUBLINGS = 4


class Reservations:
    def __init__(self, cluster: Cluster, after: float) -> None:
        self.holder: QueuedUnit | None = None
        self._cluster = cluster
        self._after = after or math.inf
        self._hold = Hold(Purpose.RESERVATION)
        self._held: list[str] = []
        self._next_turn = math.inf

    @property
    def due(self) -> float:
        return self._hold.until if self.holder else self._next_turn

    @property
    def is_intact(self) -> bool:
        return all(uid in self._cluster.holds for uid in self._held)

    def starves(self, entry: QueuedUnit, now: float) -> None:
        entry.starvation = entry.starvation or Starvation(now)
        self._next_turn = min(self._next_turn, self._eligible_at(entry))

    def next_turn(self, waiting: Iterable[QueuedUnit], now: float) -> QueuedUnit | None:
        """The unit for which room should now be reserved, if there is one."""
        times = {entry: self._eligible_at(entry) for entry in waiting if entry.starvation}
        first = min((entry for entry, time in times.items() if time <= now), key=_order, default=None)
        if first is None:
            self._next_turn = min(times.values(), default=math.inf)
        return first

    def begin(self, entry: QueuedUnit, plan: PreemptionPlan, now: float) -> None:
        self.holder, self._held = entry, [each.pod.uid for each in plan.assignments]
        self._hold = Hold(Purpose.RESERVATION, {pod.uid for pod in plan.victims}, now + self._after)
        for each in plan.assignments:
            self._cluster.hold(each.pod, each.host.name, self._hold, each.steps)

    def back_off(self, entry: QueuedUnit, now: float) -> None:
        if starvation := entry.starvation:
            starvation.not_before = now + self._after * 2 ** min(starvation.lapses, _MAX_BACKOFF_DOUBLINGS)
            starvation.lapses += 1

    def end(self, entry: QueuedUnit, now: float) -> None:
        if entry is self.holder:
            for uid in self._held:
                self._cluster.release(uid)
            self.holder, self._held, self._next_turn = None, [], now

    def stop(self, now: float) -> None:
        """For good."""
        if self.holder:
            self.end(self.holder, now)
        self._after = self._next_turn = math.inf

    def renew(self, now: float) -> None:
        """A reservation that has run out goes on only if some pod in its way has left."""
        if (holder := self.holder) is None or now < self._hold.until:
            return
        remaining = {uid for uid in self._hold.awaited if uid in self._cluster.placed}
        if len(remaining) < len(self._hold.awaited):
            self._hold.awaited, self._hold.until = remaining, now + self._after
        else:
            # What is in the way may be services, which never finish.
            self.back_off(holder, now)
            self.end(holder, now)

    def _eligible_at(self, entry: QueuedUnit) -> float:
        starvation = entry.starvation
        return max(starvation.since + self._after, starvation.not_before) if starvation else math.inf


def _order(entry: QueuedUnit) -> tuple[float, ...]:
    return -entry.pod.shape.priority, entry.starvation.since if entry.starvation else 0, entry.order
