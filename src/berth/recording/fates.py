"""How long each recorded pod ran, and how it ended.

A replay needs that when it starts a pod, which may be days before the recording tells. So it is read ahead,
and kept on disk by the pod's number in order of arrival.
"""

import math
import os
import struct
import tempfile
from collections import OrderedDict, deque
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from berth.model import api
from berth.model.base import InputError
from berth.recording.lines import PREEMPTION, How, encode

# A controller that has not replaced a preempted pod in so many seconds is taken not to.
_REPLACED_WITHIN = 600
_RECORD = struct.Struct("<Bdd")


class End(IntEnum):
    #: It still ran at the end of the recording.
    NONE = 0
    SUCCEEDED = 1
    FAILED = 2
    DELETED = 3
    #: It went without having started.
    WITHDRAWN = 4
    #: A scheduler cut it short, and no one pod is known to have taken over its work.
    PREEMPTED = 5
    #: It took over a preempted pod's work, so its fate is told as that pod's.
    REPLACEMENT = 6
    #: It had not started by the end of the recording.
    WAITING = 7


_ENDS = {"succeeded": End.SUCCEEDED, "failed": End.FAILED, "deleted": End.DELETED, "lost": End.DELETED}


class Fate(NamedTuple):
    end: End
    seconds: float = math.inf
    #: When it ended, in seconds since the epoch.
    time: float = math.inf


@dataclass(slots=True)
class _Work:
    """What one pod was made to do, and after a preemption its replacement."""

    number: int
    #: The UID of the pod that does it now.
    uid: str
    longest: float | None = None


@dataclass(slots=True)
class Life:
    work: _Work
    #: Its replacement would have the same. None if it has no controller.
    likeness: int | None
    bound: float | None = None
    preempted: bool = False


class Fates:
    def __init__(self) -> None:
        self.arrivals = 0
        #: By UID.
        self.alive: dict[str, Life] = {}
        #: How many pods were preempted, and how many of those were replaced.
        self.preempted = self.replaced = 0
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        #: By likeness, the latest last: the work that waits for a replacement, and since when.
        self._orphans: OrderedDict[int | None, deque[tuple[float, _Work]]] = OrderedDict()

    def __getitem__(self, number: int) -> Fate:
        stored = os.pread(self._file.fileno(), _RECORD.size, number * _RECORD.size)
        end, *times = _RECORD.unpack(stored.ljust(_RECORD.size, b"\0"))
        return Fate(End(end), *times) if end else Fate(End.NONE)

    def close(self) -> None:
        self._file.close()

    def arrive(self, pod: api.Pod, time: float) -> None:
        metadata, owner = pod.metadata, pod.metadata.controller
        # With the same of these, it has the same place in the same gang, whichever format that is in.
        marks = owner, metadata.labels, metadata.annotations, pod.spec.workload_ref, pod.spec.scheduling_group
        likeness = hash(encode(marks)) if owner else None
        if work := self._adopt(likeness, time):
            work.uid, self.replaced = pod.key, self.replaced + 1
            self._write(work.number, Fate(End.NONE))
            self._write(self.arrivals, Fate(End.REPLACEMENT))
        self.alive[pod.key] = Life(work or _Work(self.arrivals, pod.key), likeness)
        self.arrivals += 1

    def evict(self, uid: str, reason: str, time: float) -> None:
        life = self.alive[uid]
        if reason == PREEMPTION and life.bound is not None:
            life.preempted, self.preempted = True, self.preempted + 1
            if life.likeness is not None:
                self._orphans.setdefault(life.likeness, deque()).append((time, life.work))
                self._orphans.move_to_end(life.likeness)
        while self._orphans and next(iter(self._orphans.values()))[-1][0] < time - _REPLACED_WITHIN:
            self._orphans.popitem(last=False)

    def end(self, uid: str, how: How, time: float) -> None:
        life = self.alive.pop(uid)
        work = life.work
        if life.bound is not None:
            work.longest = max(work.longest or 0, time - life.bound)
        if work.uid != uid:
            return
        if work.longest is None:
            self._write(work.number, Fate(End.WITHDRAWN))
        else:
            self._write(
                work.number, Fate(End.PREEMPTED if life.preempted else _ENDS[how], work.longest, time)
            )

    def finish(self) -> None:
        """At the end of the recording."""
        for life in self.alive.values():
            if life.bound is None and life.work.longest is None:
                self._write(life.work.number, Fate(End.WAITING))

    def _adopt(self, likeness: int | None, time: float) -> _Work | None:
        waiting, found = self._orphans.get(likeness), None
        while waiting and not found:
            since, work = waiting.popleft()
            found = work if time - since <= _REPLACED_WITHIN else None
        if not waiting:
            self._orphans.pop(likeness, None)
        return found

    def _write(self, number: int, fate: Fate) -> None:
        try:
            os.pwrite(self._file.fileno(), _RECORD.pack(*fate), number * _RECORD.size)
        except OSError as error:
            raise InputError(f"{tempfile.gettempdir()}: {error.strerror}") from None
