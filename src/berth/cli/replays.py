"""Prints what a replay came to: alone, beside another, or for JSON."""

from collections.abc import Mapping

from rich.table import Table
from rich.text import Text

from berth.cli.outcomes import as_objects, print_outcomes, print_totals
from berth.cli.queue_table import print_queues, queues_as_objects
from berth.cli.screen import screen
from berth.cli.terminal import printable
from berth.quota.survey import survey
from berth.simulate.figures import side_by_side
from berth.simulate.replay import Replay
from berth.simulate.summary import summarise


def as_object(replay: Replay) -> dict[str, object]:
    simulation = replay.simulation
    queues = {"queues": queues_as_objects(survey(simulation.ledger))} if simulation.ledger else {}
    return {
        "pods": as_objects(simulation.outcomes.values(), replay.stints),
        **queues,
        "summary": summarise(replay),
    }


def print_replay(replay: Replay) -> None:
    simulation, outcomes = replay.simulation, list(replay.simulation.outcomes.values())
    if simulation.ledger and not replay.timed:
        print_queues(survey(simulation.ledger))
        print()
    print_outcomes(outcomes)
    if replay.timed:
        _print_figures({"": replay})
        print()
    print_totals(outcomes, simulation.cluster.nodes.count)


def print_comparison(replays: Mapping[str, Replay]) -> None:
    _print_figures(replays)
    first, second = (each.simulation.outcomes for each in replays.values())
    differing = sum(uid not in second or each.node != second[uid].node for uid, each in first.items())
    screen().print(f"\n{differing:,} of {len(first):,} pods fare differently.", style="bold")


def _print_figures(replays: Mapping[str, Replay]) -> None:
    table = Table(box=None, pad_edge=False, header_style="bold cyan", show_header=len(replays) > 1)
    table.add_column("", overflow="fold")
    for name in replays:
        table.add_column(Text(printable(name)), overflow="fold")
    for row in side_by_side([summarise(each) for each in replays.values()], len(replays) > 1):
        table.add_row(*[Text(printable(cell)) for cell in row])
    screen().print(table)
