"""Array types, and the containers that keep one value for each node."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Ints = NDArray[np.int64]
#: Scores and the inputs to them. Doubles hold whole numbers exactly, and divide much faster.
Floats = NDArray[np.float64]
Rows = slice | Ints

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
S = TypeVar("S", bound=np.generic)


def padded(column: NDArray[S], length: int) -> NDArray[S]:
    longer = np.zeros(length, column.dtype)
    longer[: len(column)] = column
    return longer


class Cache(OrderedDict[K, V]):
    """Keeps the values used most recently."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit

    def find(self, key: K) -> V | None:
        value = self.get(key)
        if value is not None:
            self.move_to_end(key)
        return value

    def keep(self, key: K, value: V) -> K | None:
        """Returns the key that had to go, if any."""
        self[key] = value
        return self.popitem(last=False)[0] if len(self) > self._limit else None


class Categories(Generic[K]):
    """A column of values as small codes, so that a rule runs once for each distinct value.

    Code 0 stands for no value. A code is reused once no row has it.
    """

    def __init__(self, length: int) -> None:
        self.codes: Ints = np.zeros(length, np.int64)
        self.values: list[K | None] = [None]
        self.code_of: dict[K, int] = {}
        self._uses = [0]
        self._spare: list[int] = []
        self._tables: Cache[Hashable, Ints] = Cache(256)

    def assign(self, row: int, value: K | None) -> None:
        old = int(self.codes[row])
        if self.values[old] == value:
            return
        if old:
            self._release(old)
        self.codes[row] = 0 if value is None else self._acquire(value)

    def among(self, values: Iterable[K], rows: Rows) -> Mask:
        wanted = [self.code_of[value] for value in values if value in self.code_of]
        if len(wanted) == 1:
            return np.equal(self.codes[rows], wanted[0])
        table = np.zeros(len(self.values), np.bool_)
        table[wanted] = True
        return table[self.codes[rows]]

    def measure(self, key: Hashable, rule: Callable[[K], int], rows: Rows) -> Ints:
        """`rule` of each row's value, or 0 without one. `key` names the rule, to remember its results."""
        table = self._tables.find(key)
        if table is None:
            table = np.array([0 if value is None else rule(value) for value in self.values], np.int64)
            self._tables.keep(key, table)
        return table[self.codes[rows]]

    def _acquire(self, value: K) -> int:
        code = self.code_of.get(value)
        if code is None:
            if not self._spare:
                self._spare.append(len(self.values))
                self.values.append(None)
                self._uses.append(0)
            code = self.code_of[value] = self._spare.pop()
            self.values[code] = value
            self._tables.clear()
        self._uses[code] += 1
        return code

    def _release(self, code: int) -> None:
        self._uses[code] -= 1
        value = self.values[code]
        if not self._uses[code] and value is not None:
            del self.code_of[value]
            self.values[code] = None
            self._spare.append(code)


class Tally:
    """A count for each row, stored sparsely: most selectors match pods on few nodes."""

    __slots__ = ("_counts", "_position", "_rows")

    def __init__(self) -> None:
        self._position: dict[int, int] = {}
        self._rows: Ints = np.zeros(4, np.int64)
        self._counts: Floats = np.zeros(4)

    def __bool__(self) -> bool:
        return bool(self._position)

    @property
    def rows(self) -> Ints:
        return self._rows[: len(self._position)]

    @property
    def counts(self) -> Floats:
        return self._counts[: len(self._position)]

    def add(self, row: int, change: int) -> None:
        position = self._position.get(row)
        if position is None:
            position = self._position[row] = len(self._position)
            if position == len(self._rows):
                self._rows, self._counts = (
                    padded(self._rows, 2 * position),
                    padded(self._counts, 2 * position),
                )
            self._rows[position], self._counts[position] = row, change
        elif count := self._counts[position] + change:
            self._counts[position] = count
        else:
            last = len(self._position) - 1
            self._rows[position], self._counts[position] = self._rows[last], self._counts[last]
            self._position[int(self._rows[last])] = position
            del self._position[row]

    def column(self, length: int) -> Floats:
        column = np.zeros(length)
        column[self.rows] = self.counts
        return column

    def by_domain(self, domains: Categories[str], counted: Mask | None = None) -> Floats:
        """Sums by a label's code, over the `counted` rows. Rows without the label sum under code 0."""
        rows = self.rows
        counts = self.counts if counted is None else self.counts * counted[rows]
        return np.bincount(domains.codes[rows], counts, len(domains.values)).astype(np.float64, copy=False)
