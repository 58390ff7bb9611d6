"""Finds the waiting units that freed room could be enough for, without asking each of them."""

import math
import operator
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Generic, TypeVar

import numpy as np

from berth.engine.placement.min_request import MinRequest
from berth.engine.placement.planner import admitted_by
from berth.framework.plugin import Filter
from berth.state.cluster import Cluster
from berth.state.columns import Floats, Mask, padded
from berth.state.nodes import NodeInfo
from berth.state.selection import Selection

T = TypeVar("T")
_ShelfKey = tuple[tuple[str, ...], float, tuple[Filter, ...]]


class _Shelf:
    """The requests that evict alike, name the same resources and may use the same nodes, as columns."""

    def __init__(self, names: tuple[str, ...], below: float, within: tuple[Filter, ...]) -> None:
        self.slots: dict[MinRequest, int] = {}
        self._names = names
        self._below = below
        self._within = within
        #: A bit for each row that those rules admit, and the version of the nodes that it is for.
        self._reach, self._reach_at = b"", -1
        self._requests: list[MinRequest] = []
        self._amounts: list[Floats] = [np.zeros(0) for _ in names]
        self._counts: Floats = np.zeros(0)
        #: No more than the least that any request asks of each resource.
        self._least = [math.inf] * len(names)

    def add(self, request: MinRequest) -> None:
        slot = self.slots[request] = len(self._requests)
        self._requests.append(request)
        if slot == len(self._counts):
            *self._amounts, self._counts = (padded(each, 2 * slot + 8) for each in self._columns)
        for index, (_, amount) in enumerate(request.amounts):
            self._amounts[index][slot] = amount
            self._least[index] = min(self._least[index], amount)
        self._counts[slot] = request.count

    def remove(self, request: MinRequest) -> None:
        slot, last = self.slots.pop(request), self._requests.pop()
        if slot < len(self._requests):
            self._requests[slot], self.slots[last] = last, slot
            for column in self._columns:
                column[slot] = column[len(self._requests)]

    def reaches(self, row: int, cluster: Cluster) -> bool:
        if self._reach_at != cluster.nodes.version:
            admitted = admitted_by(self._within, Selection(cluster), cluster.nodes.present)
            self._reach, self._reach_at = (
                np.packbits(admitted, bitorder="little").tobytes(),
                cluster.nodes.version,
            )
        return not self._within or bool(self._reach[row >> 3] >> (row & 7) & 1)

    def served_at(self, host: NodeInfo, cluster: Cluster) -> Iterator[MinRequest]:
        room = [host.free(name) for name in self._names]
        if host.priorities and min(host.priorities) < self._below:
            evictable = [pod.shape.requests for pod in host.pods.values() if pod.shape.priority < self._below]
            room = [host.free(name) + sum(each.amount(name) for each in evictable) for name in self._names]
        if any(map(operator.lt, room, self._least)):
            return
        *amounts, counts = (column[: len(self._requests)] for column in self._columns)
        fitting = _all(column <= float(free) for column, free in zip(amounts, room, strict=True))
        yield from (self._requests[slot] for slot in (fitting & (counts == 1)).nonzero()[0].tolist())
        slots = (fitting & (counts > 1)).nonzero()[0]
        while len(slots):
            # What the cluster has too little of for the smallest, it has too little of for any larger.
            smallest = slots[np.argmin(sum(column[slots] / column[slots].max() for column in amounts))]
            served = self._requests[smallest].most_served(cluster)
            if served >= counts[smallest]:
                yield self._requests[smallest]
            larger = _all(column[slots] >= column[smallest] for column in amounts)
            slots = slots[~(larger & (counts[slots] > served)) & (slots != smallest)]

    @property
    def _columns(self) -> list[Floats]:
        return [*self._amounts, self._counts]


def _all(masks: Iterable[Mask]) -> Mask:
    return reduce(operator.and_, masks)


class MinRequestIndex(Generic[T]):
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._owners: dict[MinRequest, dict[T, None]] = {}
        self._shelves: dict[_ShelfKey, _Shelf] = {}

    def add(self, owner: T, request: MinRequest) -> None:
        if request not in self._owners:
            self._owners[request] = {}
            if (key := _shelf_key(request)) not in self._shelves:
                self._shelves[key] = _Shelf(*key)
            self._shelves[key].add(request)
        self._owners[request][owner] = None

    def remove(self, owner: T, request: MinRequest) -> None:
        del self._owners[request][owner]
        if not self._owners[request]:
            del self._owners[request]
            shelf = self._shelves[_shelf_key(request)]
            shelf.remove(request)
            if not shelf.slots:
                del self._shelves[_shelf_key(request)]

    def served_at(self, row: int) -> Iterator[T]:
        """The owners of the requests that fit on a row, and often enough in the cluster."""
        cluster = self._cluster
        for shelf in self._shelves.values():
            try:
                served = (
                    list(shelf.served_at(cluster.nodes.hosts[row], cluster))
                    if shelf.reaches(row, cluster)
                    else []
                )
            except Exception:
                # Their attempts will meet the same fault, and report it.
                served = list(shelf.slots)
            for request in served:
                yield from self._owners[request]


def _shelf_key(request: MinRequest) -> _ShelfKey:
    return tuple([name for name, _ in request.amounts]), request.below, request.within
