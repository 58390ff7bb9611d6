"""The rows that share the top score, kept so that alike pods need not search the columns again."""

from collections.abc import Iterable
from random import Random

import numpy as np

from berth.state.columns import Floats, Mask

_OUT = -1.0


class TopScoreRows:
    """Reads the columns as they change. A row that has fallen behind stays listed until it is drawn."""

    def __init__(self, admitted: Mask, scores: Floats) -> None:
        self._admitted, self._scores = admitted, scores
        rows = admitted.nonzero()[0]
        ranks = scores.take(rows)
        self._top = float(ranks.max(initial=0))
        self._rows = rows[ranks == self._top]
        self._listed = np.zeros(len(admitted), np.bool_)
        self._listed[self._rows] = True
        self._size = len(self._rows)

    def take_in(self, changed: Iterable[int]) -> bool:
        """False if the rows must be ranked anew."""
        for row in changed:
            rank = self._rank(row)
            if rank > self._top:
                return False
            if rank == self._top and not self._listed[row]:
                if self._size == len(self._rows):
                    self._rows = np.resize(self._rows, 2 * self._size + 1)
                self._rows[self._size], self._listed[row] = row, True
                self._size += 1
        return True

    def draw(self, random: Random) -> int | None:
        """None when no row has that score any more."""
        while self._size:
            position = int(random.random() * self._size)
            row: int = self._rows.item(position)
            if self._rank(row) == self._top:
                return row
            self._size -= 1
            self._rows[position], self._listed[row] = self._rows[self._size], False
        return None

    def _rank(self, row: int) -> float:
        return self._scores.item(row) if self._admitted.item(row) else _OUT
