"""Scorecards side by side and in words, for the terminal and the report."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from berth.model.resources import CPU
from berth.model.words import listed
from berth.simulate.scorecard import SIZES, AllWaits, Scorecard, Scored, Share, by_importance
from berth.simulate.simulation import Status
from berth.simulate.tally import GPUS, NO_GROUP

MAX_GROUPS = 12
#: Which way a figure is better, if either.
LESS, NEITHER, MORE = -1, 0, 1
_AT_LEAST = "≥ "
_PHRASES = {
    "GPU-hours used": "{} GPU-hour{s} used",
    "GPUs used": "{} GPU{s} used",
    "Mean wait": "a mean wait of {}",
    "Pods that never started": "{} pod{s} that never started",
}
_STATUSES = {"running": "running from the start", "scheduled": "still running", "waiting": "still waiting"}
_UNITS = ((86400, "d"), (3600, "h"), (60, "m"), (1, "s"))


@dataclass(frozen=True)
class Cell:
    value: float | None
    text: str
    #: From the first run's, in its own unit and as a part of it. Empty in that run.
    difference: str = ""
    relative: str = ""
    verdict: Literal["better", "worse", ""] = ""


@dataclass(frozen=True)
class Row:
    label: str
    #: One for each run.
    cells: list[Cell]


@dataclass(frozen=True)
class Part:
    """Some of the pods, as each run had them."""

    label: str
    waits: Sequence[AllWaits | None]
    #: These two are for queues and namespaces. A row for the rest has several names.
    shares: Sequence[Share] = ()
    names: Sequence[str] = ()

    def row(self, figure: Literal["mean", "median", "p99", "longest"], label: str = "") -> Row:
        values = [getattr(each, figure) if each and each.count else None for each in self.waits]
        bounds = [
            bool(value and each and each.never_started)
            for each, value in zip(self.waits, values, strict=True)
        ]
        return compare(label or self.label, values, span, LESS, bounds)


def span(seconds: float) -> str:
    """To the minute at least, and to three digits or so."""
    if seconds < 59.95:
        return f"{round(seconds, 2 if seconds < 1 else 1):g}s"
    rest, parts = round(seconds) if seconds < 3600 else round(seconds / 60) * 60, []
    for size, unit in _UNITS:
        whole, rest = divmod(rest, size)
        parts += [f"{whole:,}{unit}"] if whole else []
    return " ".join(parts)


def number(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 99.95 else f"{float(f'{amount:.3g}'):.6f}".rstrip("0").rstrip(".")


def percent(fraction: float) -> str:
    return f"{fraction:.1%}".replace(".0%", "%")


def compare(
    label: str,
    values: Sequence[float | None],
    shown: Callable[[float], str],
    better: int,
    lower_bounds: Sequence[bool] = (),
) -> Row:
    first, cells = values[0], []
    for index, value in enumerate(values):
        text = "-" if value is None else _AT_LEAST * any(lower_bounds[index : index + 1]) + shown(value)
        if not index or value is None or first is None:
            cells.append(Cell(value, text))
        elif shown(size := abs(value - first)) == shown(0):
            cells.append(Cell(value, text, "same"))
        else:
            sign, gain = "+" if value > first else "-", better * (value - first)
            in_points = shown is percent
            cells.append(
                Cell(
                    value,
                    text,
                    sign + (shown(size).replace("%", " points") if in_points else shown(size)),
                    sign + _part(size / first) if first and not in_points else "",
                    "better" if gain > 0 else "worse" if gain < 0 else "",
                )
            )
    return Row(label, cells)


def verdicts(runs: Sequence[Scored]) -> list[str]:
    """A sentence for each run but the first, or else for the only one."""
    rows = {row.label: row.cells for row in headline(runs)}
    phrases = {label: phrase for label, phrase in _PHRASES.items() if label in rows}
    if len(phrases) > 1 and not any(each.value for each in rows["Pods that never started"]):
        del phrases["Pods that never started"]

    def worded(phrase: str, cell: Cell) -> str:
        text = phrase.format(cell.text.replace(_AT_LEAST, "at least "), s="s" * (cell.value != 1))
        return f"{text} ({change})" if (change := cell.relative or cell.difference) else text

    sentences = []
    for index in range(1, len(runs)) or [0]:
        subject = f"{runs[index].name}, against {runs[0].name}" if index else runs[0].name
        guessed = runs[index].card.guessed_gpu_hours
        caution = f" Of the GPU-hours, {number(guessed)} rest on guessed lengths." if guessed else ""
        sentences.append(
            f"With {subject}: {listed(worded(e, rows[label][index]) for label, e in phrases.items())}."
            + caution
        )
    return sentences


def headline(runs: Sequence[Scored]) -> list[Row]:
    """The answer: GPUs, waits and evictions."""
    cards = [each.card for each in runs]
    timed, has_gpus = bool(cards[0].seconds), any(GPUS in each.resources for each in cards)

    def row(label: str, of: Callable[[Scorecard], float], better: int) -> Row:
        return compare(label, [of(each) for each in cards], number, better)

    rows = []
    if has_gpus and timed:
        rows.append(row("GPU-hours used", lambda each: each.gpu_hours.used, MORE))
        if any(each.guessed_gpu_hours for each in cards):
            rows.append(row("…by pods of guessed length", lambda each: each.guessed_gpu_hours, NEITHER))
        rows.append(row("GPU-hours idle", lambda each: each.gpu_hours.idle, LESS))
    elif has_gpus:
        rows.append(row("GPUs used", lambda each: _gpus(each)[1], MORE))
        rows.append(row("GPUs idle", lambda each: max(_gpus(each)[0] - _gpus(each)[1], 0), LESS))
    if timed:
        everyone = Part("", [each.waits for each in cards])
        rows += [everyone.row("mean", "Mean wait"), everyone.row("median", "Median wait")]
        rows += [everyone.row("p99", "p99 wait"), everyone.row("longest", "Longest wait")]
    rows.append(row("Pods that never started", lambda each: each.waits.never_started, LESS))
    rows.append(row("Evictions", lambda each: each.evictions, LESS))
    if timed and has_gpus:
        rows.append(row("GPU-hours lost to evictions", lambda each: each.gpu_hours.lost, LESS))
    elif timed:
        rows.append(row("Pod-hours lost to evictions", lambda each: each.lost_pod_hours, LESS))
    return rows


def totals(runs: Sequence[Scored]) -> Iterator[Row]:
    """What became of the pods, on how many nodes, and by when."""
    summaries = [each.summary for each in runs]
    yield compare("Nodes", [each.nodes for each in summaries], number, NEITHER)
    if timed := runs[0].card.seconds:
        yield compare("Time", [each.seconds for each in summaries], span, NEITHER)
    for status in get_args(Status):
        # Over time, whether a preempted pod comes back as itself or as another is a matter of bookkeeping.
        if any(counts := [each.pods.get(status, 0) for each in summaries]) and not (
            timed and status == "preempted"
        ):
            label = _STATUSES.get(status, status) if timed else status
            yield compare(f"Pods {label}", counts, number, NEITHER)


def use(runs: Sequence[Scored]) -> dict[str, Row]:
    """By resource, accelerators first. The sum of all GPUs stands only where there are several kinds."""
    names = sorted({name for each in runs for name in each.card.resources}, key=by_importance)
    rows = {}
    for name in names[1:] if [by_importance(each)[1] for each in names].count(False) == 2 else names:
        supplies = [each.card.resources.get(name) for each in runs]
        fractions = [each.used / each.capacity if each and each.capacity else 0 for each in supplies]
        rows[name] = compare({GPUS: "all GPUs"}.get(name, name), fractions, percent, NEITHER)
    return rows


def by_size(runs: Sequence[Scored]) -> list[Part]:
    sizes = [name for name in SIZES if any(name in each.card.waits_by_size for each in runs)]
    return [Part(name, [each.card.waits_by_size.get(name) for each in runs]) for name in sizes]


def grouping(runs: Sequence[Scored]) -> str:
    """What `by_group` goes by."""
    kinds = {"queue" if each.card.queues else "namespace" for each in runs}
    return " or ".join(sorted(kinds, reverse=True))


def by_group(runs: Sequence[Scored]) -> list[Part]:
    """The busiest queues or namespaces, then the rest together, and then the pods in none."""

    def load(name: str) -> tuple[float, float, float]:
        shares = [each.card.groups[name] for each in runs if name in each.card.groups]
        return max((each.gpus, each.cpus, each.waits.mean * each.waits.count) for each in shares)

    def part(label: str, names: Sequence[str]) -> Part:
        shares = []
        for run in runs:
            groups = run.replay.tally.groups
            shares.append(Share.of([groups[name] for name in names if name in groups], run.card.seconds))
        return Part(label, [each.waits for each in shares], shares, names)

    everything = {name for each in runs for name in each.card.groups}
    names = sorted(sorted(everything - {NO_GROUP}), key=load, reverse=True)
    rest = names[MAX_GROUPS - 1 :] if len(names) > MAX_GROUPS else []
    parts = [part(name, [name]) for name in names[: len(names) - len(rest)]]
    parts += [part(f"the other {len(rest):,}", rest)] if rest else []
    if NO_GROUP in everything:
        has_queues = any(each.replay.simulation.ledger for each in runs)
        parts.append(part("no queue" if has_queues else "further namespaces", [NO_GROUP]))
    return parts


def lead_resource(runs: Sequence[Scored]) -> str:
    return GPUS if any(GPUS in each.card.resources for each in runs) else CPU


def group_use(runs: Sequence[Scored], parts: Sequence[Part]) -> tuple[str, list[Row]]:
    """The unit, and each part's use of the lead resource."""
    in_gpus, hours = lead_resource(runs) == GPUS, runs[0].card.seconds / 3600
    rows = [
        compare(
            part.label, [(e.gpus if in_gpus else e.cpus) * (hours or 1) for e in part.shares], number, NEITHER
        )
        for part in parts
    ]
    return ("GPU" if in_gpus else "CPU") + ("-hours" if hours else "s"), rows


def _gpus(card: Scorecard) -> tuple[float, float]:
    supply = card.resources.get(GPUS)
    return (supply.capacity, supply.used) if supply else (0, 0)


def _part(fraction: float) -> str:
    return f"{fraction:,.0%}" if fraction >= 0.0995 else f"{fraction:.1%}"
