"""Amounts that change in steps over time, summed up as they go. None takes more memory as time passes."""

import math
from copy import deepcopy

MAX_STEPS = 256
# Doubled often enough, it gives quarters of an hour, and then hours.
_SHORTEST_STEP = 3600 / 2**18


class Meter:
    """Time counts from 0, and never goes back. Of several values at one time, the last counts."""

    def __init__(self) -> None:
        self.value = 0.0
        self._since = self._area = self._peak = 0.0

    def add(self, now: float, change: float) -> None:
        self._hold_until(now)
        # Fractions of a GPU must add up to nothing again.
        self.value = round(self.value + change, 9)

    @property
    def peak(self) -> float:
        return max(self._peak, self.value)

    def area(self, horizon: float) -> float:
        """In seconds times the amount."""
        return self._area + self.value * (horizon - self._since)

    def mean(self, horizon: float) -> float:
        return self.area(horizon) / horizon if horizon else self.value

    def _hold_until(self, now: float) -> None:
        if now > self._since:
            self._area, self._peak, self._since = self.area(now), self.peak, now


class Curve(Meter):
    """Also keeps enough to draw it."""

    def __init__(self) -> None:
        super().__init__()
        self._step = _SHORTEST_STEP
        self._areas, self._peaks = [0.0] * MAX_STEPS, [0.0] * MAX_STEPS

    def means(self, horizon: float) -> list[float]:
        """Over each of the `steps`."""
        areas = self._finished(horizon)._areas
        return [area / (end - start) for area, (start, end) in zip(areas, steps(horizon), strict=False)]

    def peaks(self, horizon: float) -> list[float]:
        return self._finished(horizon)._peaks[: len(steps(horizon))]

    def _finished(self, horizon: float) -> "Curve":
        finished = deepcopy(self)
        finished._hold_until(horizon)
        return finished

    def _hold_until(self, now: float) -> None:
        if now <= self._since:
            return
        while now > self._step * MAX_STEPS:
            self._double_step()
        step, since, value = self._step, self._since, self.value
        for index in range(int(since / step), min(math.ceil(now / step), MAX_STEPS)) if value else ():
            self._areas[index] += value * (min(now, (index + 1) * step) - max(since, index * step))
            self._peaks[index] = max(self._peaks[index], value)
        super()._hold_until(now)

    def _double_step(self) -> None:
        self._step, unused = 2 * self._step, [0.0] * (MAX_STEPS // 2)
        self._areas = [*map(math.fsum, zip(self._areas[::2], self._areas[1::2], strict=True)), *unused]
        self._peaks = [*map(max, self._peaks[::2], self._peaks[1::2]), *unused]


def steps(horizon: float) -> list[tuple[float, float]]:
    """The start and end of each. All are equally long but the last."""
    step = _SHORTEST_STEP
    while horizon > step * MAX_STEPS:
        step *= 2
    return [(index * step, min((index + 1) * step, horizon)) for index in range(math.ceil(horizon / step))]
