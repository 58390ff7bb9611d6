"""When waiting pods would start, if nothing else came and each pod ran to its limit or its estimate."""

import math
from dataclasses import dataclass, field

from berth.simulate.simulation import Outcome, Simulation
from berth.state.heap import Heap

#: A forecast stops after this many decisions.
MAX_DECISIONS = 20_000


@dataclass
class Forecast:
    #: By UID, in seconds since the epoch.
    starts: dict[str, float] = field(default_factory=dict)
    #: It stopped at its limit, so that the other pods may still start.
    cut_short: bool = False


def forecast(simulation: Simulation) -> Forecast:
    """Uses the simulation up."""
    found, cluster, ends = Forecast(), simulation.cluster, Heap[str]()

    def expect_end(uid: str) -> None:
        if (
            uid in simulation.outcomes
            and (end := cluster.timeline.end(cluster.placed[uid].pods[uid])) < math.inf
        ):
            ends.push((end,), uid)

    def moved(outcome: Outcome) -> None:
        ends.discard(outcome.pod.key)
        if outcome.status == "scheduled":
            found.starts[outcome.pod.key] = simulation.now
            expect_end(outcome.pod.key)

    simulation.on_move = moved
    for uid in cluster.placed:
        expect_end(uid)
    simulation.settle()
    budget = simulation.decisions + MAX_DECISIONS
    while (first := ends.first()) and simulation.view.counters.waiting:
        if simulation.decisions > budget:
            found.cut_short = True
            break
        timers = simulation.scheduler.timers()
        due = min(first[0][0], timers.reservation, timers.reclaim, timers.moves, timers.expiry)
        simulation.now = max(simulation.now, due)
        while (first := ends.first()) and first[0][0] <= simulation.now:
            simulation.end(first[1], "finished")
        simulation.settle()
    return found
