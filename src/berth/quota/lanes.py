"""Waiting units in the order of their queues, for those who ask about it too seldom to keep a whole tree."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Generic, TypeVar

from berth.quota.accounts import Application
from berth.quota.queued import T
from berth.quota.shares import Course, Shares, goes_before, lane_of
from berth.state.heap import Heap, Key

V = TypeVar("V")


class Lanes(Generic[V]):
    """A heap for each lane."""

    def __init__(self) -> None:
        self._heaps: dict[Hashable, Heap[V]] = {}
        self._lane_of: dict[V, Hashable] = {}

    def __len__(self) -> int:
        return len(self._lane_of)

    def __iter__(self) -> Iterator[V]:
        return iter(self._lane_of)

    def push(self, lane: Hashable, key: Key, item: V) -> None:
        self.discard(item)
        self._lane_of[item] = lane
        self._heaps.setdefault(lane, Heap()).push(key, item)

    def discard(self, item: V) -> None:
        if item in self._lane_of:
            heap = self._heaps[lane := self._lane_of.pop(item)]
            heap.discard(item)
            if not heap:
                del self._heaps[lane]

    def heads(self) -> list[V]:
        return [first[1] for heap in self._heaps.values() if (first := heap.first())]

    def is_head(self, item: V) -> bool:
        first = self._heaps[self._lane_of[item]].first()
        return first is not None and first[1] is item


def earliest(courses: Iterable[tuple[V, Course]]) -> V | None:
    best: tuple[V, Course] | None = None
    for each in courses:
        best = each if best is None or goes_before(each[1], best[1]) else best
    return best[0] if best else None


def latest(courses: Iterable[tuple[V, Course]]) -> V | None:
    return earliest((item, [(member, backwards(key)) for member, key in course]) for item, course in courses)


def backwards(key: Key) -> Key:
    return tuple([-each for each in key])


class Turns(Generic[T]):
    """Whose turn it is. Once that is settled, it stands until that unit goes or a better one comes."""

    def __init__(self, shares: Shares) -> None:
        self._shares = shares
        self._lanes: Lanes[T] = Lanes()
        self._applications: dict[T, Application] = {}
        self._first: T | None = None

    def __len__(self) -> int:
        return len(self._applications)

    def __iter__(self) -> Iterator[T]:
        return iter(self._applications)

    def push(self, key: Key, entry: T, app: Application) -> None:
        """The key orders it within its lane."""
        self._lanes.push(lane_of(app), key, entry)
        self._applications[entry] = app
        if self._first and self._lanes.is_head(entry):
            same_lane = lane_of(app) is lane_of(self._applications[self._first])
            self._first = entry if same_lane else self._earliest([self._first, entry])

    def discard(self, entry: T) -> None:
        if self._applications.pop(entry, None):
            self._lanes.discard(entry)
            self._first = None if entry is self._first else self._first

    def first(self) -> T | None:
        if self._first is None and self._applications:
            self._first = self._earliest(self._lanes.heads())
        return self._first

    def _earliest(self, entries: list[T]) -> T | None:
        return earliest((each, self._shares.course(each, self._applications[each])) for each in entries)
