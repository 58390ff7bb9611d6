"""Wakes the units for which pods could be moved.

That depends on the room of every node, and on budgets and annotations, so no hint can tell when it changes.
"""

import math
from collections.abc import Hashable

from berth.engine.queue.pending import Pending
from berth.engine.queue.probes import Probes
from berth.engine.queue.queued_unit import QueuedUnit, SubQueue
from berth.state.cluster import Cluster

# Waiting units are looked at after a change, and at most this often.
_INTERVAL = 1


class MoveRetries:
    def __init__(self, cluster: Cluster, pending: Pending, probes: Probes) -> None:
        #: How often the cluster has changed.
        self.changes = 0
        self._cluster = cluster
        self._pending = pending
        self._probes = probes
        self._mover = probes.mover
        #: When each unit was last looked at, and in what state of the cluster.
        self._looks: dict[QueuedUnit, tuple[float, Hashable]] = {}
        self._looked_at = -math.inf
        #: The last state in which all had been.
        self._seen: Hashable = None

    @property
    def due(self) -> float:
        if not self._pending.unschedulable.classes or self._seen == self._state:
            return math.inf
        return max(self._looked_at + _INTERVAL, self._mover.ready_at, self._cluster.timeline.now)

    def wake(self, now: float) -> None:
        """Those that have gone longest without a look come first, so that each gets its turn."""
        state, self._looked_at = self._state, now
        looks = self._looks = {each: self._looks.get(each, (-math.inf, None)) for each in self._candidates()}
        unseen = [entry for entry, (_, seen) in looks.items() if seen != state]
        for entry in sorted(unseen, key=lambda each: (looks[each][0], _order(each))):
            if now < self._mover.ready_at:
                return
            looks[entry] = now, state
            if self._probes.could_move_others(entry):
                self._retry(entry, now)
                return
        self._seen = state

    @property
    def _state(self) -> Hashable:
        return self.changes, self._cluster.budgets.version, self._mover.put_off

    def _candidates(self) -> list[QueuedUnit]:
        classes = [each for each in self._pending.unschedulable.classes.values() if not each.representative]
        entries = (entry for each in classes for entry in (each.entries if each.nominated else [each.first]))
        return [
            each
            for each in entries
            if each.sub_queue is SubQueue.UNSCHEDULABLE and each.rejection and each.rejection.reason
        ]

    def _retry(self, entry: QueuedUnit, now: float) -> None:
        # Its last rejection no longer stands.
        self._cluster.version += 1
        alike = self._pending.unschedulable.class_of[entry]
        if alike.nominated:
            self._pending.retry(entry, now, "MovePossible")
        else:
            self._pending.send_representative(alike, now, "MovePossible")


def _order(entry: QueuedUnit) -> tuple[float, ...]:
    return -entry.pod.shape.priority, entry.queued_at, entry.order
