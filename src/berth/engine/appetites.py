"""Finds the waiting groups that freed room could be enough for, without asking each of them."""

import math
import operator
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Generic, TypeVar

import numpy as np

from berth.engine.planner import admitted_by
from berth.framework.plugin import Filter
from berth.model.base import Value
from berth.model.resources import Amounts
from berth.state.cluster import Cluster
from berth.state.columns import Floats, Mask, padded
from berth.state.nodes import NodeInfo
from berth.state.selection import Selection

T = TypeVar("T")
_ShelfKey = tuple[tuple[str, ...], float, tuple[Filter, ...]]

# Doubles round large amounts. Erring towards more room costs a needless question at worst.
_ROUNDING = 1 + 1e-9


class MinRequest(Value):
    """Room that a pod or gang cannot do without, whatever else it needs."""

    amounts: Amounts
    #: How many times over, in the whole cluster.
    count: int = 1
    #: Pods of a priority below this could be evicted, and so take no room.
    below: float = -math.inf
    #: Rules that read nodes alone. Room is of no use where they refuse.
    within: tuple[Filter, ...] = ()

    def exceeds(self, cluster: Cluster) -> bool:
        return bool(self.amounts) and self.count > 0 and self.most_served(cluster) < self.count

    def most_served(self, cluster: Cluster) -> float:
        """No more than this many such pods fit in the cluster."""
        table = cluster.nodes
        large_enough = [table.resource(name).capacity >= float(amount) for name, amount in self.amounts]
        rows = admitted_by(self.within, Selection(cluster), _all(large_enough)).nonzero()[0]
        evicting, served = table.lowest_priority[rows] < self.below, np.full(len(rows), np.inf)
        for name, amount in self.amounts:
            columns = table.resource(name)
            room = np.where(evicting, columns.allocatable[rows], columns.free[rows])
            np.minimum(served, room * (_ROUNDING / amount), out=served)
        return float(np.floor(np.maximum(served, 0)).sum())


class _Shelf:
    """The appetites that evict alike, name the same resources and may use the same nodes, as columns."""

    def __init__(self, names: tuple[str, ...], below: float, within: tuple[Filter, ...]) -> None:
        self.slots: dict[MinRequest, int] = {}
        self._names = names
        self._below = below
        self._within = within
        #: A bit for each row that those rules admit, and the version of the nodes that it is for.
        self._reach, self._reach_at = b"", -1
        self._appetites: list[MinRequest] = []
        self._amounts: list[Floats] = [np.zeros(0) for _ in names]
        self._counts: Floats = np.zeros(0)
        #: No more than the least that any appetite asks of each resource.
        self._least = [math.inf] * len(names)

    def add(self, appetite: MinRequest) -> None:
        slot = self.slots[appetite] = len(self._appetites)
        self._appetites.append(appetite)
        if slot == len(self._counts):
            *self._amounts, self._counts = (padded(each, 2 * slot + 8) for each in self._columns)
        for index, (_, amount) in enumerate(appetite.amounts):
            self._amounts[index][slot] = amount
            self._least[index] = min(self._least[index], amount)
        self._counts[slot] = appetite.count

    def remove(self, appetite: MinRequest) -> None:
        slot, last = self.slots.pop(appetite), self._appetites.pop()
        if slot < len(self._appetites):
            self._appetites[slot], self.slots[last] = last, slot
            for column in self._columns:
                column[slot] = column[len(self._appetites)]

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
        *amounts, counts = (column[: len(self._appetites)] for column in self._columns)
        fitting = _all(column <= float(free) for column, free in zip(amounts, room, strict=True))
        yield from (self._appetites[slot] for slot in (fitting & (counts == 1)).nonzero()[0].tolist())
        slots = (fitting & (counts > 1)).nonzero()[0]
        while len(slots):
            # What the cluster has too little of for the smallest, it has too little of for any larger.
            smallest = slots[np.argmin(sum(column[slots] / column[slots].max() for column in amounts))]
            served = self._appetites[smallest].most_served(cluster)
            if served >= counts[smallest]:
                yield self._appetites[smallest]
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

    def add(self, owner: T, appetite: MinRequest) -> None:
        if appetite not in self._owners:
            self._owners[appetite] = {}
            if (key := _shelf_key(appetite)) not in self._shelves:
                self._shelves[key] = _Shelf(*key)
            self._shelves[key].add(appetite)
        self._owners[appetite][owner] = None

    def remove(self, owner: T, appetite: MinRequest) -> None:
        del self._owners[appetite][owner]
        if not self._owners[appetite]:
            del self._owners[appetite]
            shelf = self._shelves[_shelf_key(appetite)]
            shelf.remove(appetite)
            if not shelf.slots:
                del self._shelves[_shelf_key(appetite)]

    def served_at(self, row: int) -> Iterator[T]:
        """The owners of the appetites that fit on a row, and often enough in the cluster."""
        cluster = self._cluster
        for shelf in [each for each in self._shelves.values() if each.reaches(row, cluster)]:
            for appetite in shelf.served_at(cluster.nodes.hosts[row], cluster):
                yield from self._owners[appetite]


def _shelf_key(appetite: MinRequest) -> _ShelfKey:
    return tuple([name for name, _ in appetite.amounts]), appetite.below, appetite.within
