"""Wakes parked units: for events, for freed quota, and in the sweep."""

import math

from berth.engine.actions import Report
from berth.engine.placement.holds import awaits_victims
from berth.engine.placement.planner import EXTENDERS
from berth.engine.queue.move_retries import MoveRetries
from berth.engine.queue.pending import Pending
from berth.engine.queue.probes import Probes
from berth.engine.queue.queued_unit import QueuedUnit, SubQueue
from berth.engine.queue.unschedulable import EquivalenceClass
from berth.engine.timing import Timing
from berth.quota.donors import Donors
from berth.quota.ledger import Ledger
from berth.state.cluster import Cluster
from berth.state.events import ClusterEvents, EventType

# The `event` labels of kube-scheduler's metrics.
_CAUSES = {
    EventType.NODE_ADDED: "NodeAdd",
    EventType.NODE_REMOVED: "NodeDelete",
    EventType.NODE_LABELS: "NodeUpdateNodeLabel",
    EventType.NODE_TAINTS: "NodeUpdateNodeTaint",
    EventType.NODE_ALLOCATABLE: "NodeUpdateNodeAllocatable",
    EventType.ROOM_FREED: "assignedPodDelete",
    EventType.NAMESPACE_LABELS: "NamespaceUpdate",
    EventType.SELECTORS: "SelectorUpdate",
    EventType.STORAGE: "PersistentVolumeUpdate",
    EventType.VOLUME_CLAIMS: "PersistentVolumeClaimUpdate",
    EventType.DEVICES: "ResourceSliceUpdate",
    EventType.DEVICE_CLASSES: "DeviceClassUpdate",
}


def _cause(events: ClusterEvents) -> str:
    if events.rows:
        return _CAUSES[next(iter(events.rows))]
    return "ResourceClaimUpdate" if events.objects else "assignedPodAdd"


