"""One self-contained page about a replay, or about two side by side."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from berth.model.words import duration
from berth.quota.accounts import add
from berth.simulate import summary
from berth.simulate.curves import Curve
from berth.simulate.families import by_reason
from berth.simulate.figures import side_by_side
from berth.simulate.replay import Replay, Stint
from berth.web import charts
from berth.web.node_map import Pool, node_map
from berth.web.pages import render

# However long the replay, a chart has so many steps.
_PARTS = 180
_MAX_REASONS = 20
_WAIT_BANDS = {"none": 0, "≤10s": 10, "≤1m": 60, "≤10m": 600, "≤1h": 3600, "≤6h": 21600, "≤1d": 86400}


@dataclass(frozen=True)
class _Figure:
    title: str
    caption: str
    chart: charts.Chart


@dataclass(frozen=True)
class _Run:
    name: str
    figures: list[_Figure]
    moment: str
    pools: list[Pool]
    #: The name of some pods, their number, and why they wait.
    waiting: list[tuple[str, int, str]]


def report(replays: Mapping[str, Replay]) -> str:
    summaries = [summary.summarise(each) for each in replays.values()]
    runs = [_run(*each, its) for each, its in zip(replays.items(), summaries, strict=True)]
    rows = side_by_side(summaries, counts_pods=True)
    return render("report.html", runs=runs, rows=rows, first=summaries[0], most_reasons=_MAX_REASONS)


def _run(name: str, replay: Replay, figures: summary.Summary) -> _Run:
    fullness = summary.fullness(replay)
    busiest = max(fullness.values(), key=lambda each: each.peak, default=Curve.of_samples([]))
    moment = float(busiest.times[busiest.values.argmax()])
    requested: dict[str, dict[str, int]] = defaultdict(dict)
    for stint in replay.stints:
        if stint.started <= moment < stint.ended:
            add(requested[stint.node], stint.amounts, 1)
    waiting = by_reason(each for each in replay.simulation.outcomes.values() if each.status == "waiting")
    return _Run(
        name,
        _over_time(replay, fullness) if replay.horizon else _at_rest(figures),
        f"at the busiest moment, {duration(moment)} in" if replay.horizon else "",
        node_map(replay.simulation.cluster, lambda host: requested[host.name]),
        sorted(waiting, key=lambda row: -row[1]),
    )


def _at_rest(figures: summary.Summary) -> list[_Figure]:
    names = list(figures.use)
    if not names:
        return []
    used = {"used": [100 * each.mean for each in figures.use.values()]}
    shown = [_Figure("Use", "Requested, of what the nodes offer.", charts.shares(names, used))]
    queues = sorted(figures.queues.items(), key=lambda each: -sum(each[1].share.values()))
    shares = {
        path: [100 * each.share.get(name, 0) for name in names] for path, each in queues[: charts.MAX_SERIES]
    }
    if shares:
        shown.append(_Figure("Queues", _busiest(len(queues), "the cluster"), charts.shares(names, shares)))
    return shown


def _over_time(replay: Replay, fullness: dict[str, Curve]) -> list[_Figure]:
    horizon, figures = replay.horizon, []
    step = duration(horizon / _PARTS)
    if use := {
        name: 100 * each.means(horizon, _PARTS) for name, each in [*fullness.items()][: charts.MAX_SERIES]
    }:
        caption = f"Requested, of what the nodes offer: the mean over each {step}."
        figures.append(_Figure("Use over time", caption, charts.over_time(use, horizon, "%")))
    waiting = {"waiting": summary.waiting(replay.stints).peaks(horizon, _PARTS)}
    figures.append(_Figure("Waiting pods", f"The most in each {step}.", charts.over_time(waiting, horizon)))
    everyone = summary.by_queue(replay.stints)
    queues = dict(sorted(everyone.items(), key=lambda each: -len(each[1]))[: charts.MAX_SERIES])
    bands = {path: _bands(stints) for path, stints in (queues or {"pods": replay.stints}).items()}
    chart = charts.columns([*_WAIT_BANDS, "longer"], bands)
    figures.append(_Figure("Waits", "How many pods waited how long for a node.", chart))
    scarce = max(
        fullness.keys() - {summary.DEVICES}, key=lambda n: (fullness[n].mean(horizon), n), default=""
    )
    if queues and scarce:
        total, idle = summary.capacities(replay.simulation.cluster)[scarce], Curve.of_samples([])
        shares = {
            path: 100 / total * summary.usage(stints).get(scarce, idle).means(horizon, _PARTS)
            for path, stints in queues.items()
        }
        caption = _busiest(len(everyone), f"all {scarce}")
        figures.append(_Figure("Queues", caption, charts.over_time(shares, horizon, "%")))
    return figures


def _bands(stints: list[Stint]) -> list[int]:
    counts = Counter(np.searchsorted(list(_WAIT_BANDS.values()), summary.waits_in(stints)).tolist())
    return [counts[band] for band in range(len(_WAIT_BANDS) + 1)]


def _busiest(queues: int, whole: str) -> str:
    which = (
        "Each queue's share"
        if queues <= charts.MAX_SERIES
        else f"The {charts.MAX_SERIES} busiest queues' shares"
    )
    return f"{which} of {whole}."
