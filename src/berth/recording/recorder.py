"""Turns a cluster's changes into a recording's lines. It does no I/O, and is told the time."""

import math
from collections import defaultdict, deque
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from berth.engine.changes import Change, Deleted, Listed, Updated
from berth.model import api
from berth.model.base import ApiObject
from berth.model.kinds import NO_RIGHTS, Kind
from berth.recording import lines, watched
from berth.recording.anonymize import Names
from berth.recording.kept import BY_RESOURCE, kept_of, kept_of_pod, resource_of
from berth.recording.lines import How, Line

# Pods reach a watch at most so many seconds out of the order of their creation.
_DISORDER = 5
# A watch that hangs in silence is noticed within so many seconds.
_SILENCE = 60


@dataclass(slots=True)
class _Life:
    """What has been written of a pod."""

    digest: int
    #: Of its last line.
    time: float
    bound: bool
    evicted: bool = False


class Recorder:
    """Remembers a digest of each object that exists, and nothing of those that have gone."""

    def __init__(self, names: Names) -> None:
        #: How many pods have arrived, and how many gaps there have been, in all runs.
        self.arrivals = self.gaps = 0
        #: The time of the last line that was taken.
        self.written = 0.0
        self.is_synced = False
        self.minor: int | None = None
        self._names = names
        self._lines: list[Line] = []
        self._pods: dict[str, _Life] = {}
        self._digests: dict[str, dict[str, int]] = defaultdict(dict)
        self._undrained: dict[tuple[str, str], float] = {}
        self._unreadable: set[str] = set()
        #: Finished pods stay in a cluster. One that is no newer than these has been recorded, or is too old.
        self._newest: deque[tuple[float, str]] = deque()
        self._newest_uids: set[str] = set()
        self._settled_before = -math.inf
        #: The earliest thing that has been learned late, since the last gap.
        self._earliest_late = math.inf

    @property
    def pods(self) -> int:
        return len(self._pods)

    @property
    def nodes(self) -> int:
        return len(self._digests["nodes"])

    @property
    def held(self) -> int:
        return len(self._lines)

    def recall(self, line: Line) -> None:
        """For each line of the recording that is to be continued."""
        self.written = line.time
        match line:
            case lines.Stored(_, resource, raw) if resource in BY_RESOURCE:
                self._digests[resource][msgspec.json.decode(raw, type=ApiObject).key] = hash(bytes(raw))
            case lines.Removed(_, resource, key):
                self._digests[resource].pop(key, None)
            case lines.Arrived(time, pod):
                self._admit(pod, _Life(_digest(kept_of_pod(pod)), time, bool(pod.spec.node_name)))
            case lines.Changed(_, pod) if pod.key in self._pods:
                self._pods[pod.key].digest = _digest(pod)
            case lines.Bound(_, uid) if uid in self._pods:
                self._pods[uid].bound = True
            case lines.Evicted(_, uid) if uid in self._pods:
                self._pods[uid].evicted = True
            case lines.Ended(_, uid):
                self._pods.pop(uid, None)
            case lines.Release(_, minor):
                self.minor = minor
            case lines.Synced(time):
                self._open_history(time)
            case lines.Gap():
                self.gaps += 1
        self._forget_settled()

    def note(self, line: Line) -> None:
        self._lines.append(line)

    def note_gap(self, since: float, now: float, why: str) -> None:
        """After what was learned late has been taken, since that may show the gap to have begun sooner."""
        if self.is_synced:
            since = min(since, max(self._earliest_late, since - _SILENCE))
            self.gaps, self._earliest_late = self.gaps + 1, math.inf
            self.note(lines.Gap(now, round(since, 3), why))

    def note_release(self, minor: int | None, now: float) -> None:
        if minor and minor != self.minor:
            self.minor = minor
            self.note(lines.Release(now, minor))

    def sync(self, now: float) -> None:
        self.note(lines.Synced(now))
        self._open_history(now)

    def take(self, kind: Kind, change: Change, now: float, late: bool) -> None:
        """A `late` change is known from a list, or after a pause, so only the object can say when it was."""
        is_pod, resource = kind.type is watched.Pod, resource_of(kind)
        match change:
            case Updated(watched.Pod() as pod):
                self._take_pod(pod, now, late)
            case Updated(other):
                self._take_object(resource, other, now, late)
            case Deleted(key=uid) if is_pod:
                self._end(uid, "deleted", self._guess(now) if late else now)
            case Deleted(key=key):
                self._remove(resource, self._names.key(kind, key), now)
            case Listed(keys=uids) if is_pod:
                for uid in [each for each in self._pods if each not in uids]:
                    self._end(uid, "lost", self._guess(now))
            case Listed(keys=keys, unreadable=why):
                present = {self._names.key(kind, key) for key in keys}
                for key in [each for each in self._digests[resource] if each not in present]:
                    self._remove(resource, key, now)
                if why.startswith(NO_RIGHTS) and resource not in self._unreadable:
                    self._unreadable.add(resource)
                    self.note(lines.Unreadable(now, resource, why))
        if is_pod and not late:
            self._forget_settled()

    def drain(self) -> list[Line]:
        """The new lines, in order of time."""
        taken, self._lines = sorted(self._lines, key=attrgetter("time")), []
        self._undrained.clear()
        for index, line in enumerate(taken):
            self.written = max(self.written, round(line.time, 3))
            taken[index] = replace(line, time=self.written)
        return taken

    def _take_object(self, resource: str, given: ApiObject, now: float, late: bool) -> None:
        kept, digests = self._names.of(kept_of(given)), self._digests[resource]
        text = lines.encode(kept)
        if (before := digests.get(kept.key)) != hash(text):
            digests[kept.key] = hash(text)
            when = self._when(given.metadata.creation_timestamp if before is None else None, now, late)
            self.note(lines.Stored(self._in_turn(resource, kept.key, when), resource, msgspec.Raw(text)))

    def _remove(self, resource: str, key: str, now: float) -> None:
        if self._digests[resource].pop(key, None) is not None:
            self.note(lines.Removed(self._in_turn(resource, key, now), resource, key))

    def _in_turn(self, resource: str, key: str, when: float) -> float:
        """What is learned late of an object must not come before what was known of it already."""
        when = self._undrained[resource, key] = max(when, self._undrained.get((resource, key), when))
        return when

    def _take_pod(self, pod: watched.Pod, now: float, late: bool) -> None:
        life, node = self._pods.get(pod.key), pod.spec.node_name
        if life is None and (pod.is_stand_in or (pod.status.finished and not self._was_missed(pod))):
            return
        kept = self._names.of(kept_of_pod(pod))
        scheduled = pod.status.condition("PodScheduled")
        bound_at = scheduled.last_transition_time if scheduled and node else None
        if life is None:
            life = self._arrive(pod, kept, now, late)
        elif life.digest != (digest := _digest(kept)):
            life.digest = digest
            # What comes with a binding, such as the labels of the node's zone, follows from the decision.
            if late or life.bound or not node:
                stamp = None if life.bound else bound_at
                self._write(life, lines.Changed(self._when(stamp, now, late), kept))
        if node and not life.bound:
            life.bound = True
            self._write(life, lines.Bound(self._when(bound_at, now, late), pod.key, self._names.text(node)))
        if (eviction := pod.eviction) and not life.evicted:
            life.evicted, when = True, self._when(eviction.last_transition_time, now, late)
            self._write(life, lines.Evicted(when, pod.key, self._names.reason(eviction.reason)))
        if pod.status.finished:
            how: How = "succeeded" if pod.status.phase == "Succeeded" else "failed"
            # A kubelet reports a pod that it was told to stop as failed or succeeded, too.
            stopped = pod.metadata.deletion_timestamp is not None
            self._end(pod.key, "deleted" if stopped else how, self._when(pod.finished_at, now, late))

    def _arrive(self, pod: watched.Pod, kept: api.Pod, now: float, late: bool) -> _Life:
        """One that comes with its node ran already at the start, or never went through a scheduler."""
        owner, node = pod.metadata.controller, pod.spec.node_name
        with_node = bool(node) and (not (late and self.is_synced) or bool(owner and owner.kind == "Node"))
        life = _Life(_digest(kept), self._when(pod.metadata.creation_timestamp, now, late), with_node)
        if with_node:
            status = replace(kept.status, phase="Running", start_time=pod.status.start_time)
            kept = api.Pod(kept.metadata, replace(kept.spec, node_name=self._names.text(node)), status)
        self._admit(kept, life)
        self.note(lines.Arrived(life.time, kept, missed=pod.status.finished))
        return life

    def _admit(self, pod: api.Pod, life: _Life) -> None:
        self._pods[pod.key] = life
        self.arrivals += 1
        if (created := _created(pod)) >= self._settled_before:
            self._newest.append((created, pod.key))
            self._newest_uids.add(pod.key)

    def _end(self, uid: str, how: How, when: float) -> None:
        if life := self._pods.pop(uid, None):
            self._write(life, lines.Ended(when, uid, how))

    def _write(self, life: _Life, line: Line) -> None:
        life.time = max(life.time, line.time)
        self.note(replace(line, time=life.time))

    def _was_missed(self, pod: watched.Pod) -> bool:
        return self.is_synced and _created(pod) >= self._settled_before and pod.key not in self._newest_uids

    def _open_history(self, now: float) -> None:
        self.is_synced, self._settled_before = True, max(self._settled_before, now)

    def _forget_settled(self) -> None:
        """Only while pods come in order. It goes by the API server's clock, which may not be ours."""
        if self._newest:
            self._settled_before = max(self._settled_before, self._newest[-1][0] - _DISORDER)
        while self._newest and self._newest[0][0] < self._settled_before:
            self._newest_uids.discard(self._newest.popleft()[1])

    def _when(self, stamp: datetime | None, now: float, late: bool) -> float:
        if not (late and self.is_synced):
            return now
        if stamp is None:
            return self._guess(now)
        # The API server drops fractions of a second.
        self._earliest_late = min(self._earliest_late, stamp.timestamp() + 1)
        return min(max(stamp.timestamp() + 0.5, self.written), now)

    def _guess(self, now: float) -> float:
        """For what happened at some time in a gap."""
        return (self.written + now) / 2 if self.is_synced else now


def _digest(pod: api.Pod) -> int:
    return hash(lines.encode(pod))


def _created(pod: api.Pod) -> float:
    created = pod.metadata.creation_timestamp
    return created.timestamp() if created else 0
