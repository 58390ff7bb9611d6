"""Amounts that change in steps over time."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from berth.state.columns import Floats


@dataclass(frozen=True)
class Curve:
    #: Rising, from 0. Each value holds from its time until the next.
    times: Floats
    values: Floats

    @classmethod
    def of_spans(cls, spans: Iterable[tuple[float, float, float]]) -> Self:
        """The sum of some amounts, each given with its start and its end, which may be infinite."""
        starts, ends, amounts = np.array([(0, 0, 0), *spans], np.float64).T
        ending = np.isfinite(ends)
        times, slots = np.unique(np.concatenate([starts, ends[ending]]), return_inverse=True)
        changes = np.bincount(slots, np.concatenate([amounts, -amounts[ending]]))
        return cls(times, np.cumsum(changes).clip(0))

    @classmethod
    def of_samples(cls, samples: Iterable[tuple[float, float]]) -> Self:
        """Of several at one time, the last counts."""
        times, values = np.array([*({0.0: 0.0} | dict(samples)).items()], np.float64).T
        return cls(times, values)

    @property
    def peak(self) -> float:
        return float(self.values.max())

    def at(self, times: Floats) -> Floats:
        return self.values[np.searchsorted(self.times, times, side="right") - 1]

    def mean(self, horizon: float) -> float:
        return float(self.means(horizon, 1)[0])

    def means(self, horizon: float, parts: int) -> Floats:
        """Over each of some equal parts of the time up to the horizon."""
        edges = np.linspace(0, horizon, parts + 1)
        if not horizon:
            return self.at(edges[1:])
        steps = np.searchsorted(self.times, edges, side="right") - 1
        areas = np.concatenate([[0], np.cumsum(self.values[:-1] * np.diff(self.times))])
        until: Floats = areas[steps] + self.values[steps] * (edges - self.times[steps])
        return np.diff(until) / (horizon / parts)

    def peaks(self, horizon: float, parts: int) -> Floats:
        starts = np.linspace(0, horizon, parts, endpoint=False)
        highest = self.at(starts)
        np.maximum.at(highest, np.searchsorted(starts, self.times, side="right") - 1, self.values)
        return highest
