"""Moves pending pods between the scheduling queue and the waiting room."""

import math
from collections.abc import Callable, Hashable
from itertools import count
from typing import Protocol

from berth.engine.actions import SCHEDULER_ERROR, Report
from berth.engine.entry import QueuedUnit, SubQueue
from berth.engine.findings import Hints
from berth.engine.judge import Judge, Refusal
from berth.engine.planner import EXTENDERS
from berth.engine.queue import SchedulingQueue, Timing
from berth.engine.waiting import Group, WaitingRoom
from berth.model.pod import Pod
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
_FAILURE = "ScheduleAttemptFailure"
_FOLLOWING = "AlikePodScheduled"


def _cause(events: ClusterEvents) -> str:
    if events.rows:
        return _CAUSES[next(iter(events.rows))]
    return "ResourceClaimUpdate" if events.objects else "assignedPodAdd"


class GangJudge(Protocol):
    def probe(self, group: Group, rows: set[int] | None) -> Hints | None: ...
    def was_overlooked(self, group: Group) -> bool: ...


class Pending:
    #: Answers for the groups of gangs as the judge does for those of pods.
    gang_judge: GangJudge

    def __init__(self, cluster: Cluster, judge: Judge, timing: Timing) -> None:
        #: Every pod of ours that is not known to be bound, by UID.
        self.entries: dict[str, QueuedUnit] = {}
        self.queue = SchedulingQueue(timing)
        self.room = WaitingRoom(cluster)
        #: Pods that the sweep found a place for. Each one shows a missing hint.
        self.rescued = 0
        self.next_sweep = 0.0
        #: The keys of gangs whose members have changed, or are ready again.
        self.dirty: dict[str, None] = {}
        #: How often there has been news.
        self.reviews = 0
        self.on_removal: Callable[[QueuedUnit], None] | None = None
        self._cluster = cluster
        self._judge = judge
        self._timing = timing
        self._order = count()
        self._news_at = 0.0

    def add(self, pod: Pod, now: float) -> QueuedUnit:
        # Creation time keeps the order of arrival across a restart.
        entry = self.entries[pod.uid] = QueuedUnit(pod, min(pod.created, now), next(self._order), now)
        return entry

    def remove(self, uid: str, now: float) -> None:
        if entry := self.entries.pop(uid, None):
            self.queue.move(entry, None)
            self.stop_waiting(entry, now)
            if self.on_removal:
                self.on_removal(entry)

    def move(self, entry: QueuedUnit, place: SubQueue, now: float, cause: str) -> None:
        self.stop_waiting(entry, now)
        if entry.pod.shape.gang:
            self.dirty[entry.pod.shape.gang] = None
            place = (
                SubQueue.UNSCHEDULABLE if place is SubQueue.ACTIVE and not entry.pod.terminating else place
            )
        self.queue.move(entry, place, cause)

    def retry(self, entry: QueuedUnit, now: float, cause: str = _FAILURE) -> None:
        if entry.pod.shape.gang and not entry.is_gang:
            self.move(entry, SubQueue.ACTIVE, now, cause)
        else:
            self.stop_waiting(entry, now)
            self.queue.retry(entry, now, cause)

    def stop_waiting(self, entry: QueuedUnit, now: float) -> None:
        if group := self.room.leave(entry):
            self._send_scout(group, now, _FOLLOWING)

    def park(self, entry: QueuedUnit, refusal: Refusal, now: float, likeness: Hashable = None) -> None:
        """A gang gives its own `likeness`. A pod is like the others of its shape."""
        nominated = not entry.is_gang and entry.pod.uid in self._cluster.holds
        key = likeness or (entry.pod.shape, nominated, refusal.kinship)
        group = self.room.group_of.get(entry)
        if group and group.key != key:
            self.stop_waiting(entry, now)
        group = self.room.join(entry, key, nominated)
        self.queue.move(entry, SubQueue.UNSCHEDULABLE, _FAILURE)
        reasons = group.reasons if refusal.by_quota else refusal.reasons
        if group.scout is entry:
            group.scout = None
            if (group.reasons, group.remark) != (reasons, refusal.remark) and not nominated:
                # What the others have been told is no longer true.
                for other in [each for each in group.entries if each is not entry]:
                    self.retry(other, now, "ReasonChanged")
        group.reasons, group.remark = reasons, refusal.remark
        if refusal.by_quota:
            # No change to nodes can help the group until quota wakes this one, so it counts as out.
            group.scout = group.scout or entry
            return
        if nominated:
            # Each nominee sees its own node differently, so none speaks for the others.
            self.room.add_hints(group, refusal.hints)
        else:
            self.room.set_hints(group, refusal.hints)

    def fail(self, entry: QueuedUnit, message: str, now: float) -> Report:
        entry.since = now
        entry.errors += 1
        self._cluster.let_go(entry.pod.uid)
        self._cluster.set_evicting(entry.pod.uid, False)
        if not entry.repairing:
            self.retry(entry, now)
        return self.report(entry, SCHEDULER_ERROR, message)

    def report(self, entry: QueuedUnit, reason: str, message: str) -> Report:
        pod, seen = entry.pod, entry.pod.unscheduled
        report = (reason, message, self._cluster.nominated_node(pod))
        # The pod may not show the last report yet, so both must agree for the write to be needless.
        unchanged = (
            seen is not None
            and (seen.reason, seen.message, pod.nominated_node) == report
            and seen.observed_generation in (0, pod.generation)
            and entry.reported in (None, report)
        )
        entry.reported = report
        return Report(pod, *report, changed=not unchanged)

    def relabelled(self, entry: QueuedUnit, now: float) -> None:
        """A waiting pod's shape has changed by its labels alone, which seldom helps it."""
        before = self.room.group_of[entry]
        hints = before.hints
        self.stop_waiting(entry, now)
        group = self.room.join(entry, (entry.pod.shape, before.nominated, None), before.nominated)
        if len(group.entries) == 1:
            group.reasons = before.reasons
            self.room.add_hints(group, hints)
        self._reconsider(group, None, now, "PodUpdateLabel")

    def review(self, now: float) -> None:
        """Wake the pods that the latest changes could help."""
        events, self._cluster.events = self._cluster.events, ClusterEvents()
        self._news_at, self.reviews = now, self.reviews + 1
        if not (self.room.groups and (events.rows or events.objects or self.room.follows_pods)):
            return
        cause = _cause(events)
        for row in set().union(*events.rows.values()) if self._cluster.holds else ():
            for uid in list(self._cluster.nodes.hosts[row].held):
                self.reconsider_nominee(self.entries[uid], now, cause)
        for group, rows in self.room.concerned(events).items():
            self._reconsider(group, rows, now, cause)

    def reconsider_nominee(self, entry: QueuedUnit, now: float, cause: str) -> None:
        if (
            entry.place is SubQueue.UNSCHEDULABLE
            and entry.pod.uid in self._cluster.holds
            and not entry.pod.shape.gang
        ):
            try:
                hints = self._judge.probe_nominee(entry)
            except Exception:
                # An attempt will meet the same fault, and report it.
                hints = None
            if hints is None:
                self.retry(entry, now, cause)
            else:
                self.room.add_hints(self.room.group_of[entry], hints)

    def sweep(self, now: float) -> None:
        """The safety net under the hints: try again whatever has waited too long."""
        self.next_sweep = now + self._timing.sweep_interval
        for group in list(self.room.groups.values()):
            # No hint follows what an extender knows.
            blind = EXTENDERS in group.hints.plugins
            longest = min(self._timing.max_unschedulable, self._timing.sweep_interval if blind else math.inf)
            overdue = [
                entry
                for entry in group.entries
                if entry.place is SubQueue.UNSCHEDULABLE and now - entry.since >= longest
            ]
            judged = overdue and group.scout is None and not blind
            overlooked = judged and self._judge_of(group).was_overlooked(group)
            self.rescued += len(overdue) if overlooked else 0
            for entry in overdue:
                if entry.is_gang and not (overlooked or blind) and self._news_at < entry.since:
                    # A gang's attempt is dear, and this one could not even change its message.
                    entry.since = now
                elif self.queue.quota_order and self.queue.quota_order.takes(entry):
                    # It keeps its place in the group, and so its turn.
                    self.queue.retry(entry, now, "UnschedulableTimeout")
                else:
                    self.retry(entry, now, "UnschedulableTimeout")

    def _reconsider(self, group: Group, rows: set[int] | None, now: float, cause: str) -> None:
        if group.nominated and rows is None:
            for entry in list(group.entries):
                self.reconsider_nominee(entry, now, cause)
        if group.entries and group.scout is None:
            if hints := self._probe(group, rows):
                self.room.add_hints(group, hints)
            else:
                self._send_scout(group, now, cause)

    def _probe(self, group: Group, rows: set[int] | None) -> Hints | None:
        try:
            return self._judge_of(group).probe(group, rows)
        except Exception:
            # An attempt will meet the same fault, and report it.
            return None

    def _judge_of(self, group: Group) -> GangJudge:
        return self.gang_judge if group.first.is_gang else self._judge

    def _send_scout(self, group: Group, now: float, cause: str) -> None:
        group.scout = group.first
        self.queue.retry(group.scout, now, cause)
