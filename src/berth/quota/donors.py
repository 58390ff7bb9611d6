"""The leaves that have pods to spare, so that an asker need not look at every queue."""

from collections.abc import Iterable

import numpy as np

from berth.quota.accounts import Queue
from berth.quota.ledger import Ledger
from berth.quota.reclaim_policy import MayStraddle, has_pods_to_spare
from berth.state.columns import Ints, Mask, padded


class Donors:
    def __init__(self, ledger: Ledger, may_straddle: MayStraddle) -> None:
        self._may_straddle = may_straddle
        self._ledger = ledger
        #: Each with the rows that its pods are on, and how many of them each row has.
        self._known: dict[Queue, Ints] = {}
        self._on_row: Ints = np.zeros(0, np.int64)
        #: None when every queue must be looked at again.
        self._changed: dict[Queue, None] | None = None

    def usage_changed(self, leaf: Queue) -> None:
        if self._changed is not None:
            self._changed[leaf] = None
            if len(self._changed) > len(self._ledger.tree.queues):
                # Some of those have gone, and nobody may ever ask.
                self.forget()

    def forget(self) -> None:
        self._known, self._on_row, self._changed = {}, np.zeros(0, np.int64), None

    def current(self) -> Iterable[Queue]:
        queues, known = self._ledger.tree.queues, self._known
        if len(self._on_row) < (length := len(self._ledger.tariff.cluster.nodes)):
            self._on_row = padded(self._on_row, length)
        for queue in queues.values() if self._changed is None else self._changed:
            if queue in known:
                self._on_row[known[queue]] -= 1
            if queues.get(queue.path) is queue and has_pods_to_spare(queue, self._may_straddle(queue)):
                known[queue] = np.fromiter(queue.rows, np.int64, len(queue.rows))
                self._on_row[known[queue]] += 1
            else:
                known.pop(queue, None)
        self._changed = {}
        return known

    def rows(self) -> Mask:
        """Those where some of them has a pod."""
        self.current()
        return self._on_row > 0
