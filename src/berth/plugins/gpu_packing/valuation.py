"""How much of a node's idle GPU capacity the mix could use, and how much of that a pod would take away.

This is fragmentation gradient descent (Weng et al., USENIX ATC 2023), with two more terms for the GPUs that
a node's CPU and memory could not feed, and with each pod weighted by how scarce its GPUs are.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from berth.plugins.gpu_packing.choices import Choices
from berth.plugins.gpu_packing.fleet import Fleet, Holdings
from berth.plugins.gpu_packing.mix import Kind, Reach
from berth.plugins.gpu_packing.sizes import ALL_DEVICES, Size, Want
from berth.plugins.taint_toleration import HARD_EFFECTS, untolerated
from berth.state.columns import Cache, Floats, Ints, Mask
from berth.state.selection import ALL, Selection

#: The weights of what the next pod could choose from, of what pods like it could fill, and of what the
#: average pod's needs could feed.
_NEXT, _ALIKE, _AVERAGE = np.array([1, 0.25, 2]) / 3.25
#: Too small to outweigh a real loss: among equals, a pod takes the fullest node.
_FULLEST_NODE = 1e-4
_KEPT_SIZES = 192
#: A need of 0 counts as tiny, and room of 0 as a crumb that holds it many times over.
_TINY, _CRUMB = 1e-12, 1e-3


class _Use(NamedTuple):
    """For each node, and each size in the mix."""

    #: The idle capacity of the GPUs that could serve it, or 0 if it does not fit the node.
    usable: Floats
    #: How many such pods the node's other resources would hold, and how many GPUs each takes.
    copies: Floats
    gpus: Floats
    weights: Floats


class Valuation:
    """Valid for one summary of the mix, and one edition of the fleet."""

    def __init__(self, fleet: Fleet, mix: Counter[Kind]) -> None:
        self.fleet, self.mix, self.edition = fleet, mix, fleet.edition
        sizes = {size: i for i, size in enumerate(dict.fromkeys((kind.ask, kind.amounts) for kind in mix))}
        wants: Counter[Want] = Counter()
        for kind, pods in mix.items():
            wants[kind.ask.want] += pods
        self.choices = Choices(
            fleet.survey.catalogue, {want: pods / mix.total() for want, pods in wants.items()}
        )
        self._wants = np.array([list(wants).index(ask.want) for ask, _ in sizes], np.int64)
        self._numbers = np.array(
            [1 if ask.number == ALL_DEVICES else ask.number for ask, _ in sizes], np.float64
        )
        self._needs = np.array([amounts for _, amounts in sizes], np.float64).reshape(-1, 3).clip(_TINY)
        #: Nodes in one pool are open to the same pods. Each pool has a weight for each size.
        self._pools, self._weights = self._weigh([sizes[kind.ask, kind.amounts] for kind in mix], len(sizes))
        #: Beside the pods seen stands one that takes a GPU and that GPU's share of its node.
        self._prior = 1 / (1 + mix.total())
        #: For each size, the state that each row was last judged in, and the loss then.
        self._losses: Cache[Size, tuple[Ints, Floats]] = Cache(_KEPT_SIZES)

    def losses(self, size: Size, rows: Ints) -> Floats:
        """In GPUs. Nodes in the same state are judged once, and not again until they change."""
        known = self._losses.find(size)
        if known is None:
            self._losses.keep(
                size, known := (np.zeros(len(self._pools), np.int64), np.zeros(len(self._pools)))
            )
        judged_in, losses = known
        states = self.fleet.states
        stale = rows[judged_in[rows] != states[rows]]
        if len(stale):
            alike = states[stale] * len(self._weights) + self._pools[stale]
            _, first, same_as = np.unique(alike, return_index=True, return_inverse=True)
            losses[stale], judged_in[stale] = self._loss(size, stale[first])[same_as], states[stale]
        return losses[rows]

    def stranded(self, rows: Ints) -> Floats:
        """The idle capacity that no one size could fill; or, with none open to a node, that has no room."""
        holdings, room = self.fleet.holdings(rows), self.fleet.room(rows)
        use, idle = self._use(rows, holdings, room), self.choices.idle(holdings)
        filled = np.minimum(use.usable, np.floor(use.copies) * use.gpus) * (use.weights > 0)
        usable = np.where(
            use.weights.any(axis=1), filled.max(axis=1, initial=0), idle * (room > 0).all(axis=1)
        )
        stranded: Floats = (idle - usable).clip(0)
        return stranded

    def _loss(self, size: Size, rows: Ints) -> Floats:
        before, room = self.fleet.holdings(rows), self.fleet.room(rows)
        after = self.choices.after(before, size)
        left = (room - np.array(size.amounts, np.float64)).clip(0)
        loss = self._value(rows, before, room) - self._value(rows, after, left)
        if size.requests:
            loss += self.choices.tidiness(before) - self.choices.tidiness(after)
            loss += _FULLEST_NODE * self.choices.idle(before)
        # Equal losses must tie, however the sums were rounded.
        return loss.round(7)

    def _value(self, rows: Ints, holdings: Holdings, room: Floats) -> Floats:
        usable, copies, gpus, weights = self._use(rows, holdings, room)
        each = _NEXT * usable + _ALIKE * np.minimum(usable, copies * gpus)
        needs = weights @ self._needs + self._prior * self.fleet.shares_of_a_gpu(rows)
        fed = (room / needs.clip(_TINY)).min(axis=1) * ((weights * gpus).sum(axis=1) + self._prior)
        average = (weights.sum(axis=1) + self._prior) * np.minimum(self.choices.idle(holdings), fed)
        value: Floats = (weights * each).sum(axis=1) + _AVERAGE * average
        return value

    def _use(self, rows: Ints, holdings: Holdings, room: Floats) -> _Use:
        usable, devices, fraction = (each[:, self._wants] for each in self.choices.offers(holdings))
        copies = np.full(usable.shape, np.inf)
        for free, needs in zip(room.T + _CRUMB, self._needs.T, strict=True):
            np.minimum(copies, free[:, None] / needs, out=copies)
        usable *= (copies >= 1) & (devices >= self._numbers)
        return _Use(
            usable, copies, fraction * self._numbers, self._weights[self._pools[rows]] * (fraction > 0)
        )

    def _weigh(self, size_of_kind: list[int], sizes: int) -> tuple[Ints, Floats]:
        """A pod weighs its share of the mix, divided by the share of all GPUs that it could use."""
        fleet, everywhere = self.fleet, Selection(self.fleet.cluster)
        bits = {reach: 1 << i for i, reach in enumerate(dict.fromkeys(kind.reach for kind in self.mix))}
        open_to = np.zeros(len(everywhere), np.int64)
        for reach, bit in bits.items():
            open_to[_reached(everywhere, reach)] |= bit
        pools, pool_of = np.unique(open_to, return_inverse=True)
        holdings = fleet.holdings(ALL)
        supplies = np.zeros((len(pools), len(self.choices.wants)))
        np.add.at(supplies, pool_of, self.choices.suitable(holdings))
        weights, everything = np.zeros((len(pools), sizes)), holdings.times.sum() / max(self.mix.total(), 1)
        for (kind, pods), size in zip(self.mix.items(), size_of_kind, strict=True):
            is_open = (pools & bits[kind.reach]) > 0
            if supply := supplies[is_open, self._wants[size]].sum():
                weights[is_open, size] += pods * everything / supply
        return pool_of, weights


def _reached(nodes: Selection, reach: Reach) -> Mask:
    reached: Mask = nodes.chosen(reach.node_choice) & (
        untolerated(nodes, reach.tolerations, HARD_EFFECTS) == 0
    )
    return reached
