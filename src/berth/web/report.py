"""One self-contained page that sets some runs side by side."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from berth.model.resources import CPU
from berth.model.words import counted
from berth.simulate import figures
from berth.simulate.curves import Curve, steps
from berth.simulate.families import by_reason
from berth.simulate.figures import NEITHER, Part, Row, number, percent
from berth.simulate.samples import Durations
from berth.simulate.scorecard import Scored
from berth.simulate.tally import GPUS
from berth.web import report_charts
from berth.web.pages import render
from berth.web.report_charts import Chart, Plotter
from berth.web.report_nodes import pools

_MAX_REASONS, _MAX_CHARTS = 10, 6
_WAIT_BANDS = {
    1: "up to 1s",
    60: "up to 1m",
    600: "up to 10m",
    3600: "up to 1h",
    21600: "up to 6h",
    86400: "up to 1d",
}


@dataclass(frozen=True)
class Provenance:
    """Where a report's figures come from."""

    command: str
    #: The input, in a line.
    subject: str
    #: Names of inputs and settings, each with what it was.
    inputs: Sequence[tuple[str, str]]
    caveats: Sequence[str]


@dataclass(frozen=True)
class _Table:
    id: str
    title: str
    rows: Sequence[Row]
    caption: str = ""
    #: For each row, a remark under each run's figure.
    remarks: Sequence[Sequence[str]] = ()

    @property
    def longest(self) -> float:
        """Of its bars."""
        return max([cell.value or 0 for row in self.rows for cell in row.cells], default=0) or 1


def page(runs: Sequence[Scored], provenance: Provenance) -> str:
    horizon, groups = runs[0].card.seconds, figures.by_group(runs)
    plotter = Plotter([each.name or "simulated" for each in runs], horizon)
    return render(
        "report.html",
        runs=runs,
        provenance=provenance,
        verdicts=figures.verdicts(runs),
        answer=_Table("answer", "The result", figures.headline(runs)),
        totals=_Table("totals", "Pods and nodes", list(figures.totals(runs))),
        main_charts=list(_main_charts(runs, plotter)) if horizon else [],
        tables=[each for each in _tables(runs, groups) if each.rows],
        resource_charts=list(_resource_charts(runs, plotter)) if horizon else [],
        group_charts=list(_group_charts(runs, plotter, groups)) if horizon and len(groups) > 1 else [],
        grouping=figures.grouping(runs),
        has_gpus=figures.lead_resource(runs) == GPUS,
        waiting=[_still_waiting(each) for each in runs],
        pools=[pools(each.replay.tally) for each in runs],
        drawing=(report_charts.WIDTH, report_charts.HEIGHT),
        figures=figures,
    )


def _tables(runs: Sequence[Scored], groups: Sequence[Part]) -> Iterator[_Table]:
    grouping, timed = figures.grouping(runs), bool(runs[0].card.seconds)
    whole = "A gang is one job, as large as all its pods."
    yield _waits("sizes", "job size", figures.by_size(runs), timed, whole)
    yield _waits("groups", grouping, groups, timed, "The busiest come first.")
    unit, rows = figures.group_use(runs, groups)
    yield _Table("shares", f"{unit} by {grouping}", rows)
    if timed:
        yield _Table("bands", "Pods by how long they waited", list(_bands(runs)))
    caption = f"Requested, of what the nodes offer{', on average' * timed}."
    yield _Table("use", "Use of each resource", list(figures.use(runs).values()), caption)


def _waits(key: str, by: str, parts: Sequence[Part], timed: bool, caption: str) -> _Table:
    parts = [part for part in parts if any(each and each.count for each in part.waits)]
    remarks = [[f"of {counted(each.count, 'pod')}" if each else "" for each in part.waits] for part in parts]
    if not timed:
        counts = [[each.never_started if each else None for each in part.waits] for part in parts]
        rows = [figures.compare(e.label, n, number, figures.LESS) for e, n in zip(parts, counts, strict=True)]
        return _Table(key, f"Pods with no node, by {by}", rows, caption, remarks)
    for part, remark in zip(parts, remarks, strict=True):
        longest = [
            f"longest {each.text}" if each.value is not None else "" for each in part.row("longest").cells
        ]
        remark[:] = map("\n".join, zip(remark, longest, strict=True))
    return _Table(key, f"Mean wait by {by}", [each.row("mean") for each in parts], caption, remarks)


