"""Prints the result of a simulation, as a short table or as JSON."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text

from berth.cli.terminal import counted, printable
from berth.dialects.membership import gang_and_role
from berth.simulate.simulation import Outcome

_MAX_ROWS = 15
_MAX_NODES = 4


def as_json(outcomes: Iterable[Outcome], more: Mapping[str, object]) -> bytes:
    pods = [
        {
            "namespace": each.pod.metadata.namespace,
            "name": each.pod.metadata.name,
            "node": each.node,
            "reason": each.reason,
            "status": each.status,
        }
        for each in outcomes
    ]
    return msgspec.json.encode({"pods": pods, **more}) + b"\n"


def print_table(outcomes: Sequence[Outcome], nodes: int) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    scheduled = [each for each in outcomes if each.status == "scheduled"]
    _section(
        console,
        ("SCHEDULED", "PODS", "NODES"),
        "green",
        [(name, len(pods), _nodes(pods)) for name, pods in _families(scheduled).items()],
    )
    for status, colour in (("waiting", "yellow"), ("preempted", "red")):
        by_reason: dict[str, list[Outcome]] = {}
        for each in outcomes:
            if each.status == status:
                by_reason.setdefault(_gist(each.reason or ""), []).append(each)
        rows = [
            (name, len(pods), why)
            for why, some in by_reason.items()
            for name, pods in _families(some).items()
        ]
        _section(console, (status.upper(), "PODS", "WHY"), colour, rows)
    totals = Counter(each.status for each in outcomes)
    parts = [f"{totals['scheduled']:,} scheduled", f"{totals['waiting']:,} waiting"]
    parts += [f"{totals['preempted']:,} preempted"] * bool(totals["preempted"])
    parts += [f"{totals['running']:,} already running"] * bool(totals["running"])
    console.print(
        f"{counted(len(outcomes), 'pod')} on {counted(nodes, 'node')}: {', '.join(parts)}.", style="bold"
    )


def _section(
    console: Console, headings: tuple[str, str, str], colour: str, rows: list[tuple[str, int, str]]
) -> None:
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
    console.print(table, "")


def _families(outcomes: list[Outcome]) -> dict[str, list[Outcome]]:
    """Pods go together by gang, by controller, or by names that differ only in a final number."""
    families: dict[str, list[Outcome]] = {}
    for each in outcomes:
        metadata = each.pod.metadata
        if gang := gang_and_role(metadata)[0]:
            families.setdefault(f"gang {gang}", []).append(each)
            continue
        if owner := metadata.controller:
            stem = owner.name.removesuffix(f"-{metadata.labels.get('pod-template-hash')}") + "-"
        else:
            stem = metadata.name.rstrip("0123456789")
        families.setdefault(f"{metadata.namespace}/{stem}*", []).append(each)
    return {name if len(pods) > 1 else pods[0].pod.metadata.key: pods for name, pods in families.items()}


def _nodes(pods: list[Outcome]) -> str:
    counts = Counter(each.node or "" for each in pods)
    shown = (
        sorted(counts)
        if len(counts) <= _MAX_NODES
        else [node for node, _ in counts.most_common(_MAX_NODES - 1)]
    )
    listed = ", ".join(node if counts[node] == 1 else f"{node} ({counts[node]})" for node in shown)
    return listed if len(shown) == len(counts) else f"{listed} and {len(counts) - len(shown):,} more"


def _gist(reason: str) -> str:
    """Without the remarks on preemption, which are long and seldom the point."""
    remarks = r"\. (no new claims to deallocate|still not schedulable|preemption: ).*?(?= Queue root|$)"
    return re.sub(remarks, ".", reason)
