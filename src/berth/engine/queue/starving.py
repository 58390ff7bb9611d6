"""The units that have not fitted for a while, in the order in which room is reserved for them."""

import math

from berth.engine.queue.queued_unit import QueuedUnit, Starvation
from berth.quota.accounts import Application
from berth.quota.order import FairOrder
from berth.quota.shares import Shares
from berth.state.heap import Heap, Key

_MAX_BACKOFF_DOUBLINGS = 4
#: A unit that has waited so many seconds, and seen so many others start, is next whatever its handicap.
_LONG_WAIT, _MANY_STARTS = 86400, 500


def _turn(entry: QueuedUnit) -> Key:
    since = entry.starvation.since if entry.starvation else math.inf
    return -entry.pod.shape.priority, since + entry.handicap, entry.order


class StarvingUnits:
    def __init__(self, after: float, by_age: bool, shares: Shares) -> None:
        """With `by_age` a unit's wait counts from its arrival, so that a restart does not begin it anew."""
        self.after = after or math.inf
        #: How many units have started.
        self.starts = 0
        self._by_age = by_age
        self._early: Heap[QueuedUnit] = Heap()
        #: By their own turns or by their queues', and again by age unless their queues share by weight.
        self._eligible: Heap[QueuedUnit] = Heap()
        self.queued: FairOrder[QueuedUnit] = FairOrder(shares)
        self._oldest: Heap[QueuedUnit] = Heap()

    @property
    def next_eligible(self) -> float:
        first = self._early.first()
        return first[0][0] if first else math.inf

    def ripe_at(self, entry: QueuedUnit, now: float) -> float:
        """When room or quota may be reserved for a unit that does not fit now."""
        since = entry.arrived if self._by_age else now
        starvation = entry.starvation = entry.starvation or Starvation(since, self.starts)
        return max(starvation.since + self.after, starvation.not_before)

    def add(self, entry: QueuedUnit, now: float) -> None:
        self.discard(entry)
        if (ripe := self.ripe_at(entry, now)) < math.inf:
            self._early.push((ripe,), entry)

    def discard(self, entry: QueuedUnit) -> None:
        if entry.starvation:
            for units in (self._early, self._eligible, self.queued, self._oldest):
                units.discard(entry)

    def lapse(self, entry: QueuedUnit, now: float) -> None:
        if starvation := entry.starvation:
            starvation.not_before = now + self.after * 2 ** min(starvation.lapses, _MAX_BACKOFF_DOUBLINGS)
            starvation.lapses += 1

    def back_off(self, entry: QueuedUnit, now: float) -> None:
        if entry.starvation and not (entry.request and entry.request.is_held):
            self.lapse(entry, now)
            self.add(entry, now)

    def first(self, now: float) -> QueuedUnit | None:
        while (ripe := self._early.first()) and ripe[0][0] <= now:
            self._early.discard(ripe[1])
            self._admit(ripe[1], now)
        if (oldest := self._oldest.first()) and self._is_overtaken(oldest[1], now):
            return oldest[1]
        first, queued = self._eligible.first(), self.queued.first()
        return first[1] if first and (queued is None or first[0] < _turn(queued)) else queued

    def stop(self) -> None:
        """For good."""
        self.after = math.inf
        for entry in [*self._early, *self._eligible, *self.queued]:
            self.discard(entry)

    def _admit(self, entry: QueuedUnit, now: float) -> None:
        """With backfill nearly every start goes through a reservation, so those keep the queues' order."""
        app = entry.request.app if entry.request and self.queued.takes(entry) else None
        if app and (self._by_age or _is_weighted(app)):
            self.queued.push(entry)
        else:
            self._eligible.push(_turn(entry), entry)
        if not (app and _is_weighted(app)):
            since = entry.starvation.since if entry.starvation else now
            self._oldest.push((-entry.pod.shape.priority, since, entry.order), entry)

    def _is_overtaken(self, entry: QueuedUnit, now: float) -> bool:
        waited = entry.starvation
        return bool(waited and now - waited.since > _LONG_WAIT and self.starts - waited.starts > _MANY_STARTS)


def _is_weighted(app: Application) -> bool:
    return any(queue.is_weighted for queue in app.queue.lineage)
