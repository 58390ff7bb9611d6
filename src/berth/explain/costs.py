"""What a pod's start takes from others: evictions, and quota."""

from collections.abc import Iterator

from berth.dialects.unhonoured import KAI_QUEUE
from berth.dialects.volcano.groups import QUEUE_NAME
from berth.dialects.yunikorn.metadata import enrolment_of
from berth.explain.results import QuotaUse
from berth.model import api
from berth.model.words import counted, listed
from berth.simulate.simulation import Simulation

_OTHER_MARKS = ("volcano.sh/queue-name", QUEUE_NAME, KAI_QUEUE)


def evictions(simulation: Simulation, uid: str) -> tuple[list[str], list[str]]:
    """For a placed pod: those evicted for it or its gang, and those evicted from their nodes for others."""
    placed = simulation.cluster.placed
    gang = simulation.view.gang(placed[uid].pods[uid].shape.gang)
    members = {uid, *(gang.members if gang else ())}
    nodes = {placed[each].name for each in members if each in placed}
    own, others = list[str](), list[str]()
    for key, outcome in simulation.outcomes.items():
        if outcome.preemptor in members:
            own.append(key)
        elif outcome.preemptor and (outcome.moved_from or outcome.pod.spec.node_name) in nodes:
            others.append(key)
    return sorted(own), sorted(others)


def quota_use(simulation: Simulation, uid: str) -> QuotaUse | None:
    """For a placed pod. None if it is in no queue, and names none."""
    if simulation.ledger is None:
        named = _queue_named_by(simulation.outcomes[uid].pod)
        return QuotaUse(named, checked=False) if named else None
    if (app := simulation.ledger.application_of.get(uid)) is None:
        return None
    queue = app.queue
    guaranteed = dict(queue.bounds.guaranteed)
    beyond = {name for name in app.used if queue.used.get(name, 0) > guaranteed.get(name, 0)}
    lent = [
        (other.path, name)
        for other in queue.lineage[-1].subtree()
        for name, amount in other.bounds.guaranteed
        if name in beyond and other not in queue.lineage and other.used.get(name, 0) < amount
    ]
    return QuotaUse(queue.path, True, sorted({name for _, name in lent}), sorted({path for path, _ in lent}))


def unchecked_queues(simulation: Simulation) -> Iterator[str]:
    """A warning about the plain label `queue`. The dialects warn of the marks that can mean nothing else."""
    waiting = () if simulation.ledger else (e.pod for e in simulation.outcomes.values() if not e.node)
    if named := [queue for pod in waiting if (queue := pod.metadata.labels.get("queue"))]:
        yield (
            f"quota is not checked, though queues ({listed(sorted(set(named)))}) are named by "
            f"{counted(len(named), 'pod')}: give --queues or --queues-configmap"
        )


def _queue_named_by(pod: api.Pod) -> str:
    marks = pod.metadata.annotations | pod.metadata.labels
    return enrolment_of(pod, "").submission.queue or next(filter(None, map(marks.get, _OTHER_MARKS)), "")
