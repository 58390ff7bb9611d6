"""Why pods were evicted and for whom, from the Events that Berth has left."""

from datetime import UTC, datetime

from msgspec.structs import replace

from berth.engine.actions import Cause as EvictionCause
from berth.explain.case import Cause
from berth.explain.results import Eviction, Explanation
from berth.model import api
from berth.model.base import InputError
from berth.model.evictions import Event, EvictionRecord
from berth.model.jobs import JobRetries
from berth.model.words import duration, listed
from berth.simulate.manifests import Manifests
from berth.simulate.simulation import Simulation

#: How many are shown for one pod, gang or Job.
_MAX_SHOWN = 10
_LONG_AGO = datetime.fromtimestamp(0, UTC)


class History:
    def __init__(self, manifests: Manifests) -> None:
        #: The latest first. The API server keeps Events for an hour, unless it is told otherwise.
        self.evictions: list[Eviction] = []
        #: What is wrong with the records that had to be left out.
        self.faults: list[str] = []
        for event in manifests.of(Event):
            try:
                if record := EvictionRecord.stored_in(event):
                    self.evictions.append(_eviction(event, record))
            except InputError as error:
                self.faults.append(f"Event {event.key}: {error}")
        self.evictions.sort(key=lambda each: each.time or _LONG_AGO, reverse=True)

    def explain(self, given: str, namespace: str) -> Explanation | None:
        """For what is no unfinished pod: NAME, KIND/NAME or NAMESPACE/NAME, of a pod, gang or controller."""
        prefix, _, name = given.rpartition("/")
        readings = [(namespace, prefix.partition(".")[0].lower()), *([(prefix, "")] if prefix else [])]
        for space, kind in readings:
            if found := [
                each for each in self.evictions if each.namespace == space and _names(each, kind, name)
            ]:
                summary = _summary(found[0], name)
                return Explanation(space, name, "Evicted", summary, evictions=found[:_MAX_SHOWN])
        return None

    def add_to(self, explanation: Explanation, pod: api.Pod) -> Explanation:
        """A pod may wait, or have started late, because its controller made it in the place of a victim."""
        metadata, owner = pod.metadata, pod.metadata.controller
        here = [each for each in self.evictions if each.namespace == metadata.namespace]
        found = [
            e for e in here if metadata.name in e.pods or (owner and f"{owner.kind}/{owner.name}" in e.owners)
        ]
        created = metadata.creation_timestamp or _LONG_AGO
        own = next((e for e in found if metadata.name in e.pods and (e.time or created) >= created), None)
        if own and metadata.deletion_timestamp:
            explanation = replace(
                explanation, cause="Evicted", summary=_summary(own, metadata.name), scores=[]
            )
        return replace(explanation, evictions=found[:_MAX_SHOWN])


def warnings(manifests: Manifests, simulation: Simulation, pod: api.Pod) -> list[str]:
    """A gang is evicted whole, and each of its pods then counts as a failure of its Job."""
    owner, gang = pod.metadata.controller, simulation.view.gang(simulation.outcomes[pod.key].gang)
    found = manifests.find(JobRetries, f"{pod.metadata.namespace}/{owner.name}") if owner else None
    if not (owner and owner.kind == "Job" and gang and found and isinstance(job := found.object, JobRetries)):
        return []
    owners = (each.shape.controller for each in gang.members.values() if not each.terminating)
    why = job.failure_by_eviction(sum(each is not None and each.name == owner.name for each in owners))
    advice = "Give it a podFailurePolicy that ignores the condition DisruptionTarget."
    return [f"One eviction of its gang would fail the Job {owner.name}: {why}. {advice}"] if why else []


def planned(simulation: Simulation, uid: str, now: float) -> Cause | None:
    """For a pod that has got its node in the simulation: the evictions that its scheduler has yet to make."""
    outcome = simulation.outcomes[uid]
    when, eviction = simulation.evictions.get(outcome.gang or uid, (now, None))
    if eviction is None or when <= now or eviction.cause is not EvictionCause.GUARANTEE:
        return None
    victims = listed((each.key for each in eviction.victims), most=8)
    detail = f"in {duration(when - now)} it will evict {victims}, and then start on {outcome.node}"
    return Cause("Reclaiming", "It waits until its queue may take back its guarantee", detail)


def _eviction(event: Event, record: EvictionRecord) -> Eviction:
    return Eviction(
        time=event.metadata.creation_timestamp,
        namespace=event.metadata.namespace,
        cause=record.cause,
        asker=record.asker,
        asker_queue=record.asker_queue or None,
        queue=record.queue or None,
        count=record.count,
        pods=record.pods,
        owners=list(record.owners),
        text=record.note,
    )


def _names(eviction: Eviction, kind: str, name: str) -> bool:
    """An empty `kind` stands for any."""
    subjects = [*[("pod", each) for each in eviction.pods], *[e.partition("/")[::2] for e in eviction.owners]]
    return any(own == name and kind in ("", each.lower(), f"{each.lower()}s") for each, own in subjects)


def _summary(eviction: Eviction, name: str) -> str:
    when = f"At {eviction.time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC" if eviction.time else "Earlier"
    where = f" It was on node {eviction.pods[name]}." if name in eviction.pods else ""
    return f"{when}, Berth {eviction.text[0].lower()}{eviction.text[1:]}{where}"
