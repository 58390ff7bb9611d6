"""Chooses the fewest domains, level by level, that have so much room in all; and of those the tightest.

That is a knapsack on a tree. Each domain has a price, so set that one more at a level outweighs everything
below it, and a table gives the least price for each number of places that the domain might provide.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from berth.state.columns import Floats, Ints

#: A domain of the finest level, with those above it, the widest first.
Leaf = tuple[int, ...]
#: Domains with more room than this count as equally loose.
_AMPLE = 4096


@dataclass(eq=False)
class _Domain:
    path: Leaf
    room: int = 0
    price: float = 0
    children: dict[int, "_Domain"] = field(default_factory=dict)


class _Table:
    def __init__(self, domain: _Domain, most: int) -> None:
        self._domain = domain
        #: For each child in turn, how many it provides of each number that it and those before it provide.
        self._shares: list[tuple[_Table, Ints]] = []
        #: By the number of places, up to `most`.
        self.prices: Floats = np.zeros(1 if domain.children else min(domain.room, most) + 1)
        for child in _useful(domain, most):
            self._take_in(_Table(child, most), most)
        self.prices[1:] += domain.price

    def leaves(self, places: int) -> Iterator[Leaf]:
        if places and not self._domain.children:
            yield self._domain.path
        for child, shares in reversed(self._shares):
            if places > 0 and (share := int(shares[places])):
                yield from child.leaves(share)
                places -= share

    def _take_in(self, child: "_Table", most: int) -> None:
        before, size = self.prices, min(len(self.prices) + len(child.prices) - 1, most + 1)
        prices, shares = np.full(size, np.inf), np.zeros(size, np.int64)
        prices[: len(before)] = before
        # Only the most that each price buys is worth taking.
        steps = np.flatnonzero(np.diff(child.prices[1:], append=np.inf) > 0) + 1
        for share in steps.tolist():
            offer = np.concatenate((np.zeros(share), before))[:size] + child.prices[share]
            cheaper = np.flatnonzero(offer < prices[: len(offer)])
            prices[cheaper], shares[cheaper] = offer[cheaper], share
        self.prices = prices
        self._shares.append((child, shares))


def cheapest_span(
    rooms: Sequence[tuple[Leaf, int]], places: int, occupied: Sequence[Leaf] = ()
) -> tuple[float, list[Leaf]]:
    """For leaves that have room enough in all. Domains that are `occupied` are spanned already, and free.

    Prices compare between calls for the same number of places and of levels.
    """
    free = {leaf[: depth + 1] for leaf in occupied for depth in range(len(leaf))}
    root, domains = _Domain(()), list[_Domain]()
    for leaf, room in rooms:
        domain = root
        for depth, code in enumerate(leaf):
            if code not in domain.children:
                domains.append(domain.children.setdefault(code, _Domain(leaf[: depth + 1])))
            domain = domain.children[code]
            domain.room += room
    levels, scale = len(rooms[0][0]), 2 * _AMPLE * (places + 1)
    for domain in [each for each in domains if each.path not in free]:
        below = levels - len(domain.path)
        # All of these together stay below 1, and a leaf's room counts before that of its ancestors.
        looseness = min(domain.room, _AMPLE) / scale / (scale * levels if below else 1)
        domain.price = (places + 1.0) ** below + looseness
    return _cheapest(root, places, bool(free))


def _cheapest(domain: _Domain, places: int, some_are_free: bool) -> tuple[float, list[Leaf]]:
    ample = [] if some_are_free else [each for each in _useful(domain, places) if each.room >= places]
    if ample:
        price, leaves = min((_cheapest(each, places, False) for each in ample), key=lambda each: each[0])
        return price + domain.price, leaves
    table = _Table(domain, places)
    return float(table.prices[places]), list(table.leaves(places))


def _useful(domain: _Domain, places: int) -> Iterator[_Domain]:
    """Its children, but of equal leaves no more than could be needed."""
    offered: Counter[tuple[int, float]] = Counter()
    for child in domain.children.values():
        if child.children or offered[child.room, child.price] < places:
            offered[child.room, child.price] += 0 if child.children else child.room
            yield child
