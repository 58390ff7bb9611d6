"""A heap from which any item can be taken."""

import heapq
from collections.abc import Iterator
from itertools import count
from typing import Generic, TypeVar

T = TypeVar("T")
Key = tuple[float, ...]

_tickets = count()


class Heap(Generic[T]):
    """What is discarded, or pushed again, stays behind until it surfaces."""

    __slots__ = ("_items", "_tickets")

    def __init__(self) -> None:
        self._items: list[tuple[Key, int, T]] = []
        self._tickets: dict[T, int] = {}

    def __len__(self) -> int:
        return len(self._tickets)

    def __iter__(self) -> Iterator[T]:
        return iter(self._tickets)

    def push(self, key: Key, item: T) -> None:
        items, ticket = self._items, next(_tickets)
        if items and items[0][2] is item:
            # As when the first has had its turn.
            heapq.heapreplace(items, (key, ticket, item))
        else:
            if item in self._tickets:
                self.discard(item)
            heapq.heappush(self._items, (key, ticket, item))
        self._tickets[item] = ticket

    def discard(self, item: T) -> None:
        self._tickets.pop(item, None)
        if len(self._items) > 2 * len(self._tickets) + 64:
            self._items = [each for each in self._items if self._tickets.get(each[2]) == each[1]]
            heapq.heapify(self._items)

    def first(self) -> tuple[Key, T] | None:
        while self._items:
            key, ticket, item = self._items[0]
            if self._tickets.get(item) == ticket:
                return key, item
            heapq.heappop(self._items)
        return None
