"""Wakes the units for which pods could be moved.

That depends on the room of every node, and on budgets and annotations, so no hint can tell when it changes.
"""

import math
from collections.abc import Hashable

from berth.engine.queue.pending import Pending
from berth.engine.queue.probes import Probes
from berth.engine.queue.queued_unit import QueuedUnit, SubQueue
from berth.state.cluster import Cluster

# After a change, waiting units are looked at so often, and so many of them are searched for each time.
_INTERVAL, _SEARCHES = 1, 8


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
        wanted = self._mover.is_on and self._cluster.movable_rows and self._pending.unschedulable.classes
        if not wanted or self._seen == self._state:
            return math.inf
        return max(self._looked_at + _INTERVAL, self._mover.not_before, self._cluster.timeline.now)

    def wake(self, now: float) -> None:
        """Those that have gone longest without a look come first, so that each gets its turn."""
        state, self._looked_at = self._state, now
        self._looks = {entry: self._looks.get(entry, (-math.inf, None)) for entry in self._candidates()}
        unseen = [entry for entry, (_, seen) in self._looks.items() if seen != state]
        batch: list[QueuedUnit] = []
        for entry in sorted(unseen, key=lambda each: (self._looks[each][0], _order(each))):
            if len(batch) == _SEARCHES:
                break
            self._looks[entry] = now, state
            batch += [entry] if self._probes.has_room_in_all(entry) else []
        else:
            self._seen = state
        if entry_to_try := next(filter(self._probes.could_move_others, sorted(batch, key=_order)), None):
            self._retry(entry_to_try, now)

    @property
    def _state(self) -> Hashable:
        return self.changes, self._cluster.budgets.version, self._mover.not_before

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
