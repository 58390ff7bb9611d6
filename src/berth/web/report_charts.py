"""Runs over time, on the same axes. Only the lines are SVG, so that labels keep their size on any screen."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from berth.simulate.curves import steps
from berth.simulate.figures import span

#: Of the drawing, which is stretched to fit.
WIDTH, HEIGHT = 1000, 200
_TIME_TICKS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 10800, 21600, 43200, 86400)
_MAX_TIME_TICKS = 7


@dataclass(frozen=True)
class Tick:
    #: In percent of the axis.
    position: float
    label: str


@dataclass(frozen=True)
class Tip:
    x: float
    width: float
    text: str


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    #: SVG paths: one for each run, and one for each run's capacity if that is shown.
    lines: list[str]
    ceilings: list[str]
    times: list[Tick]
    values: list[Tick]
    tips: list[Tip]


@dataclass(frozen=True)
class Plotter:
    names: Sequence[str]
    horizon: float

    def plot(
        self,
        title: str,
        caption: str,
        series: Sequence[Sequence[float]],
        shown: Callable[[float], str],
        ceilings: Sequence[Sequence[float]] = (),
        least_top: float = 0,
    ) -> Chart:
        """Each of the `series` has a run's value for each of the `steps`."""
        step, ticks = _value_ticks(max(least_top, *[max(each) for each in (*series, *ceilings)]))
        top, spans = step * ticks, steps(self.horizon)
        edges = [round(WIDTH * end / self.horizon, 1) for end in (0, *[end for _, end in spans])]

        def path(values: Sequence[float]) -> str:
            heights = [round(HEIGHT * (1 - each / top), 1) for each in values]
            moves = [
                f"H{x:g}V{y:g}"
                for x, before, y in zip(edges[1:], heights, heights[1:], strict=False)
                if y != before
            ]
            return f"0 {heights[0]:g}{''.join(moves)}H{WIDTH}"

        def tip(index: int) -> Tip:
            start, end = spans[index]
            values = [f"{name}: {shown(each[index])}" for name, each in zip(self.names, series, strict=True)]
            text = "\n".join([f"{span(start)} to {span(end)}", *values])
            return Tip(edges[index], round(edges[index + 1] - edges[index], 1), text)

        return Chart(
            title,
            caption.format(step=span(spans[0][1])),
            list(map(path, series)),
            list(dict.fromkeys(map(path, ceilings))),
            self._time_ticks(),
            [Tick(100 * n / ticks, shown(step * n)) for n in range(ticks + 1)],
            list(map(tip, range(len(spans)))),
        )

    def _time_ticks(self) -> list[Tick]:
        least = self.horizon / _MAX_TIME_TICKS
        step = next((each for each in _TIME_TICKS if each >= least), 86400 * _round_up(least / 86400))
        times = [step * n for n in range(int(self.horizon / step) + 1)]
        return [Tick(round(100 * time / self.horizon, 2), span(time) if time else "0") for time in times]


def _value_ticks(highest: float) -> tuple[float, int]:
    """The distance between them, and how many lie above 0."""
    step = _round_up((highest or 1) / 4)
    return step, math.ceil(round((highest or 1) / step, 6))


def _round_up(amount: float) -> float:
    power = 10.0 ** math.floor(math.log10(amount))
    nice = (1, 2, 2.5, 5, 10) if power != 1 else (1, 2, 5, 10)
    return next(power * each for each in nice if power * each >= amount * (1 - 1e-9))
