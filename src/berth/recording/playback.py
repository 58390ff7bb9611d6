"""Replays a recording: with Berth deciding, or as it really went. A pod that has left is forgotten."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

from msgspec.structs import replace

from berth.dialects.catalog import DIALECT_KEYS
from berth.engine.changes import FeaturesSet, Updated
from berth.model import api
from berth.model.base import ApiObject, InputError
from berth.model.claims import NO_CLAIMS, claims_of
from berth.model.features import Features
from berth.model.shape import DEFAULT_SCHEDULER
from berth.recording import lines
from berth.recording.fates import End, Fate
from berth.recording.kept import BY_RESOURCE
from berth.recording.lines import PREEMPTION, Line
from berth.recording.other_nodes import comes_with_nodes
from berth.recording.recording import Recording, on_node
from berth.recording.scenery import Scenery
from berth.simulate.manifests import Manifest, Manifests
from berth.simulate.replay import ARRIVAL, Ending, Replay
from berth.simulate.simulation import Outcome, Setup, Status
from berth.simulate.tally import GPUS, Stint

_MAX_FAULTS = 10
_NEVER = Ending(math.inf, "finished")
_ENDINGS: dict[End, tuple[Status, str | None]] = {
    End.SUCCEEDED: ("finished", None),
    End.FAILED: ("failed", "it failed in the recording"),
    End.DELETED: ("deleted", "it was deleted in the recording"),
    End.PREEMPTED: ("deleted", "it has run as long as it did before it was preempted in the recording"),
}
_ENDS = {"succeeded": End.SUCCEEDED, "failed": End.FAILED}
#: Keeps the scheduler off a pod that is to be bound as it really was.
_AS_RECORDED = api.Named("berth/as-recorded")


class Playback(Replay):
    def __init__(
        self,
        recording: Recording,
        manifests: Manifests,
        setup: Setup,
        rules: Callable[[int], Features],
        on_other_nodes: bool = False,
    ) -> None:
        """The manifests are the recording's snapshot, with any what-ifs. `rules` are those of a release."""
        #: Given each pod as it leaves for good, with its lives.
        self.on_gone: Callable[[Outcome, Sequence[Stint]], None] = lambda *_: None
        #: The first few objects that could not be used, and how many could not.
        self.faults: list[str] = []
        self.skipped = 0
        #: Pods that were really preempted, and here ran out their recorded time.
        self.cut_short = 0
        self._recording, self._rules = recording, rules
        self._profiles = {each.name for each in setup.settings.profiles}
        self._follows_queues = setup.queues is recording.queues
        self._given = {(type(e.object).__name__, e.object.key) for e in manifests.all if not e.stored}
        self.on_other_nodes = on_other_nodes
        first = [e for e in recording.snapshot.objects if isinstance(e, api.Pod) and not self._is_replaced(e)]
        aliases = {pod.key: pod.metadata.key for pod in first}
        self._fates = {alias: recording.first_fates[uid] for uid, alias in aliases.items()}
        #: By UID, the pods that start and end when they really did, and whether each is being preempted.
        self._as_recorded = {aliases[pod.key]: False for pod in first if not self._schedules(pod)}
        self._drained = _cordoned(manifests.of(api.Node)) - _cordoned(recording.snapshot.objects)
        self._gone: list[str] = []
        self._caveats: dict[str, str] = {}
        self._statuses: Counter[Status] = Counter()
        self._lost_a_pod = False
        super().__init__(manifests, setup, until=recording.seconds)
        self.pods += recording.pods - len(recording.first_fates)
        self._scenery = Scenery(
            self.simulation, self._observer, aliases, self._as_recorded.__contains__, self._admit
        )
        for outcome in self.simulation.outcomes.values():
            self._scenery.pod_came(outcome.pod)
        self._number = recording.first_number
        self._lines = (each for each in recording.history() if not isinstance(each, lines.Alive))
        self._next = next(self._lines, None)
        self._at(0, ARRIVAL, self._feed)
        self._at(recording.seconds, ARRIVAL, lambda: None)

    def statuses(self) -> Counter[Status]:
        return self._statuses + super().statuses()

    def caveats(self) -> list[str]:
        """Each cause once, with the first pods that had it."""
        self._take_caveats()
        return list(self._caveats.values())

    def leaves_pods_pending(self) -> bool:
        return self._lost_a_pod or super().leaves_pods_pending()

    def _schedules(self, pod: api.Pod) -> bool:
        return (pod.spec.scheduler_name or DEFAULT_SCHEDULER) in self._profiles

    def _is_replaced(self, recorded: ApiObject) -> bool:
        """Whether a what-if has put something else in its place."""
        is_given = (type(recorded).__name__, recorded.key) in self._given
        return is_given or (self.on_other_nodes and comes_with_nodes(recorded))

    def _decide(self) -> None:
        self.tally.advance(self._elapsed)
        self._settle()
        # A node or a gang that goes with its last pod may let other pods move.
        while self._forget_gone():
            self._settle()

    def _settle(self) -> None:
        self.simulation.settle()

    def _conclude(self) -> None:
        self.horizon = self._until
        for uid, stints in self.stints.items():
            self._count_guesses(uid, stints)

    def _count_guesses(self, uid: str, stints: Sequence[Stint]) -> None:
        if self._end_of(uid) in (End.WITHDRAWN, End.WAITING):
            ran = [(each, min(each.ended, self._until) - each.started) for each in stints if each.node]
            self.guessed += sum(seconds * dict(each.holding).get(GPUS, 0) for each, seconds in ran)

    def _take_caveats(self) -> None:
        """A pod's go with it, so they are taken as it comes."""
        for caveat in self.simulation.take_caveats():
            if len(self._caveats) < _MAX_FAULTS:
                self._caveats.setdefault(caveat.partition(": ")[2], caveat)

    def _forget_gone(self) -> bool:
        gone, self._gone = self._gone, []
        for uid in gone:
            outcome, stints = self.simulation.outcomes.pop(uid), self.stints.pop(uid)
            self._statuses[outcome.status] += 1
            self._lost_a_pod |= self._wants_a_node(outcome)
            self._scenery.pod_left(uid, stints[-1].job.gang)
            self._count_guesses(uid, stints)
            self.on_gone(outcome, stints)
            self._forget(uid)
        self._scenery.end_instant()
        return bool(gone)

    def _forget(self, uid: str) -> None:
        for table in (self._sources, self._fates, self._as_recorded):
            table.pop(uid, None)

    def _moved(self, outcome: Outcome) -> None:
        super()._moved(outcome)
        uid = outcome.pod.key
        if uid not in self.tally.open and not (
            outcome.status == "preempted" and self._comes_back(outcome.pod)
        ):
            self._gone.append(uid)

    def _ending(self, given: api.Pod) -> Ending:
        if given.key in self._as_recorded:
            return _NEVER
        if (fate := self._fates.get(given.key)) is None:
            return super()._ending(given)
        if fate.end is End.PREEMPTED:
            # It had more to do, so it must not be gone before the pod that it made room for comes.
            return Ending(max(fate.seconds, fate.time - self.simulation.now), *_ENDINGS[fate.end])
        if fate.end in _ENDINGS:
            return Ending(fate.seconds, *_ENDINGS[fate.end])
        return Ending(super()._ending(given).after, "finished", "it has run to its time limit")

    def _end(self, stint: Stint, ending: Ending) -> None:
        self.cut_short += stint.ended == math.inf and self._end_of(stint.uid) is End.PREEMPTED
        super()._end(stint, ending)

    def _comes_back(self, pod: api.Pod) -> bool:
        """Whatever followed a real preemption arrives by itself."""
        is_ours = pod.key not in self._as_recorded and self._end_of(pod.key) is not End.PREEMPTED
        return is_ours and super()._comes_back(pod)

    def _end_of(self, uid: str) -> End:
        return self._fates.get(uid, Fate(End.NONE)).end

    def _feed(self) -> None:
        self.tally.advance(self._elapsed)
        while self._next and (due := round(self._next.time - self.began, 3)) <= self._elapsed:
            self._play(self._next)
            self._next = next(self._lines, None)
        self._take_caveats()
        if self._next:
            self._at(due, ARRIVAL, self._feed)

    def _play(self, line: Line) -> None:
        match line:
            case lines.Arrived(_, pod, missed):
                self._take_arrival(self._renamed(pod), missed)
            case lines.Changed(_, pod) if (uid := self._scenery.alias(pod.key)) in self.tally.open:
                with self._passing_over(pod):
                    self._change(uid, self._renamed(pod))
            case lines.Bound() | lines.Evicted() | lines.Ended():
                if (uid := self._scenery.alias(line.uid)) in self.tally.open:
                    self._follow(uid, line)
            case lines.Stored() if (found := self._recording.object_in(line)) and not self._is_replaced(
                found
            ):
                with self._passing_over(found):
                    self._store(found)
            case lines.Removed(_, resource, key) if kind := BY_RESOURCE.get(resource):
                if (held := self.simulation.all(kind.type).get(key)) and not self._is_replaced(held):
                    self._scenery.remove(kind.type, key)
            case lines.Release(_, minor):
                self.simulation.apply(FeaturesSet(self._rules(minor)))

    def _renamed(self, pod: api.Pod) -> api.Pod:
        return replace(pod, metadata=self._scenery.renamed(pod.metadata, self._scenery.alias(pod.key)))

    def _take_arrival(self, pod: api.Pod, missed: bool) -> None:
        uid, fate = pod.key, self._recording.fates[self._number]
        self._number += 1
        if uid in self.simulation.outcomes:
            raise InputError(f"{self._recording.name}: pod {pod.metadata.key} needs a UID of its own")
        is_ours = self._schedules(pod) and not pod.spec.node_name
        if self._is_replaced(pod) or (is_ours and fate.end is End.REPLACEMENT):
            self.arrived += 1
            return
        if not is_ours:
            self._as_recorded[uid] = False
        elif missed and not _stands_alone(pod):
            self._as_recorded[uid] = False
            pod = replace(pod, spec=replace(pod.spec, scheduling_gates=(_AS_RECORDED,)))
        self._fates[uid] = fate
        with self._passing_over(pod):
            self._arrive(pod, Manifest(self._recording.name, pod, stored=True))
            self._scenery.pod_came(pod)
        if uid not in self.simulation.outcomes:
            self._forget(uid)

    def _change(self, uid: str, pod: api.Pod) -> None:
        outcome, stint = self.simulation.outcomes[uid], self.tally.open[uid]
        since = outcome.pod.status.start_time or self._time_of(stint.started)
        self.simulation.apply(Updated(on_node(pod, stint.node, since)))
        outcome.pod = on_node(pod, outcome.pod.spec.node_name, since)
        self._scenery.pod_came(pod)
        self._observer.measure(uid)

    def _time_of(self, elapsed: float) -> datetime:
        return datetime.fromtimestamp(self.began + min(elapsed, self._elapsed), UTC)

    def _follow(self, uid: str, line: lines.Bound | lines.Evicted | lines.Ended) -> None:
        if uid not in self._as_recorded:
            if isinstance(line, lines.Ended) and self._end_of(uid) is End.WITHDRAWN:
                self.simulation.end(uid, *_ENDINGS[End.DELETED])
        elif isinstance(line, lines.Evicted):
            self._as_recorded[uid] = line.reason == PREEMPTION and bool(self.tally.open[uid].node)
        elif isinstance(line, lines.Bound):
            if line.node and not self.tally.open[uid].node:
                pod, now = self.simulation.outcomes[uid].pod, self._time_of(self._elapsed)
                self.simulation.apply(Updated(on_node(pod, line.node, now)))
                self.simulation.bind(uid, line.node)
        elif self._as_recorded[uid]:
            self.simulation.end(uid, "preempted", "preempted in the recording")
        else:
            self.simulation.end(uid, *_ENDINGS[_ENDS.get(line.how, End.DELETED)])

    def _store(self, found: ApiObject) -> None:
        if isinstance(found, api.ConfigMap):
            if self._follows_queues and (queues := self._recording.queues_in(found)):
                self.simulation.configure(queues)
        elif isinstance(found, api.Node) and found.key in self._drained:
            self._scenery.put(replace(found, spec=self.simulation.all(api.Node).get(found.key, found).spec))
        else:
            self._scenery.put(found)

    def _admit(self, found: ApiObject) -> None:
        self.loader.add(Manifest(self._recording.name, found, stored=True))

    @contextmanager
    def _passing_over(self, given: ApiObject) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.skipped += 1
            if len(self.faults) < _MAX_FAULTS:
                self.faults.append(str(Manifest(self._recording.name, given).fault(str(error))))


class AsRecorded(Playback):
    """Decides nothing. It is measured as any replay is, so that the two can be compared."""

    def _schedules(self, pod: api.Pod) -> bool:
        return False

    def _settle(self) -> None:
        self.simulation.scheduler.stand_by(self.simulation.now)

    def _next_due(self) -> float:
        return self._events[0][0] if self._events else math.inf

    def _conclude(self) -> None:
        super()._conclude()
        for outcome in self.simulation.outcomes.values():
            outcome.reason = None if outcome.node else "it had no node when the recording ended"


def _stands_alone(pod: api.Pod) -> bool:
    """Whether it needs no other object, which might have gone before it was seen."""
    is_marked = not DIALECT_KEYS.isdisjoint([*pod.metadata.labels, *pod.metadata.annotations])
    return claims_of(pod) is NO_CLAIMS and not (
        is_marked or pod.spec.workload_ref or pod.spec.scheduling_group
    )


def _cordoned(objects: Sequence[ApiObject]) -> set[str]:
    return {each.key for each in objects if isinstance(each, api.Node) and each.spec.unschedulable}
