"""Which queue, application and pod goes next."""

import math
from operator import attrgetter
from typing import Generic

from berth.quota.accounts import Application, Queue, Totals
from berth.quota.ledger import Ledger
from berth.quota.queued import Queued, T
from berth.quota.reclaim_policy import priority_outside
from berth.state.cluster import Cluster
from berth.state.heap import Heap, Key


def turn(entry: Queued, app: Application) -> Key:
    """Orders the entries of one leaf, or of one application where those take fair turns."""
    priority, created = entry.pod.shape.priority, entry.pod.created
    age = (app.rank[0], app.order) if app.name else (created, entry.order)
    if app.queue.spec.policy.priority_first or app.queue.spec.policy.fair:
        return -priority, *age, created, entry.order
    return *age, -priority, created, entry.order


class _Branch(Generic[T]):
    """A queue with active entries below it, or a lane of them in a leaf."""

    __slots__ = ("app", "branches", "depth", "entries", "head", "need", "parent", "priority", "queue")
    #: The entry that would go next.
    head: T

    def __init__(self, queue: Queue, parent: "_Branch[T] | None", app: Application | None = None) -> None:
        self.queue = queue
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        #: Set for the lane of one application.
        self.app = app
        self.branches: Heap[_Branch[T]] = Heap()
        self.entries: Heap[T] = Heap()
        #: The head's priority, as seen from above.
        self.priority = 0.0
        #: How much of its guarantee it has, up to 1.
        self.need = 1.0


class FairOrder(Generic[T]):
    def __init__(self, cluster: Cluster, ledger: Ledger) -> None:
        self._cluster = cluster
        self._applications = ledger.application_of
        self._roots: Heap[_Branch[T]] = Heap()
        self._queues: dict[Queue, _Branch[T]] = {}
        self._lanes: dict[tuple[Queue, Application | None], _Branch[T]] = {}
        self._lane_of: dict[T, _Branch[T]] = {}
        #: Filed only when asked, since an application's queue and age settle as its pods are listed.
        self._unfiled: dict[T, Application] = {}
        self._stale: dict[_Branch[T], None] = {}
        self._capacity: dict[str, float] = {}
        self._revision = -1

    def takes(self, entry: T) -> bool:
        return entry.pod.uid in self._applications

    def push(self, entry: T) -> None:
        self._unfiled[entry] = self._applications[entry.pod.uid]

    def discard(self, entry: T) -> None:
        self._unfiled.pop(entry, None)
        if lane := self._lane_of.pop(entry, None):
            lane.entries.discard(entry)
            self._stale[lane] = None

    def usage_changed(self, app: Application) -> None:
        if self._queues:
            nearest = (self._queues[queue] for queue in app.queue.lineage if queue in self._queues)
            if branch := self._lanes.get((app.queue, app)) or next(nearest, None):
                self._stale[branch] = None

    def first(self) -> T | None:
        if len(self._unfiled) <= 1 and not self._queues:
            return next(iter(self._unfiled), None)
        for entry, app in self._unfiled.items():
            lane = self._lane_of[entry] = self._lane(app)
            lane.entries.push(turn(entry, app), entry)
            self._stale[lane] = None
        self._unfiled.clear()
        self._notice_new_capacity()
        for branch in list(self._stale):
            while branch.parent and branch.parent not in self._stale:
                self._stale[branch := branch.parent] = None
        # The deepest first, so that each branch is ranked once.
        for branch in sorted(self._stale, key=attrgetter("depth"), reverse=True):
            self._rank(branch)
        self._stale.clear()
        found = self._roots.first()
        return found[1].head if found else None

    def _lane(self, app: Application) -> _Branch[T]:
        key = app.queue, app if app.queue.spec.policy.fair else None
        if key not in self._lanes:
            self._lanes[key] = _Branch(app.queue, self._branch(app.queue), key[1])
        return self._lanes[key]

    def _branch(self, queue: Queue) -> _Branch[T]:
        if queue not in self._queues:
            self._queues[queue] = _Branch(
                queue, self._branch(queue.lineage[1]) if queue.lineage[1:] else None
            )
        return self._queues[queue]

    def _rank(self, branch: _Branch[T]) -> None:
        queue, parent = branch.queue, branch.parent
        siblings = parent.branches if parent else self._roots
        if entry := branch.entries.first():
            branch.head, branch.priority = entry[1], entry[1].pod.shape.priority
            share = self._share(branch.app.used, queue) if branch.app else 0
        elif child := branch.branches.first():
            branch.head, branch.priority = child[1].head, priority_outside(queue, child[1].priority)
            branch.need = _need(queue, branch.head, child[1].need)
            share = self._share(queue.used, queue) if parent else 0
        else:
            siblings.discard(branch)
            if _is_lane(branch):
                del self._lanes[queue, branch.app]
            else:
                del self._queues[queue]
            return
        by_priority = parent and parent.queue.spec.policy.priority_first
        rank = (-branch.priority, share) if by_priority else (share, -branch.priority)
        siblings.push((branch.need, *rank, branch.head.pod.created, branch.head.order), branch)

    def _share(self, used: Totals, queue: Queue) -> float:
        """Of the dominant resource: against the guarantee, or else the nearest max, or else the cluster."""
        if not used:
            return 0
        bounds = {name: n for each in reversed(queue.lineage) for name, n in each.bounds.max}
        bounds.update(queue.bounds.guaranteed)
        return max((n / (bounds.get(name) or self._total(name)) for name, n in used.items()))

    def _total(self, resource: str) -> float:
        if resource not in self._capacity:
            self._capacity[resource] = (
                float(self._cluster.nodes.resource(resource).capacity.sum()) or math.inf
            )
        return self._capacity[resource]

    def _notice_new_capacity(self) -> None:
        if self._revision != self._cluster.revision:
            self._revision = self._cluster.revision
            before, self._capacity = self._capacity, {}
            if {name: self._total(name) for name in before} != before:
                self._stale.update(dict.fromkeys(self._lanes.values()))


def _is_lane(branch: _Branch[T]) -> bool:
    return branch.parent is not None and branch.parent.queue is branch.queue


def _need(queue: Queue, head: Queued, inherited: float) -> float:
    """A guarantee gives no precedence to a pod that asks for none of it."""
    guaranteed, requests = queue.bounds.guaranteed, head.pod.shape.requests
    if not guaranteed or not any(requests.amount(name) for name, _ in guaranteed):
        return inherited
    return min(max(queue.used.get(name, 0) / amount for name, amount in guaranteed), 1)
