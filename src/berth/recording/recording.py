"""A recording, read through once: how its cluster stood at the start, and what a replay must know ahead."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice

import msgspec
from msgspec.structs import replace

from berth.dialects.yunikorn.config import queues_in
from berth.model import api
from berth.model.base import ApiObject, InputError, Result
from berth.model.queues import QueueConfig
from berth.model.shape import DEFAULT_SCHEDULER
from berth.recording import lines
from berth.recording.fates import Fate, Fates
from berth.recording.files import Reader
from berth.recording.kept import BY_RESOURCE, QUEUE_FILE, resource_of
from berth.recording.lines import PREEMPTION, Line
from berth.simulate.manifests import Snapshot

_MAX_SCHEDULERS = 100


class Gap(Result):
    """In seconds from the start."""

    start: float
    end: float
    why: str


class Recording:
    def __init__(self, reader: Reader, on_arrival: Callable[[int], None] = lambda _: None) -> None:
        self.name = reader.name
        #: In seconds since the epoch.
        self.began = self.ended = 0.0
        self.is_anonymized = False
        #: The cluster at the start.
        self.snapshot = Snapshot()
        #: The fates of the pods in it, by UID.
        self.first_fates: dict[str, Fate] = {}
        #: How many pods had arrived by then. Those in `history` are numbered on from there.
        self.first_number = 0
        self.pods = 0
        self.fates = Fates()
        #: How many pods name each.
        self.schedulers: Counter[str] = Counter()
        #: The first that can be read.
        self.queues: QueueConfig | None = None
        self.gaps: list[Gap] = []
        #: The releases that the cluster ran, in turn.
        self.minors: list[int] = []
        #: Why each of some resources is missing.
        self.missing: dict[str, str] = {}
        #: Pods that went without having started, went in a gap, and were evicted by no scheduler.
        self.withdrawn = self.lost = self.disrupted = 0
        self.nodes_added = self.nodes_removed = 0
        self._reader = reader
        self._opening_lines = self._line_count = 0
        self._nodes: set[str] = set()
        remaining = reader.lines()
        numbers = self._read_opening(remaining)
        for line in remaining:
            self._line_count += 1
            self._read(line)
            on_arrival(self.pods)
        self.fates.finish()
        self.first_fates = {uid: self.fates[number] for uid, number in numbers.items()}
        self.torn = reader.torn

    @property
    def seconds(self) -> float:
        return round(self.ended - self.began, 3)

    def all_lines(self) -> Iterator[Line]:
        """The file may be growing, so each pass reads as far as the first did."""
        return self._reader.lines(self._line_count)

    def history(self) -> Iterator[Line]:
        """All that happened after the start."""
        return islice(self.all_lines(), self._opening_lines, None)

    def object_in(self, line: lines.Stored) -> ApiObject | None:
        """None for one of a kind that this release does not know."""
        if (kind := BY_RESOURCE.get(line.resource)) is None:
            self.missing[line.resource] = "this release of Berth does not know the kind"
            return None
        try:
            return msgspec.json.decode(line.object, type=kind.type)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{self.name}: one of its {line.resource}: {error}") from None

    def _read_opening(self, remaining: Iterator[Line]) -> dict[str, int]:
        """Returns the number of each pod that was there at the start, by UID."""
        objects: dict[tuple[str, str], ApiObject] = {}
        pods: dict[str, api.Pod] = {}
        for line in remaining:
            self._line_count = self._opening_lines = self._line_count + 1
            self._read(line)
            match line:
                case lines.Stored(_, resource) if found := self.object_in(line):
                    objects[resource, found.key] = found
                case lines.Removed(_, resource, key):
                    objects.pop((resource, key), None)
                case lines.Arrived(_, pod):
                    pods[pod.key] = pod
                case lines.Changed(_, pod) if before := pods.get(pod.key):
                    pods[pod.key] = on_node(pod, before.spec.node_name, before.status.start_time)
                case lines.Bound(time, uid, node) if uid in pods:
                    pods[uid] = on_node(pods[uid], node, datetime.fromtimestamp(time, UTC))
                case lines.Ended(_, uid):
                    pods.pop(uid, None)
                case lines.Synced(time):
                    self._begin(time)
                    known = [each for each in objects.values() if not isinstance(each, api.ConfigMap)]
                    self.snapshot.objects = [*known, *pods.values()]
                    return {uid: self.fates.alive[uid].work.number for uid in pods}
        raise InputError(f"{self.name}: ends before the cluster had been read whole; run berth record again")

    def _begin(self, time: float) -> None:
        self.began, self.first_number, self.pods = time, self.fates.arrivals, len(self.fates.alive)
        self.minors = self.minors[-1:]
        self.snapshot.minor = self.minors[0] if self.minors else None
        self.snapshot.unreadable = {
            BY_RESOURCE[e]: why for e, why in self.missing.items() if e in BY_RESOURCE
        }
        self.withdrawn = self.lost = self.nodes_added = self.nodes_removed = 0
        for life in self.fates.alive.values():
            life.bound = None if life.bound is None else time

    def _read(self, line: Line) -> None:
        self.ended, alive = line.time, self.fates.alive
        match line:
            case lines.Arrived(time, pod):
                self._arrive(pod, time)
            case lines.Bound(time, uid) if uid in alive:
                alive[uid].bound = time
            case lines.Evicted(time, uid, reason) if uid in alive and self.began:
                self.disrupted += reason != PREEMPTION
                self.fates.evict(uid, reason, time)
            case lines.Ended(time, uid, how) if uid in alive:
                self.withdrawn += alive[uid].bound is None
                self.lost += how == "lost"
                self.fates.end(uid, how, time)
            case lines.Stored():
                self._store(line)
            case lines.Removed(_, "nodes", key) if key in self._nodes:
                self._nodes.remove(key)
                self.nodes_removed += 1
            case lines.Gap(time, since, why) if self.began:
                self._add_gap(max(since - self.began, 0), time - self.began, why)
            case lines.Unreadable(_, resource, why):
                self.missing[resource] = why
            case lines.Release(_, minor) if [minor] != self.minors[-1:]:
                self.minors.append(minor)
            case lines.Started():
                self.is_anonymized = bool(line.anonymized)

    def _arrive(self, pod: api.Pod, time: float) -> None:
        if not pod.key or pod.key in self.fates.alive:
            raise InputError(f"{self.name}:{self._line_count}: pod {pod.metadata.key} needs a UID of its own")
        self.fates.arrive(pod, time)
        self.fates.alive[pod.key].bound = time if pod.spec.node_name else None
        self.pods += 1
        name = pod.spec.scheduler_name or DEFAULT_SCHEDULER
        if name in self.schedulers or len(self.schedulers) < _MAX_SCHEDULERS:
            self.schedulers[name] += 1

    def _store(self, line: lines.Stored) -> None:
        found = self.object_in(line)
        if isinstance(found, api.Node):
            self.nodes_added += found.key not in self._nodes
            self._nodes.add(found.key)
        elif line.resource == resource_of(QUEUE_FILE) and not (self.queues and self.began):
            self.queues = self.queues_in(found) or self.queues

    def queues_in(self, found: ApiObject | None) -> QueueConfig | None:
        """None if it is not a good queue file, so that the last good one stays."""
        with suppress(InputError):
            return queues_in(found, self.name) if isinstance(found, api.ConfigMap) else None
        return None

    def _add_gap(self, start: float, end: float, why: str) -> None:
        while self.gaps and self.gaps[-1].end >= start:
            earlier = self.gaps.pop()
            start, why = min((earlier.start, earlier.why), (start, why))
        self.gaps.append(Gap(round(start, 3), round(end, 3), why))


def on_node(pod: api.Pod, node: str, since: datetime | None) -> api.Pod:
    """As it is, if there is no node."""
    status = replace(pod.status, phase="Running", start_time=since)
    return api.Pod(pod.metadata, replace(pod.spec, node_name=node), status) if node else pod
