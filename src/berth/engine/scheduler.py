"""The core's entry points: `apply` a change, and take a `step`."""

import math
from collections.abc import Callable, Iterable, Sequence
from random import Random

from berth.engine.actions import (
    Action,
    ClearNomination,
    Decision,
    Evict,
    SkipDeleting,
)
from berth.engine.changes import BindFailed, Change, Deleted, EvictionEnded, Listed, Prepared, Updated
from berth.engine.commits import Commits
from berth.engine.entry import Entry, Place
from berth.engine.judge import Judge, Refusal
from berth.engine.pending import Pending
from berth.engine.placement import Placer
from berth.engine.planner import Planner
from berth.engine.preemption import Candidate
from berth.engine.queue import Timing
from berth.framework.plugin import PluginError
from berth.framework.profile import Profile
from berth.model import api
from berth.model.base import ApiObject
from berth.model.pod import Pod
from berth.model.storage import PersistentVolume, PersistentVolumeClaim
from berth.state.cluster import Cluster
from berth.state.news import Happening


class Scheduler:
    """`now` is in seconds since the epoch, and never goes back. The `stopwatch` only times phases."""

    def __init__(
        self, profiles: Iterable[Profile], timing: Timing, seed: int, stopwatch: Callable[[], float] = float
    ) -> None:
        self.profiles = {profile.name: profile for profile in profiles}
        self.cluster = Cluster()
        random = Random(seed)
        self.planner = Planner(self.cluster, self.profiles)
        self.placer = Placer(self.cluster, self.planner, random)
        self.judge = Judge(self.cluster, self.planner, self.placer, random)
        self.pending = Pending(self.cluster, self.judge, timing)
        self.commits = Commits(self.cluster, self.pending)
        self._stopwatch = stopwatch

    def apply(self, change: Change, now: float) -> Sequence[Action]:
        match change:
            case Updated(api.Pod() as pod):
                if pod.status.finished:
                    self._forget(pod.key, now)
                else:
                    self._observe(Pod.of(pod), now)
            case Updated(other):
                return self._change_object(type(other), other.key, other, now)
            case Deleted(kind, key):
                return self._change_object(kind, key, None, now)
            case Listed(kind, keys):
                gone = [key for key in self.keys(kind) if key not in keys]
                return [action for key in gone for action in self._change_object(kind, key, None, now)]
            case BindFailed(uid, cause):
                return self.commits.fail(uid, f'running Bind plugin "DefaultBinder": {cause}', now)
            case Prepared():
                return self.commits.prepared(change, now)
            case EvictionEnded():
                return self._eviction_ended(change, now)
        return ()

    def step(self, now: float) -> Decision | None:
        """Decide about one pod. None means that nothing is due before a change or `next_due`."""
        if now >= self.commits.next_due() and (timed_out := self.commits.expire(now)):
            return Decision("", "skipped", timed_out, {})
        if self.cluster.news:
            self.pending.review(now)
        if now >= self.pending.next_sweep:
            self.pending.sweep(now)
        entry = self.pending.queue.pop(now)
        if entry is None:
            return None
        decision = Decision(entry.pod.shape.scheduler_name, "skipped", (), {})
        if entry.pod.terminating:
            decision.actions = [SkipDeleting(entry.pod)]
            self._forget(entry.pod.uid, now)
            return decision
        if self.cluster.devices.extended.shelves and (leftovers := self.commits.leftovers(entry.pod)):
            decision.actions = [self.commits.repair(entry, leftovers, now)]
            return decision
        entry.attempts += 1
        try:
            self._attempt(entry, decision, now)
        except Exception as error:
            expected = isinstance(error, PluginError)
            decision.result, decision.fault = "error", None if expected else error
            decision.actions = [
                self.pending.fail(entry, str(error) if expected else f"internal error: {error!r}", now)
            ]
        return decision

    def next_due(self) -> float:
        sweep = self.pending.next_sweep if self.pending.room.groups else math.inf
        return min(sweep, self.pending.queue.next_retry(), self.commits.next_due())

    def keys(self, kind: type[ApiObject]) -> list[str]:
        return (
            list(self.cluster.placed | self.pending.entries) if kind is api.Pod else self.cluster.keys(kind)
        )

    def _attempt(self, entry: Entry, decision: Decision, now: float) -> None:
        pod, began = entry.pod, self._stopwatch()
        refusal = self.judge.known_refusal(pod)
        if refusal is None:
            plan = self.planner.plan(pod.shape)
            rows = self.placer.candidates(pod, plan)
            filtered = self._stopwatch()
            decision.phases["Filter"] = filtered - began
            if len(rows):
                host = self.cluster.nodes.hosts[self.placer.best(plan, rows)]
                decision.phases["Score"] = self._stopwatch() - filtered
                decision.result, decision.actions = "scheduled", [self.commits.begin(entry, plan, host, now)]
                return
            refusal = self.judge.refuse(entry, plan)
            decision.phases["PostFilter"] = self._stopwatch() - filtered
        decision.result, decision.actions = "unschedulable", self._refuse(entry, refusal, now)

    def _refuse(self, entry: Entry, refusal: Refusal, now: float) -> list[Action]:
        entry.since, entry.errors = now, 0
        entry.rejections += 1
        actions: list[Action] = []
        if refusal.candidate:
            actions = self._preempt(entry, refusal.candidate, now)
        elif not refusal.keeps_nomination:
            self.cluster.let_go(entry.pod.uid)
        if refusal.remedy:
            actions.append(self.commits.repair(entry, [refusal.remedy], now))
        else:
            self.pending.park(entry, refusal, now)
        return [self.pending.report(entry, refusal.reason, refusal.message), *actions]

    def _preempt(self, entry: Entry, candidate: Candidate, now: float) -> list[Action]:
        pod, host = entry.pod, candidate.host
        actions: list[Action] = []
        for other in [each for each in host.held.values() if each.shape.priority < pod.shape.priority]:
            displaced = self.pending.entries[other.uid]
            self.cluster.let_go(other.uid)
            if displaced.place is Place.UNSCHEDULABLE or displaced in self.pending.room.group_of:
                self.pending.retry(displaced, now, "NominationCleared")
            displaced.reported = displaced.reported and (*displaced.reported[:2], "")
            actions.append(ClearNomination(displaced.pod))
        self.cluster.hold(pod, host.name)
        # A victim that is already on its way out needs no second push.
        victims = [
            each for each in candidate.victims if not (each.terminating or each.uid in self.judge.doomed)
        ]
        self.judge.doomed.update(each.uid for each in candidate.victims)
        if victims:
            entry.evicting = True
            actions.append(Evict(pod, host.name, victims))
        return actions

    def _observe(self, pod: Pod, now: float) -> None:
        cluster, entry = self.cluster, self.pending.entries.get(pod.uid)
        if pod.node_name:
            cluster.place(pod, pod.node_name)
            cluster.let_go(pod.uid)
            self.commits.close(pod.uid)
            self.pending.remove(pod.uid, now)
        elif entry and pod.uid in cluster.placed:
            entry.pod = pod
            cluster.place(pod, cluster.placed[pod.uid].name)
        elif pod.shape.scheduler_name in self.profiles and pod.uid not in cluster.placed:
            self._observe_pending(entry, pod, now)

    def _observe_pending(self, entry: Entry | None, pod: Pod, now: float) -> None:
        cause = "PodUpdate" if entry else "PodAdd"
        entry = entry or self.pending.add(pod, now)
        before, entry.pod = entry.pod, pod
        # Once this scheduler has decided about a pod, the pod's status can only lag behind it.
        held = self.cluster.holds.get(pod.uid)
        nominated = (held.name if held else "") if entry.attempts else pod.nominated_node
        if nominated:
            self.cluster.hold(pod, nominated)
        else:
            self.cluster.let_go(pod.uid)
        if entry.repairing:
            return
        if pod.gates and not pod.terminating and self.profiles[pod.shape.scheduler_name].honours_gates:
            if entry.place is not Place.GATED:
                self.pending.move(entry, Place.GATED, now, cause)
        elif entry.place in (None, Place.GATED):
            entry.queued_at = now
            self.pending.move(entry, Place.ACTIVE, now, cause)
        elif pod.terminating and entry.place is Place.UNSCHEDULABLE:
            self.pending.move(entry, Place.ACTIVE, now, cause)
        elif pod.shape is not before.shape:
            if entry.place is Place.UNSCHEDULABLE and pod.shape.differs_only_in_metadata(before.shape):
                self.pending.relabelled(entry, now)
            elif entry in self.pending.room.group_of:
                self.pending.retry(entry, now, cause)

    def _change_object(
        self, kind: type[ApiObject], key: str, changed: ApiObject | None, now: float
    ) -> list[Action]:
        if kind is api.Pod:
            self._forget(key, now)
            return []
        volumes = self.cluster.storage.volumes
        versions = [volumes.get(key), changed] if kind is PersistentVolume else []
        if changed:
            self.cluster.update(changed)
        else:
            self.cluster.delete(kind, key)
        if kind is api.Node and changed is None:
            return self.commits.claims_changed(None, now)
        claims = [
            each.spec.claim_ref.key
            for each in versions
            if isinstance(each, PersistentVolume) and each.spec.claim_ref
        ]
        return self.commits.claims_changed([key] if kind is PersistentVolumeClaim else claims, now)

    def _forget(self, uid: str, now: float) -> None:
        self.cluster.remove(uid)
        self.cluster.let_go(uid)
        self.commits.close(uid)
        self.pending.remove(uid, now)
        self.judge.doomed.discard(uid)

    def _eviction_ended(self, ended: EvictionEnded, now: float) -> list[Action]:
        self.judge.doomed.difference_update(ended.survivors)
        for host in {self.cluster.placed[uid] for uid in ended.survivors if uid in self.cluster.placed}:
            # Another nominee may have been counting on the same victims.
            self.cluster.news.note(Happening.ROOM_FREED, host.row)
        entry = self.pending.entries.get(ended.preemptor_uid)
        if entry is None:
            return []
        entry.evicting = False
        if ended.survivors and entry.place is not None:
            return [self.pending.fail(entry, f"preemption failed: {ended.cause}", now)]
        if entry.place is Place.UNSCHEDULABLE and ended.preemptor_uid not in self.cluster.holds:
            self.pending.retry(entry, now, "PreemptionEnded")
        self.pending.reconsider_nominee(entry, now, "PreemptionEnded")
        return []
