"""How much of a node's idle GPU capacity the mix could use, and how much of that a pod would take away.

This is fragmentation gradient descent (Weng et al., USENIX ATC 2023), with two more terms for the GPUs that
a node's CPU and memory could not feed, and with each pod weighted by how scarce its GPUs are.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial, reduce

import numpy as np

from berth.plugins.gpu_packing.choices import Choices
from berth.plugins.gpu_packing.fleet import Fleet, Holdings
from berth.plugins.gpu_packing.mix import Kind, Reach
from berth.plugins.gpu_packing.sizes import HOST_RESOURCES, Size, Want
from berth.plugins.taint_toleration import HARD_EFFECTS, untolerated
from berth.state.columns import Cache, Floats, Ints, K, Mask
from berth.state.selection import ALL, Selection

#: The weights of what the next pod could choose from, of what pods like it could fill, and of what the
#: average pod's needs could feed.
_NEXT, _ALIKE, _AVERAGE = np.array([1, 0.25, 2]) / 3.25
#: Too small to outweigh a real loss: among equals, a pod takes the fullest node.
_FULLEST_NODE = 1e-4
_KEPT_SIZES = 192
#: Nodes are judged so many at a time, which keeps the arrays in the processor's cache.
_BATCH = 384
#: A need of 0 counts as tiny, and room of 0 as a crumb that holds it many times over.
_TINY, _CRUMB = 1e-12, 1e-2


class _ByState:
    """A figure for each row. Nodes in the same state get it once, and not again until they change."""

    def __init__(self, length: int) -> None:
        self._states: Ints = np.zeros(length, np.int64)
        self._figures: Floats = np.zeros(length)

    def of(self, rows: Ints, states: Ints, pools: Ints, work_out: Callable[[Ints], Floats]) -> Floats:
        stale = rows[self._states[rows] != states[rows]]
        if len(stale):
            _, first, same_as = np.unique(
                states[stale] * len(pools) + pools[stale], return_index=True, return_inverse=True
            )
            figures = [
                work_out(stale[first[start : start + _BATCH]]) for start in range(0, len(first), _BATCH)
            ]
            self._figures[stale], self._states[stale] = np.concatenate(figures)[same_as], states[stale]
        return self._figures[rows]


class Valuation:
    """Valid for one summary of the mix, and one edition of the fleet.

    Its arrays have a row for each size or ask in the mix, and a column for each node.
    """

    def __init__(self, fleet: Fleet, mix: Counter[Kind]) -> None:
        self.fleet, self.mix, self.edition = fleet, mix, fleet.edition
        wants: Counter[Want] = Counter()
        for kind, pods in mix.items():
            wants[kind.ask.want] += pods
        shares = {want: pods / mix.total() for want, pods in wants.items()}
        self.choices = Choices(fleet.survey.catalogue, shares)
        asks, sizes = _numbered(kind.ask for kind in mix), _numbered((kind.ask, kind.amounts) for kind in mix)
        self._want_of_ask = np.array([list(wants).index(ask.want) for ask in asks], np.int64)
        self._numbers = np.array([ask.fewest for ask in asks], np.float64)[:, None]
        self._ask_of_size = np.array([asks[ask] for ask, _ in sizes], np.int64)
        needs = np.array([amounts for _, amounts in sizes], np.float64).reshape(-1, len(HOST_RESOURCES))
        self._per_unit = 1 / needs.T.clip(_TINY)[:, :, None]
        #: Nodes in one pool are open to the same pods. Each size has a weight in each pool.
        self._pools, self._weights = self._weigh([sizes[kind.ask, kind.amounts] for kind in mix], len(sizes))
        #: For each ask and pool: the sum of its sizes' weights, and then of their weighted needs.
        self._sums = np.zeros((len(asks), self._weights.shape[1], 1 + len(HOST_RESOURCES)))
        terms = np.column_stack([np.ones(len(needs)), needs])
        np.add.at(self._sums, self._ask_of_size, self._weights[:, :, None] * terms[:, None])
        #: Beside the pods seen stands one that takes a GPU and that GPU's share of its node.
        self._prior = 1 / (1 + mix.total())
        self._values = _ByState(len(self._pools))
        self._losses: Cache[Size, _ByState] = Cache(_KEPT_SIZES)

    def losses(self, size: Size, rows: Ints) -> Floats:
        """In GPUs."""
        known = self._losses.find(size)
        if known is None:
            self._losses.keep(size, known := _ByState(len(self._pools)))
        return known.of(rows, self.fleet.states, self._pools, partial(self._loss, size))

    def stranded(self, rows: Ints) -> Floats:
        """The idle capacity that no one size could fill; or, with none open to a node, that has no room."""
        holdings, room, ask = self.fleet.holdings(rows), self.fleet.room(rows), self._ask_of_size
        (usable, gpus), idle = self._offers(holdings), self.choices.idle(holdings)
        is_open = (self._weights[:, self._pools[rows]] > 0) & (gpus[ask] > 0)
        filled = (np.minimum(usable[ask], np.floor(self._copies(room)) * gpus[ask]) * is_open).max(
            0, initial=0
        )
        stranded: Floats = idle - np.where(is_open.any(axis=0), filled, idle * (room > 0).all(axis=0))
        return stranded.clip(0)

    def _loss(self, size: Size, rows: Ints) -> Floats:
        fleet, choices = self.fleet, self.choices
        before = fleet.holdings(rows)
        after, room = (
            choices.after(before, size),
            fleet.room(rows) - np.array(size.amounts, np.float64)[:, None],
        )
        loss = self._values.of(rows, fleet.states, self._pools, self._value_now)
        loss -= self._value(rows, after, np.maximum(room, 0))
        if size.requests:
            loss += choices.tidiness(before) - choices.tidiness(after) + _FULLEST_NODE * choices.idle(before)
        # Equal losses must tie, however the sums were rounded.
        return loss.round(7)

    def _value_now(self, rows: Ints) -> Floats:
        return self._value(rows, self.fleet.holdings(rows), self.fleet.room(rows))

    def _value(self, rows: Ints, holdings: Holdings, room: Floats) -> Floats:
        (usable, gpus), pools = self._offers(holdings), self._pools[rows]
        copies, usable_by_size = self._copies(room), usable[self._ask_of_size]
        usable_by_size *= copies >= 1
        fillable = np.minimum(usable_by_size, copies * gpus[self._ask_of_size])
        weights = self._weights.take(pools, axis=1)
        by_size = _NEXT * _dot(weights, usable_by_size) + _ALIKE * _dot(weights, fillable)

        sums = self._sums.take(pools, axis=1)
        total = np.einsum("an,anr->rn", gpus > 0, sums)
        needs = total[1:] + self._prior * self.fleet.shares_of_a_gpu(rows)
        fed = (room / np.maximum(needs, _TINY)).min(axis=0) * (_dot(sums[:, :, 0], gpus) + self._prior)
        average = _AVERAGE * (total[0] + self._prior) * np.minimum(self.choices.idle(holdings), fed)
        value: Floats = by_size + average
        return value

    def _offers(self, holdings: Holdings) -> tuple[Floats, Floats]:
        """For each ask: the idle capacity that could serve it, if enough devices do; and its GPUs."""
        usable, devices, fraction = (each.T[self._want_of_ask] for each in self.choices.offers(holdings))
        return usable * (devices >= self._numbers), fraction * self._numbers

    def _copies(self, room: Floats) -> Floats:
        """How many pods of each size the room would hold."""
        return reduce(np.minimum, map(np.multiply, self._per_unit, room + _CRUMB))

    def _weigh(self, size_of_kind: list[int], sizes: int) -> tuple[Ints, Floats]:
        """A pod weighs its share of the mix, divided by the share of all GPUs that it could use."""
        fleet, everywhere = self.fleet, Selection(self.fleet.cluster)
        bits = {reach: 1 << number for reach, number in _numbered(kind.reach for kind in self.mix).items()}
        open_to = np.zeros(len(everywhere), np.int64)
        for reach, bit in bits.items():
            open_to[_reached(everywhere, reach)] |= bit
        pools, pool_of = np.unique(open_to, return_inverse=True)
        holdings = fleet.holdings(ALL)
        supplies = np.zeros((len(pools), len(self.choices.wants)))
        np.add.at(supplies, pool_of, self.choices.suitable(holdings))
        weights, everything = np.zeros((sizes, len(pools))), holdings.times.sum() / max(self.mix.total(), 1)
        for (kind, pods), size in zip(self.mix.items(), size_of_kind, strict=True):
            is_open = (pools & bits[kind.reach]) > 0
            if supply := supplies[is_open, self._want_of_ask[self._ask_of_size[size]]].sum():
                weights[size, is_open] += pods * everything / supply
        return pool_of, weights


def _numbered(keys: Iterable[K]) -> dict[K, int]:
    return {key: number for number, key in enumerate(dict.fromkeys(keys))}


def _dot(one: Floats, other: Floats) -> Floats:
    """For each column."""
    products: Floats = np.einsum("kn,kn->n", one, other)
    return products


def _reached(nodes: Selection, reach: Reach) -> Mask:
    reached: Mask = nodes.chosen(reach.node_choice) & (
        untolerated(nodes, reach.tolerations, HARD_EFFECTS) == 0
    )
    return reached
