"""`berth queues --check`: what a queue file would change for the pods that there are."""

from collections.abc import Iterator

from berth.model.queues import QueueConfig
from berth.model.words import counted, listed
from berth.quota.survey import over_max_warnings
from berth.simulate.simulation import Simulation


def consequences(simulation: Simulation, config: QueueConfig) -> Iterator[str]:
    """Puts the file in force in the simulation, as an edit would in the scheduler."""
    ledger = simulation.ledger
    assert ledger
    before = {uid: (app.queue.path, app.refusal) for uid, app in ledger.application_of.items()}
    simulation.configure(config)
    fates: dict[str, list[str]] = {}
    for uid, app in ledger.application_of.items():
        old, was_refused = before[uid]
        if app.refusal:
            fate = "" if was_refused else f"would lose queue {old}: {app.refusal}"
        elif app.queue.draining:
            fate = f"would run on in queue {old}, which is removed and would drain"
        else:
            origin = "no queue" if was_refused else f"queue {old}"
            fate = (
                f"would move from {origin} to {app.queue.path}"
                if was_refused or old != app.queue.path
                else ""
            )
        if fate and uid in simulation.outcomes:
            fates.setdefault(fate, []).append(simulation.outcomes[uid].pod.metadata.key)
    yield from over_max_warnings(ledger, "would be")
    for fate, pods in sorted(fates.items()):
        yield f"{counted(len(pods), 'pod')} ({listed(sorted(pods))}) {fate}"
