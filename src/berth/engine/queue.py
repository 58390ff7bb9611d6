"""The order in which pending pods are tried, and their backoff."""

import heapq
import math
from collections import Counter
from dataclasses import dataclass
from itertools import count

from berth.engine.entry import Entry, Place

_Key = tuple[float, ...]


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


class _Heap:
    """A heap from which any entry can be taken. Its item stays behind until it surfaces."""

    def __init__(self) -> None:
        self._items: list[tuple[_Key, int, Entry]] = []
        self._tickets: dict[Entry, int] = {}
        self._next_ticket = count()

    def push(self, key: _Key, entry: Entry) -> None:
        ticket = self._tickets[entry] = next(self._next_ticket)
        heapq.heappush(self._items, (key, ticket, entry))

    def discard(self, entry: Entry) -> None:
        self._tickets.pop(entry, None)
        if len(self._items) > 2 * len(self._tickets) + 64:
            self._items = [item for item in self._items if self._tickets.get(item[2]) == item[1]]
            heapq.heapify(self._items)

    def first(self) -> tuple[_Key, Entry] | None:
        while self._items:
            key, ticket, entry = self._items[0]
            if self._tickets.get(entry) == ticket:
                return key, entry
            heapq.heappop(self._items)
        return None


class SchedulingQueue:
    def __init__(self, timing: Timing) -> None:
        self.sizes = dict.fromkeys(Place, 0)
        #: Arrivals by place and cause.
        self.incoming: Counter[tuple[Place, str]] = Counter()
        self._timing = timing
        self._active = _Heap()
        self._rejected = _Heap()
        self._errored = _Heap()

    def move(self, entry: Entry, place: Place | None, cause: str = "") -> None:
        """Any place but backoff, which `retry` chooses."""
        if entry.place is Place.ACTIVE:
            self._active.discard(entry)
        elif entry.place is Place.BACKOFF:
            self._rejected.discard(entry)
            self._errored.discard(entry)
        if entry.place and not entry.is_gang:
            self.sizes[entry.place] -= 1
        entry.place = place
        if place and not entry.is_gang:
            self.sizes[place] += 1
            self.incoming[place, cause] += 1
        if place is Place.ACTIVE:
            self._active.push((-entry.pod.shape.priority, not entry.ahead, entry.since, entry.order), entry)

    def retry(self, entry: Entry, now: float, cause: str) -> None:
        failures = entry.errors or (0 if entry.ahead else entry.rejections)
        wait = min(self._timing.initial_backoff * 2 ** min(failures - 1, 32), self._timing.max_backoff)
        ends = entry.since + wait if failures else now
        if not entry.errors and ends > now:
            # Whole seconds, so that priority orders the pods whose backoff ends together.
            ends = math.floor(ends)
        if ends <= now:
            self.move(entry, Place.ACTIVE, cause)
        else:
            self.move(entry, Place.BACKOFF, cause)
            heap = self._errored if entry.errors else self._rejected
            heap.push((ends, -entry.pod.shape.priority, entry.since, entry.order), entry)

    def pop(self, now: float) -> Entry | None:
        """With nothing else to do, backoff is cut short, unless it follows an error."""
        for heap in (self._rejected, self._errored):
            while (first := heap.first()) and first[0][0] <= now:
                self.move(first[1], Place.ACTIVE, "BackoffComplete")
        first = self._active.first() or self._rejected.first()
        if first is None:
            return None
        self.move(first[1], None)
        return first[1]

    def next_retry(self) -> float:
        """When the next backoff that cannot be cut short ends."""
        first = self._errored.first()
        return first[0][0] if first else math.inf
