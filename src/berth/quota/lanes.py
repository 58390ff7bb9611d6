"""Compares waiting units as the order of their queues would, with no tree to keep up to date."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Generic, TypeVar

from berth.quota.shares import Course, goes_before
from berth.state.heap import Heap, Key

V = TypeVar("V")

#: So many lanes are compared for one mark. Among more, the order of marks is only roughly that of scheduling.
MAX_COMPARED = 64


class Lanes(Generic[V]):
    """A heap for each lane."""

    def __init__(self) -> None:
        self._heaps: dict[Hashable, Heap[V]] = {}
        self._lane_of: dict[V, Hashable] = {}

    def __len__(self) -> int:
        return len(self._lane_of)

    def __reversed__(self) -> Iterator[V]:
        return reversed(self._lane_of)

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

    def heads(self) -> Iterator[V]:
        """The newest lanes first."""
        return (first[1] for heap in reversed(self._heaps.values()) if (first := heap.first()))


def earliest(courses: Iterable[tuple[V, Course]]) -> V | None:
    best: tuple[V, Course] | None = None
    for each in courses:
        best = each if best is None or goes_before(each[1], best[1]) else best
    return best[0] if best else None


def latest(courses: Iterable[tuple[V, Course]]) -> V | None:
    return earliest((item, [(member, backwards(key)) for member, key in course]) for item, course in courses)


def backwards(key: Key) -> Key:
    return tuple([-each for each in key])
