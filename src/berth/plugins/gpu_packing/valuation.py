"""How much of a node's idle GPU capacity the mix could use, and how much of that a pod would take away.

This is fragmentation gradient descent (Weng et al., USENIX ATC 2023), with two more terms for the GPUs that
a node's CPU and memory could not feed, and with each pod weighted by how scarce its GPUs are.
"""

from collections import Counter
from collections.abc import Iterable
from functools import reduce

import numpy as np

from berth.plugins.gpu_packing.choices import Choices, Totals
from berth.plugins.gpu_packing.fleet import Fleet
from berth.plugins.gpu_packing.mix import Kind, Reach
from berth.plugins.gpu_packing.sizes import HOST_RESOURCES, Size, Want
from berth.plugins.taint_toleration import HARD_EFFECTS, untolerated
from berth.state.columns import Cache, Floats, Ints, K, Mask
from berth.state.selection import ALL, Selection

#: The weights of what the next pod could choose from, of what pods like it could fill, and of what the
#: average pod's needs could feed.
_NEXT, _ALIKE, _AVERAGE = 0.4, 0.2, 0.4
#: Too small to outweigh a real loss: among equals, a pod takes the fullest node.
_FULLEST_NODE = 1e-4
#: What it costs to pass over an alternative that the pod prefers.
_PREFERRED_ALTERNATIVE = 8
_KEPT_SIZES = 192
#: Nodes are judged so many at a time, which keeps the arrays in the processor's cache.
_BATCH = 384
#: Among so few nodes, it does not pay to look for alike ones.
_FEW = 32
#: A need of 0 counts as tiny, and room of 0 as a crumb that holds it many times over.
_TINY, _CRUMB = 1e-12, 1e-2


class _ByState:
    """A figure for each row, with the state that the row was in when it was worked out."""

    def __init__(self, length: int) -> None:
        self.states: Ints = np.zeros(length, np.int64)
        self.figures: Floats = np.zeros(length)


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
        self._prior_needs = self._prior * fleet.shares_of_a_gpu() + _TINY
        self._values = _ByState(len(self._pools))
        self._losses: Cache[Size, _ByState] = Cache(_KEPT_SIZES)

    def losses(self, size: Size, rows: Ints) -> Floats:
        """In GPUs. Nodes in the same state are judged once, and not again until they change."""
        known, states = self._losses.find(size), self.fleet.states
        if known is None:
            self._losses.keep(size, known := _ByState(len(states)))
        stale = rows[(known.states != states)[rows]]
        if len(stale) > _FEW:
            alike = states[stale] * len(states) + self._pools[stale]
            _, first, same_as = np.unique(alike, return_index=True, return_inverse=True)
            batches = np.split(stale[first], range(_BATCH, len(first), _BATCH))
            known.figures[stale] = np.concatenate([self._loss(size, each) for each in batches])[same_as]
        elif len(stale):
            known.figures[stale] = self._loss(size, stale)
        known.states[stale] = states[stale]
        return known.figures[rows]

    def stranded(self, rows: Ints) -> Floats:
        """The idle capacity that no one size could fill; or, with none open to a node, that has no room."""
        totals, room = self.choices.totals(self.fleet.holdings(rows)), self.fleet.room[:, rows]
        usable, gpus = (each[self._ask_of_size] for each in self._offers(totals))
        is_open = (self._weights[:, self._pools[rows]] > 0) & (gpus > 0)
        filled = (np.minimum(usable, np.floor(self._copies(room)) * gpus) * is_open).max(axis=0, initial=0)
        stranded: Floats = totals.idle - np.where(is_open.any(axis=0), filled, totals.idle * room.all(axis=0))
        return stranded.clip(0)

    def _loss(self, size: Size, rows: Ints) -> Floats:
        """One pass values the rows as the pod would leave them, and those that have changed as they are."""
        fleet, now, count = self.fleet, self._values, len(rows)
        changed = rows[now.states[rows] != fleet.states[rows]]
        after, passed_over = self.choices.after(fleet.holdings(rows), size)
        totals = self.choices.totals(after.followed_by(fleet.holdings(changed)))
        room = fleet.room.take(both := np.concatenate([rows, changed]), axis=1)
        room[:, :count] -= np.array(size.amounts, np.float64)[:, None]
        values = self._value(both, totals, np.maximum(room, 0))
        now.figures[changed], now.states[changed] = values[count:], fleet.states[changed]
        loss: Floats = now.figures[rows] - values[:count]
        if size.requests:
            loss += _FULLEST_NODE * totals.idle[:count] + _PREFERRED_ALTERNATIVE * passed_over
        # Equal losses must tie, however the sums were rounded.
        return np.maximum(loss, 0).round(7)

    def _value(self, rows: Ints, totals: Totals, room: Floats) -> Floats:
        (usable, gpus), pools = self._offers(totals), self._pools[rows]
        copies, usable_by_size = self._copies(room), usable[self._ask_of_size]
        usable_by_size *= copies >= 1
        fillable = np.minimum(usable_by_size, copies * gpus[self._ask_of_size])
        weights = self._weights.take(pools, axis=1)
        by_size = _NEXT * _dot(weights, usable_by_size) + _ALIKE * _dot(weights, fillable)

        sums = self._sums.take(pools, axis=1)
        total = np.einsum("an,anr->rn", gpus > 0, sums)
        needs = total[1:] + self._prior_needs.take(rows, axis=1)
        fed = (room / needs).min(axis=0) * (_dot(sums[:, :, 0], gpus) + self._prior)
        average = _AVERAGE * (total[0] + self._prior) * np.minimum(totals.idle, fed)
        value: Floats = by_size + average + totals.tidiness
        return value

    def _offers(self, totals: Totals) -> tuple[Floats, Floats]:
        """For each ask: the capacity that it could use, if there are enough devices; and its GPUs."""
        want, numbers = self._want_of_ask, self._numbers
        return totals.usable[want] * (totals.devices[want] >= numbers), totals.fraction[want] * numbers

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
