"""The order in which pending pods are tried, and their backoff."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Protocol

from berth.engine.entry import QueuedUnit, SubQueue
from berth.state.heap import Heap


@dataclass(frozen=True)
class Timing:
    """All in seconds."""

    initial_backoff: float = 1
    max_backoff: float = 10
    #: How long a pod may wait on its hints alone before it is tried anyway.
    max_unschedulable: float = 300
    sweep_interval: float = 30
    #: How long a gang waits before room is reserved for it; 0 for ever.
    reserve_after: float = 300
    #: Whether gangs that describe their members give up after their timeouts.
    gangs_time_out: bool = True


class QuotaOrder(Protocol):
    """Orders the active entries that are in quota queues."""

    def takes(self, entry: QueuedUnit) -> bool: ...
    def push(self, entry: QueuedUnit) -> None: ...
    def discard(self, entry: QueuedUnit) -> None: ...
    def first(self) -> QueuedUnit | None: ...


class SchedulingQueue:
    def __init__(self, timing: Timing) -> None:
        self.sizes = dict.fromkeys(SubQueue, 0)
        #: Arrivals by place and cause.
        self.incoming: Counter[tuple[SubQueue, str]] = Counter()
        self._timing = timing
        self.quota_order: QuotaOrder | None = None
        self._active: Heap[QueuedUnit] = Heap()
        self._rejected: Heap[QueuedUnit] = Heap()
        self._errored: Heap[QueuedUnit] = Heap()

    def move(self, entry: QueuedUnit, place: SubQueue | None, cause: str = "") -> None:
        """Any place but backoff, which `retry` chooses."""
        if entry.place is SubQueue.ACTIVE:
            self._active.discard(entry)
            if self.quota_order:
                self.quota_order.discard(entry)
        elif entry.place is SubQueue.BACKOFF:
            self._rejected.discard(entry)
            self._errored.discard(entry)
        if entry.place and not entry.is_gang:
            self.sizes[entry.place] -= 1
        entry.place = place
        if place and not entry.is_gang:
            self.sizes[place] += 1
            self.incoming[place, cause] += 1
        if place is not SubQueue.ACTIVE:
            return
        if self.quota_order and self.quota_order.takes(entry) and not entry.ahead:
            self.quota_order.push(entry)
        else:
            self._active.push((-entry.pod.shape.priority, not entry.ahead, entry.since, entry.order), entry)

    def retry(self, entry: QueuedUnit, now: float, cause: str) -> None:
        # While one quota queue's pod backed off, another's would take the room out of turn.
        prompt = entry.ahead or (self.quota_order and self.quota_order.takes(entry))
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
        entry = first[1] if first else self.quota_order.first() if self.quota_order else None
        if entry is None and (first := self._rejected.first()):
            entry = first[1]
        if entry:
            self.move(entry, None)
        return entry

    def next_retry(self) -> float:
        """When the next backoff that cannot be cut short ends."""
        first = self._errored.first()
        return first[0][0] if first else math.inf
