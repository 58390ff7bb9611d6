"""The leaves that have pods to spare, so that an asker need not look at every queue."""

from collections.abc import Iterable

from berth.quota.accounts import Queue
from berth.quota.ledger import Ledger
from berth.quota.reclaim_policy import MayStraddle, has_pods_to_spare


class Donors:
    def __init__(self, ledger: Ledger, may_straddle: MayStraddle) -> None:
        self._may_straddle = may_straddle
        self._ledger = ledger
        #: None when every queue must be looked at again.
        self._known: dict[Queue, None] | None = None
        self._changed: dict[Queue, None] = {}

    def usage_changed(self, leaf: Queue) -> None:
        self._changed[leaf] = None
        if len(self._changed) > len(self._ledger.tree.queues):
            # Some of those have gone, and nobody may ever ask.
            self.forget()

    def forget(self) -> None:
        self._known, self._changed = None, {}

    def current(self) -> Iterable[Queue]:
        queues = self._ledger.tree.queues
        changed = queues.values() if self._known is None else self._changed
        known = self._known = self._known or {}
        for queue in changed:
            if queues.get(queue.path) is queue and has_pods_to_spare(queue, self._may_straddle(queue)):
                known[queue] = None
            else:
                known.pop(queue, None)
        self._changed = {}
        return known