def _bands(runs: Sequence[Scored]) -> Iterator[Row]:
    limits, columns = list(_WAIT_BANDS), [Counter[int]() for _ in runs]
    for run, column in zip(runs, columns, strict=True):
        started = Durations.merged(each.started for each in run.replay.tally.groups.values())
        for seconds, pods in started.counts.items():
            column[bisect_left(limits, seconds)] += pods
    for band, label in enumerate([*_WAIT_BANDS.values(), "over 1d"]):
        if any(counts := [each[band] for each in columns]):
            yield figures.compare(label, counts, number, NEITHER)
    if any(counts := [each.card.waits.never_started for each in runs]):
        yield figures.compare("never started", counts, number, figures.LESS)


def _main_charts(runs: Sequence[Scored], plotter: Plotter) -> Iterator[Chart]:
    tallies, horizon, lead = (
        [each.replay.tally for each in runs],
        plotter.horizon,
        figures.lead_resource(runs),
    )
    used = [_amounts([each.used[lead]], lead, horizon) for each in tallies]
    offered = [_amounts([each.offered[lead]], lead, horizon) for each in tallies]
    caption = "The mean over each {step}. The dotted line is what the nodes offer."
    yield plotter.plot(f"{_noun(lead)} in use", caption, used, number, offered)
    waiting = [each.waiting.peaks(horizon) for each in tallies]
    yield plotter.plot("Pods waiting", "The most in each {step}.", waiting, number, least_top=4)


def _resource_charts(runs: Sequence[Scored], plotter: Plotter) -> Iterator[Chart]:
    """The table of use has any further ones."""

    def fractions(run: Scored, name: str) -> list[float]:
        tally = run.replay.tally
        both = zip(*[each[name].means(plotter.horizon) for each in (tally.used, tally.offered)], strict=True)
        return [used / offered if offered else 0 for used, offered in both]

    for name in [each for each in figures.use(runs) if each != GPUS][:_MAX_CHARTS]:
        yield plotter.plot(name, "", [fractions(each, name) for each in runs], percent, least_top=1)


def _group_charts(runs: Sequence[Scored], plotter: Plotter, parts: Sequence[Part]) -> Iterator[Chart]:
    lead = figures.lead_resource(runs)
    shown = [(each.label, each.names) for each in parts]
    if len(shown) > _MAX_CHARTS:
        shown[_MAX_CHARTS - 1 :] = [
            ("all others", [e for _, names in shown[_MAX_CHARTS - 1 :] for e in names])
        ]

    def used(run: Scored, names: Sequence[str]) -> list[float]:
        groups = run.replay.tally.groups
        return _amounts(
            [groups[name].curves[lead] for name in names if name in groups], lead, plotter.horizon
        )

    series = {label: [used(each, names) for each in runs] for label, names in shown}
    top = max(max(each) for lines in series.values() for each in lines)
    return (plotter.plot(label, "", lines, number, least_top=top) for label, lines in series.items())


def _amounts(curves: Sequence[Curve], resource: str, horizon: float) -> list[float]:
    """Their sum, in GPUs or in CPUs."""
    total = np.sum([[0.0] * len(steps(horizon)), *[each.means(horizon) for each in curves]], axis=0)
    amounts: list[float] = (total / (1000 if resource == CPU else 1)).tolist()
    return amounts


def _noun(resource: str) -> str:
    return "CPUs" if resource == CPU else resource


def _still_waiting(run: Scored) -> list[tuple[str, int, str]]:
    """The name of some pods, their number, and why they wait."""
    rows = by_reason(each for each in run.replay.simulation.outcomes.values() if each.status == "waiting")
    rows.sort(key=lambda row: -row[1])
    if len(rows) > _MAX_REASONS:
        rest = rows[_MAX_REASONS - 1 :]
        rows[_MAX_REASONS - 1 :] = [(f"{len(rest):,} more groups", sum(row[1] for row in rest), "")]
    return rows
