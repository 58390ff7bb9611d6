"""The order in which pending pods are tried, and their backoff."""

import math
from collections import Counter

from berth.engine.queue.queued_unit import QueuedUnit, SubQueue
from berth.engine.timing import Timing
from berth.quota.order import FairOrder
from berth.state.heap import Heap


class SchedulingQueue:
    def __init__(self, timing: Timing, quota_order: FairOrder[QueuedUnit], by_age: bool) -> None:
        """With `by_age` a failed attempt costs a unit neither its place nor a backoff."""
        self.sizes = dict.fromkeys(SubQueue, 0)
        #: Arrivals by sub-queue and cause.
        self.incoming: Counter[tuple[SubQueue, str]] = Counter()
        self._timing = timing
        self._by_age = by_age
        #: Orders the active entries that are in quota queues.
        self.quota_order = quota_order
        self._active: Heap[QueuedUnit] = Heap()
        self._rejected: Heap[QueuedUnit] = Heap()
        self._errored: Heap[QueuedUnit] = Heap()

    def move(self, entry: QueuedUnit, sub_queue: SubQueue | None, cause: str = "") -> None:
        """Any sub-queue but backoff, which `retry` chooses."""
        if entry.sub_queue is SubQueue.ACTIVE:
            self._active.discard(entry)
            self.quota_order.discard(entry)
        elif entry.sub_queue is SubQueue.BACKOFF:
            self._rejected.discard(entry)
            self._errored.discard(entry)
        if entry.sub_queue and not entry.is_gang:
            self.sizes[entry.sub_queue] -= 1
        entry.sub_queue = sub_queue
        if sub_queue and not entry.is_gang:
            self.sizes[sub_queue] += 1
            self.incoming[sub_queue, cause] += 1
        if sub_queue is not SubQueue.ACTIVE:
            return
        ahead = entry.ahead or entry.holds_turn
        if self.quota_order.takes(entry) and not ahead:
            self.quota_order.push(entry)
        else:
            turn = entry.arrived + entry.handicap if self._by_age else entry.since
            self._active.push((-entry.pod.shape.priority, not ahead, turn, entry.order), entry)

    def retry(self, entry: QueuedUnit, now: float, cause: str) -> None:
        # While one quota queue's pod backed off, another's would take the room out of turn.
        prompt = self._by_age or entry.ahead or self.quota_order.takes(entry)
        failures = entry.errors or (0 if prompt else entry.rejections)
        wait = min(self._timing.initial_backoff * 2 ** min(failures - 1, 32), self._timing.max_backoff)
        ends = entry.since + wait if failures else now
        if not entry.errors and ends > now:
            # Whole seconds, so that priority orders the pods whose backoff ends together.
            ends = math.floor(ends)
        if ends <= now:
            self.move(entry, SubQueue.ACTIVE, cause)
        else:
            self.move(entry, SubQueue.BACKOFF, cause)
            heap = self._errored if entry.errors else self._rejected
            heap.push((ends, -entry.pod.shape.priority, entry.since, entry.order), entry)

    def pop(self, now: float) -> QueuedUnit | None:
        """With nothing else to do, backoff is cut short, unless it follows an error."""
        for heap in (self._rejected, self._errored):
            while (first := heap.first()) and first[0][0] <= now:
                self.move(first[1], SubQueue.ACTIVE, "BackoffComplete")
        first = self._active.first()
        entry = first[1] if first else self.quota_order.first()
        if entry is None and (first := self._rejected.first()):
            entry = first[1]
        if entry:
            self.move(entry, None)
        return entry

    def next_retry(self) -> float:
        """When the next backoff that cannot be cut short ends."""
        first = self._errored.first()
        return first[0][0] if first else math.inf
