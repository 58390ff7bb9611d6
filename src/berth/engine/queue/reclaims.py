"""Wakes the units that might take room from other queues.

Who may be evicted depends on every queue's usage, so no hint can tell when that changes.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass

from berth.engine.queue.queued_unit import QueuedUnit, SubQueue
from berth.engine.queue.scheduling_queue import SchedulingQueue
from berth.engine.queue.unschedulable import EquivalenceClass
from berth.quota.admission import Request
from berth.quota.reclaim import Reclaimer, ripe_at

# Waiting units look for new victims at most this often, and each backs off up to the second figure.
_INTERVAL, _MAX_INTERVAL = 1, 10


@dataclass(slots=True)
class _LastLook:
    at: float
    changes: int
    #: It had not waited long enough to take back.
    early: bool
    interval: float


class ReclaimRetries:
    def __init__(self, queue: SchedulingQueue, reclaimer: Reclaimer) -> None:
        #: How often the cluster has changed.
        self.changes = 0
        self._queue = queue
        self._reclaimer = reclaimer
        self._looks: dict[EquivalenceClass, _LastLook] = {}
        self._due = math.inf
        self._woken_at, self._woken_changes = 0.0, 0

    @property
    def due(self) -> float:
        changed = self._looks and self._woken_changes != self.changes
        return min(self._due, self._woken_at + _INTERVAL) if changed else self._due

    def expect(self, alike: EquivalenceClass, request: Request[QueuedUnit], now: float) -> None:
        """For a unit that has just been parked, and has no victims to wait for."""
        before, speaks = self._looks.get(alike), request.owner is (alike.representative or alike.first)
        if (before is None or speaks) and self._reclaimer.could_ever_evict(request):
            interval = min(2 * before.interval, _MAX_INTERVAL) if before else _INTERVAL
            ripe = ripe_at(request)
            self._looks[alike] = _LastLook(now, self.changes, now < ripe, interval)
            self._due = min(self._due, ripe if now < ripe else math.inf)

    def wake(self, now: float) -> None:
        sees_victims: dict[Hashable, bool] = {}
        self._due, self._woken_at, self._woken_changes = math.inf, now, self.changes
        for alike, look in list(self._looks.items()):
            if not alike.entries:
                del self._looks[alike]
            elif request := (alike.representative or alike.first).request:
                due = ripe_at(request) if look.early else math.inf
                due = min(due, look.at + look.interval) if look.changes != self.changes else due
                if due <= now:
                    look.at, look.changes, look.early = now, self.changes, now < ripe_at(request)
                    due = ripe_at(request) if look.early else math.inf
                    if (key := request.likeness) not in sees_victims:
                        sees_victims[key] = self._reclaimer.sees_victims(request)
                    if sees_victims[key]:
                        self._retry(alike, now)
                self._due = min(self._due, due)

    def _retry(self, alike: EquivalenceClass, now: float) -> None:
        entry = alike.representative or alike.first
        if entry.sub_queue is SubQueue.UNSCHEDULABLE:
            alike.representative = entry
            self._queue.retry(entry, now, "VictimsPossible")
