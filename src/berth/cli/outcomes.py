"""Prints what became of a simulation's pods, as a short table or for JSON."""

from collections import Counter
from collections.abc import Iterable, Sequence

from rich.table import Table
from rich.text import Text

from berth.cli.screen import screen
from berth.cli.terminal import printable
from berth.model.words import counted
from berth.simulate.families import by_reason, families
from berth.simulate.simulation import Outcome, Status
from berth.simulate.summary import Run
from berth.simulate.tally import Stint

_MAX_ROWS = 15
_MAX_NODES = 4


def as_object(outcome: Outcome, stints: Iterable[Stint]) -> dict[str, object]:
    return {
        "namespace": outcome.pod.metadata.namespace,
        "name": outcome.pod.metadata.name,
        "node": outcome.node,
        "reason": outcome.reason,
        "status": outcome.status,
        "runs": list(map(Run.of, stints)),
    }


def print_outcomes(outcomes: Sequence[Outcome]) -> None:
    scheduled = families(each for each in outcomes if each.status == "scheduled")
    _section(
        ("SCHEDULED", "PODS", "NODES"),
        "green",
        [(name, len(pods), _nodes(pods)) for name, pods in scheduled.items()],
    )
    for status, colour in (("waiting", "yellow"), ("preempted", "red"), ("failed", "red")):
        rows = by_reason(each for each in outcomes if each.status == status)
        _section((status.upper(), "PODS", "WHY"), colour, rows)


def print_totals(outcomes: Sequence[Outcome], nodes: int) -> None:
    totals = Counter(each.status for each in outcomes)
    words: dict[Status, str] = {
        "finished": "finished",
        "scheduled": "still running" if totals["finished"] else "scheduled",
        "waiting": "waiting",
        "preempted": "preempted",
        "failed": "failed",
        "running": "already running",
    }
    always = ("waiting",) if totals["finished"] else ("scheduled", "waiting")
    parts = [
        f"{totals[status]:,} {word}" for status, word in words.items() if totals[status] or status in always
    ]
    screen().print(
        f"{counted(len(outcomes), 'pod')} on {counted(nodes, 'node')}: {', '.join(parts)}.", style="bold"
    )


def _section(headings: tuple[str, str, str], colour: str, rows: list[tuple[str, int, str]]) -> None:
    if not rows:
        return
    table = Table(box=None, pad_edge=False, header_style=f"bold {colour}")
    table.add_column(headings[0], overflow="fold", max_width=40)
    table.add_column(headings[1], justify="right")
    table.add_column(headings[2], overflow="fold")
    if len(rows) > _MAX_ROWS:
        rows.sort(key=lambda row: -row[1])
        rest = rows[_MAX_ROWS - 1 :]
        rows[_MAX_ROWS - 1 :] = [
            (f"{len(rest):,} more groups", sum(row[1] for row in rest), "-o json lists every pod")
        ]
    for name, count, detail in rows:
        table.add_row(Text(printable(name)), f"{count:,}", Text(printable(detail)))
    screen().print(table, "")


def _nodes(pods: list[Outcome]) -> str:
    counts = Counter(each.node or "" for each in pods)
    shown = (
        sorted(counts)
        if len(counts) <= _MAX_NODES
        else [node for node, _ in counts.most_common(_MAX_NODES - 1)]
    )
    listed = ", ".join(node if counts[node] == 1 else f"{node} ({counts[node]})" for node in shown)
    return listed if len(shown) == len(counts) else f"{listed} and {len(counts) - len(shown):,} more"
