"""Prints one replay or two, until the simulate command goes through `Runs`."""

from collections.abc import Mapping

from berth.cli import outcomes, results
from berth.cli.queue_table import queues_as_objects
from berth.simulate.replay import Replay
from berth.simulate.scorecard import score


def as_object(replay: Replay) -> dict[str, object]:
    simulation = replay.simulation
    queues = {"queues": queues_as_objects(results.queues_of(replay))} if simulation.ledger else {}
    pods = [outcomes.as_object(each, replay.stints[uid]) for uid, each in simulation.outcomes.items()]
    return {"pods": pods, **queues, "summary": score({"": replay})[0].summary}


def print_replay(replay: Replay) -> None:
    results.print_replay(score({"": replay})[0])


def print_comparison(replays: Mapping[str, Replay]) -> None:
    results.print_comparison(score(replays))
