"""Summaries in words, for the terminal and the report."""

from collections.abc import Sequence
from typing import get_args

from berth.model.words import duration
from berth.simulate.simulation import Status
from berth.simulate.summary import Summary, Waits


def side_by_side(summaries: Sequence[Summary], counts_pods: bool) -> list[tuple[str, ...]]:
    """Rows of a label and each summary's figure."""
    timed = any(each.seconds for each in summaries)
    columns = [_figures(each, timed, counts_pods) for each in summaries]
    labels = dict.fromkeys(label for column in columns for label in column)
    rows = [(label, *[column.get(label, "-") for column in columns]) for label in labels]
    return [row for row in rows if not (row[0].startswith("Pods ") and set(row[1:]) == {"0"})]


def percent(fraction: float) -> str:
    return f"{fraction:.0%}" if fraction >= 0.1 or not fraction else f"{fraction:.1%}"


def _figures(summary: Summary, timed: bool, counts_pods: bool) -> dict[str, str]:
    figures = {f"Pods {each}": f"{summary.pods.get(each, 0):,}" for each in get_args(Status) if counts_pods}
    if timed:
        figures |= {"Time": duration(summary.seconds), "Waits": _waits(summary.waits)}
    figures["Evictions"] = f"{summary.evictions:,}"
    for name, use in summary.use.items():
        figures[f"Use of {name}"] = percent(use.mean) + f" on average, {percent(use.peak)} at most" * timed
    for path, queue in summary.queues.items():
        shares = ", ".join(f"{percent(share)} of {name}" for name, share in queue.share.items())
        figures[f"Queue {path}"] = shares or "nothing ran"
        if timed:
            figures[f"Waits in {path}"] = _waits(queue.waits)
    return figures


def _waits(waits: Waits) -> str:
    if not waits.count:
        return "no pod started"
    return f"median {duration(waits.median)}, p99 {duration(waits.p99)}, longest {duration(waits.longest)}"
