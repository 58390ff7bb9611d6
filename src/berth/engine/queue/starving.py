"""The units that have not fitted for a while, in the order in which room is reserved for them."""

import math

from berth.engine.queue.queued_unit import QueuedUnit, Starvation
from berth.state.heap import Heap

_MAX_BACKOFF_DOUBLINGS = 4
#: A unit that has waited so many seconds, and seen so many others start, is next whatever its handicap.
_LONG_WAIT, _MANY_STARTS = 86400, 500


class StarvingUnits:
    def __init__(self, after: float, by_age: bool) -> None:
        """With `by_age` a unit's wait counts from its arrival, so that a restart does not begin it anew."""
        self.after = after or math.inf
        #: How many units have started.
        self.starts = 0
        self._by_age = by_age
        self._early: Heap[QueuedUnit] = Heap()
        #: The same units, by their turns and by their ages.
        self._eligible: Heap[QueuedUnit] = Heap()
        self._oldest: Heap[QueuedUnit] = Heap()

    @property
    def next_eligible(self) -> float:
        first = self._early.first()
        return first[0][0] if first else math.inf

    def add(self, entry: QueuedUnit, now: float) -> None:
        self.discard(entry)
        since = entry.arrived if self._by_age else now
        starvation = entry.starvation = entry.starvation or Starvation(since, self.starts)
        if self.after < math.inf:
            self._early.push((max(starvation.since + self.after, starvation.not_before),), entry)

    def discard(self, entry: QueuedUnit) -> None:
        if entry.starvation:
            for heap in (self._early, self._eligible, self._oldest):
                heap.discard(entry)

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
            self._oldest.push((-entry.pod.shape.priority, since, entry.order), entry)
        if not ((first := self._eligible.first()) and (oldest := self._oldest.first())):
            return None
        return oldest[1] if self._is_overtaken(oldest[1], now) else first[1]

    def stop(self) -> None:
        """For good."""
        self.after, self._early, self._eligible, self._oldest = math.inf, Heap(), Heap(), Heap()

    def _is_overtaken(self, entry: QueuedUnit, now: float) -> bool:
        waited = entry.starvation
        return bool(waited and now - waited.since > _LONG_WAIT and self.starts - waited.starts > _MANY_STARTS)