class Wakeups:
    def __init__(
        self,
        cluster: Cluster,
        ledger: Ledger,
        donors: Donors,
        pending: Pending,
        probes: Probes,
        timing: Timing,
    ) -> None:
        self.probes = probes
        self.moves = MoveRetries(cluster, pending, probes)
        #: Pods that the sweep found a place for. Each one shows a missing hint.
        self.rescued = 0
        self.next_sweep = 0.0
        self._cluster = cluster
        self._ledger = ledger
        self._donors = donors
        self._pending = pending
        self._unschedulable = pending.unschedulable
        self._timing = timing
        self._events_at = 0.0

    def tend(self, now: float) -> list[Report]:
        if self._cluster.events:
            self._review(now)
        if self._cluster.movable_rows and now >= self.moves.due:
            self.moves.wake(now)
        if now >= self.next_sweep:
            self.sweep(now)
        return self._follow_usage(now) if self._cluster.quota else []

    def requeue_moved(self, now: float) -> None:
        """For the applications whose queue, or whose queue's terms, have changed."""
        pending, moved, self._ledger.moved = self._pending, self._ledger.moved, {}
        self._cluster.version += 1
        pending.backlog.limits_changed()
        self._donors.forget()
        for entry in filter(None, (pending.pods.get(uid) for app in moved for uid in app.pods)):
            if entry.sub_queue in (SubQueue.ACTIVE, SubQueue.UNSCHEDULABLE):
                pending.move(entry, SubQueue.ACTIVE, now, "QueueUpdate")

    def relabelled(self, entry: QueuedUnit, now: float) -> None:
        self._reconsider(self._pending.refile(entry, now), None, now, "PodUpdateLabel")

    def reconsider_nominee(self, entry: QueuedUnit, now: float, cause: str) -> None:
        lone_nominee = self._cluster.nominated_node(entry.pod) and not entry.pod.shape.gang
        if lone_nominee and entry.sub_queue is SubQueue.UNSCHEDULABLE:
            if hints := self.probes.of_nominee(entry):
                self._unschedulable.add_hints(self._unschedulable.class_of[entry], hints)
            else:
                self._pending.retry(entry, now, cause)

    def sweep(self, now: float) -> None:
        """The safety net under the hints: try again whatever has waited too long."""
        pending, self.next_sweep = self._pending, now + self._timing.sweep_interval
        for alike in list(self._unschedulable.classes.values()):
            # No hint follows what an extender knows.
            blind = EXTENDERS in alike.hints.plugins
            longest = min(self._timing.max_unschedulable, self._timing.sweep_interval if blind else math.inf)
            parked = (entry for entry in alike.entries if entry.sub_queue is SubQueue.UNSCHEDULABLE)
            overdue = [entry for entry in parked if now - entry.since >= longest]
            judged = overdue and alike.representative is None and not blind
            overlooked = judged and self.probes.was_overlooked(alike)
            self.rescued += len(overdue) if overlooked else 0
            for entry in overdue:
                if entry.is_gang and not (overlooked or blind) and self._events_at < entry.since:
                    # A gang's attempt is dear, and this one could not even change its message.
                    entry.since = now
                elif entry.request:
                    # It keeps its place in the class, and so its turn.
                    pending.queue.retry(entry, now, "UnschedulableTimeout")
                else:
                    pending.retry(entry, now, "UnschedulableTimeout")

    def _review(self, now: float) -> None:
        """Wake the units that the latest changes could help."""
        cluster, unschedulable = self._cluster, self._unschedulable
        events, cluster.events, self._events_at = cluster.events, ClusterEvents(), now
        self._pending.reclaims.changes += 1
        self.moves.changes += 1
        self._pending.reservations.cluster_changed(now)
        if not (unschedulable.classes and (events.rows or events.objects or unschedulable.follows_pods)):
            return
        cause = _cause(events)
        for row in set().union(*events.rows.values()) if cluster.holds else ():
            # Room may also be held for a moved pod's replacement, which does not exist yet.
            for uid in [each for each in cluster.nodes.hosts[row].held if each in self._pending.pods]:
                self.reconsider_nominee(self._pending.pods[uid], now, cause)
        for entry, hold in list(self._pending.awaiting_victims.items()) if events.rows else ():
            if EventType.NODE_REMOVED not in events.rows and cluster.any_leaving(hold.awaited):
                continue
            # If it still waits once its victims have gone, it must choose again or let go.
            if entry.sub_queue is SubQueue.UNSCHEDULABLE and not awaits_victims(cluster, entry.unit):
                self._pending.retry(entry, now, "VictimsLeft")
        for entry in unschedulable.estranged(events) if events.objects else ():
            if entry.sub_queue is SubQueue.UNSCHEDULABLE:
                self._pending.retry(entry, now, "ResourceClaimUpdate")
        for alike, rows in unschedulable.concerned(events).items():
            self._reconsider(alike, rows, now, cause)

    def _reconsider(self, alike: EquivalenceClass, rows: set[int] | None, now: float, cause: str) -> None:
        if alike.nominated and rows is None:
            for entry in list(alike.entries):
                self.reconsider_nominee(entry, now, cause)
        if alike.entries and alike.representative is None:
            if hints := self.probes.of_class(alike, rows):
                self._unschedulable.add_hints(alike, hints)
            else:
                self._pending.send_representative(alike, now, cause)

    def _follow_usage(self, now: float) -> list[Report]:
        pending, backlog = self._pending, self._pending.backlog
        for app in self._ledger.take_changes():
            pending.usage_changed(app)
            self._donors.usage_changed(app.queue)
        if now >= pending.reclaims.due:
            pending.reclaims.wake(now)
        refiled = backlog.review()
        woken, backlog.woken = backlog.woken, []
        for entry in woken:
            if entry.sub_queue is SubQueue.UNSCHEDULABLE:
                pending.queue.retry(entry, now, "QuotaFreed")
        return [report for each in refiled for report in pending.reporter.tell_of(each, now, only_news=True)]
