"""Finds the lowest rung of a ladder that is enough, in few trials."""

import math

#: A trial in which more pods than this start is dear. The rung is then found only to within an eighth.
CROWD, _PRECISION = 64, 9 / 8
#: So many pods must have started on a rung for it to tell how many another would start.
_SAMPLE = 8


class Climb:
    """Doubles until a rung is enough, and then halves the gap. Behind a crowd it goes by how many started."""

    def __init__(self, top: int, waiting: int) -> None:
        self._top = top
        self._waiting = waiting
        #: The highest rung that was too low, the lowest that was enough, and the pods that each started.
        self._low, self._started_low = 0, 0
        self._enough, self._started_enough = top + 1, 0
        self._leaps = 0

    def note(self, rung: int, is_enough: bool, started: int) -> None:
        if is_enough:
            self._enough, self._started_enough = rung, started
        else:
            self._low, self._started_low = rung, started

    def next_rung(self) -> int | None:
        low, enough = self._low, self._enough
        if low + 1 >= enough:
            return None
        if enough > self._top:
            return min(self._higher(), self._top)
        if (
            self._started_enough > CROWD
            and max(low, self._needed_for(self._started_enough)) * _PRECISION >= enough
        ):
            return None
        return (low + enough) // 2

    def _higher(self) -> int:
        if self._waiting > CROWD and self._started_low >= _SAMPLE and self._leaps < 2:
            self._leaps += 1
            return math.ceil(max(self._needed_for(self._waiting), self._low * _PRECISION))
        return max(2 * self._low, 1)

    def _needed_for(self, pods: int) -> float:
        return self._low * pods / self._started_low if self._started_low >= _SAMPLE else 0
