"""Prints what some replays came to: as tables, or as JSON."""

import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import IO

import msgspec
from rich.table import Table
from rich.text import Text

from berth.cli.outcomes import as_object, print_outcomes, print_totals
from berth.cli.queue_table import print_queues, print_shares, queues_as_objects
from berth.cli.screen import screen
from berth.cli.terminal import printable
from berth.model.words import counted
from berth.quota.survey import QueueState, survey
from berth.recording.playback import Playback
from berth.simulate import figures
from berth.simulate.figures import Row
from berth.simulate.replay import Replay
from berth.simulate.scorecard import Scored
from berth.simulate.simulation import Outcome
from berth.simulate.tally import Stint

_MAX_JOBS = 5
_STYLES = {"better": "green", "worse": "red", "": ""}
_encode = msgspec.json.Encoder().encode


class JsonOutput:
    """Made before the replays run. The pods that they forget are kept on disk until the end."""

    def __init__(self, replays: Iterable[Replay], stack: ExitStack) -> None:
        self._gone: dict[Replay, IO[bytes]] = {}
        for replay in replays:
            if isinstance(replay, Playback):
                self._gone[replay] = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                replay.on_gone = partial(_keep, self._gone[replay])

    def print(self, first: Scored, others: Mapping[str, Scored], more: Mapping[str, object]) -> None:
        out = sys.stdout.buffer
        self._print_fields(first)
        for key, run in others.items():
            out.write(b",%b:" % _encode(key))
            self._print_fields(run)
            out.write(b"}")
        out.write(b"," * bool(more) + _encode(more)[1:] + b"\n")

    def _print_fields(self, run: Scored) -> None:
        """Leaves the object open."""
        out, simulation, stints = sys.stdout.buffer, run.replay.simulation, run.replay.stints
        pods = _encode([as_object(each, stints.get(uid, ())) for uid, each in simulation.outcomes.items()])
        out.write(b'{"pods":[')
        if (gone := self._gone.get(run.replay)) and gone.tell():
            gone.write(b"," * bool(simulation.outcomes))
            gone.seek(0)
            shutil.copyfileobj(gone, out)
        queues = {"queues": queues_as_objects(queues_of(run.replay))} if simulation.ledger else {}
        out.write(pods[1:] + b"," + _encode({**queues, "summary": run.summary, "scorecard": run.card})[1:-1])


def _keep(file: IO[bytes], outcome: Outcome, stints: Sequence[Stint]) -> None:
    file.write(b"," * bool(file.tell()) + _encode(as_object(outcome, stints)))


def queues_of(replay: Replay) -> list[QueueState]:
    view = replay.simulation.view
    until = replay.began + replay.horizon if replay.timed else None
    return survey(view.ledger, view.line(), until) if view.ledger else []


def print_replay(run: Scored) -> None:
    replay, simulation = run.replay, run.replay.simulation
    outcomes = list(simulation.outcomes.values())
    if simulation.ledger and not replay.timed:
        print_queues(queues_of(replay))
        print()
    print_outcomes(outcomes)
    if replay.timed:
        _print_figures([run])
        print_shares(queues_of(replay))
        print()
    print_totals(outcomes, simulation.cluster.nodes.count)


def print_comparison(runs: Sequence[Scored]) -> None:
    _print_figures(runs)
    first, second = (each.replay.simulation.outcomes for each in runs)
    differing = sum(uid not in second or each.node != second[uid].node for uid, each in first.items())
    screen().print(f"\n{differing:,} of {len(first):,} pods fare differently.", style="bold")


def print_playback(runs: Sequence[Scored], about: str, caveats: Sequence[str]) -> None:
    console = screen()
    console.print(printable(about), "", sep="\n")
    _print_figures(runs)
    for run in runs[1:]:
        waiters = [each for each in run.card.waited_longest[:_MAX_JOBS] if each.seconds >= 1]
        if waiters:
            console.print(f"\nWaited longest with {printable(run.name)}", style="bold cyan")
        for each in waiters:
            wait = figures.span(each.seconds) + ", and never started" * (not each.started)
            console.print(f"  {printable(each.job)} ({counted(each.pods, 'pod')}): {wait}")
    console.print("\nWhat a replay cannot know", style="bold cyan")
    notes = Table.grid(padding=(0, 1))
    for caveat in caveats:
        notes.add_row("-", Text(printable(caveat)))
    console.print(notes, "")
    for sentence in figures.verdicts(runs):
        console.print(printable(sentence), style="bold")


def _print_figures(runs: Sequence[Scored]) -> None:
    table = Table(
        box=None,
        pad_edge=False,
        header_style="bold cyan",
        show_header=len(runs) > 1,
        collapse_padding=len(runs) > 2,
    )
    table.add_column("", overflow="fold")
    for index, run in enumerate(runs):
        table.add_column(Text(printable(run.name)), overflow="fold", justify="right")
        if index:
            table.add_column("change", overflow="fold", justify="right")

    def add(title: str, rows: Iterable[Row]) -> None:
        if (rows := list(rows)) and title:
            table.add_row(Text(title, "cyan"))
        for row in rows:
            cells = [Text("  " * bool(title) + printable(row.label)), Text(row.cells[0].text)]
            for cell in row.cells[1:]:
                # With three runs there is room for only one form of a difference.
                both = f"{cell.difference} ({cell.relative})" if len(runs) == 2 else cell.relative
                cells += [
                    Text(cell.text),
                    Text(both if cell.relative else cell.difference, _STYLES[cell.verdict]),
                ]
            table.add_row(*cells)

    add("", [*figures.headline(runs), *figures.totals(runs)])
    add("Use", figures.use(runs).values())
    groups, grouping = figures.by_group(runs), figures.grouping(runs)
    if runs[0].card.seconds:
        for title, parts in (("job size", figures.by_size(runs)), (grouping, groups)):
            add(f"Mean wait by {title}", [each.row("mean") for each in parts if len(parts) > 1])
    if len(groups) > 1:
        unit, rows = figures.group_use(runs, groups)
        add(f"{unit} by {grouping}", rows)
    screen().print(table)
