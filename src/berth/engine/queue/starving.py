"""The units that have not fitted for a while, in the order in which room is reserved for them."""

import math

from berth.engine.queue.queued_unit import QueuedUnit, Starvation
from berth.state.heap import Heap

_MAX_BACKOFF_DOUBLINGS = 4


class StarvingUnits:
    def __init__(self, after: float, by_age: bool) -> None:
        """With `by_age` a unit's wait counts from its arrival, so that a restart does not begin it anew."""
        self.after = after or math.inf
        self._by_age = by_age
        self._early: Heap[QueuedUnit] = Heap()
        self._eligible: Heap[QueuedUnit] = Heap()

    @property
    def next_eligible(self) -> float:
        first = self._early.first()
        return first[0][0] if first else math.inf

    def add(self, entry: QueuedUnit, now: float) -> None:
        starvation = entry.starvation = entry.starvation or Starvation(entry.arrived if self._by_age else now)
        self._eligible.discard(entry)
        if self.after < math.inf:
            self._early.push((max(starvation.since + self.after, starvation.not_before),), entry)

    def discard(self, entry: QueuedUnit) -> None:
        if entry.starvation:
            self._early.discard(entry)
            self._eligible.discard(entry)

    def back_off(self, entry: QueuedUnit, now: float) -> None:
        if starvation := entry.starvation:
            starvation.not_before = now + self.after * 2 ** min(starvation.lapses, _MAX_BACKOFF_DOUBLINGS)
            starvation.lapses += 1
            self.add(entry, now)

    def first(self, now: float) -> QueuedUnit | None:
        while (ripe := self._early.first()) and ripe[0][0] <= now:
            self._early.discard(entry := ripe[1])
            since = entry.starvation.since if entry.starvation else now
            self._eligible.push((-entry.pod.shape.priority, since + entry.handicap, entry.order), entry)
        first = self._eligible.first()
        return first[1] if first else None

    def stop(self) -> None:
        """For good."""
        self.after, self._early, self._eligible = math.inf, Heap(), Heap()
