"""The core's entry points: `apply` a change, and take a `step`."""

import math
from collections.abc import Callable, Iterable, Sequence
from random import Random

from berth.dialects.coscheduling import FinishedMember, gang_key
from berth.engine.actions import (
    Action,
    Decision,
    SkipDeleting,
)
from berth.engine.changes import BindFailed, Change, Deleted, EvictionEnded, Listed, Prepared, Updated
from berth.engine.commits import Commits
from berth.engine.entry import Entry, Place
from berth.engine.gangs.manager import Gangs
from berth.engine.judge import Judge, Refusal
from berth.engine.nominations import Nominations
from berth.engine.pending import Pending
from berth.engine.placement import Placer
from berth.engine.planner import Planner
from berth.engine.queue import Timing
from berth.framework.plugin import PluginError
from berth.framework.profile import Profile
from berth.model import api
from berth.model.base import ApiObject
from berth.model.gangs import GangDefinition
from berth.model.pod import Pod
from berth.model.storage import PersistentVolume, PersistentVolumeClaim
from berth.state.cluster import Cluster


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
        self.commits = Commits(self.cluster, self.pending, self.profiles)
        self.nominations = Nominations(self.cluster, self.pending)
        self.gangs = self.pending.gang_judge = Gangs(
            self.cluster,
            self.profiles,
            self.planner,
            self.placer,
            self.pending,
            self.commits,
            self.nominations,
            timing.reserve_after,
        )
        self._stopwatch = stopwatch

    def apply(self, change: Change, now: float) -> Sequence[Action]:
        match change:
            case Updated(api.Pod() as pod):
                if pod.status.finished:
                    self._forget(pod.key, now)
                else:
                    self._observe(Pod.of(pod, gang_key(pod.metadata)), now)
            case Updated(other):
                return self._change_object(type(other), other.key, other, now)
            case Deleted(kind, key):
                return self._change_object(kind, key, None, now)
            case Listed(kind, keys):
                if issubclass(kind, GangDefinition):
                    self.gangs.roster.set_unreadable(change.unreadable)
                gone = [key for key in self.keys(kind) if key not in keys]
                return [action for key in gone for action in self._change_object(kind, key, None, now)]
            case BindFailed(uid, cause):
                return self.commits.binding_refused(uid, f'running Bind plugin "DefaultBinder": {cause}', now)
            case Prepared():
                return self.commits.prepared(change, now)
            case EvictionEnded():
                return self.nominations.eviction_ended(change, now)
        return ()

    def step(self, now: float) -> Decision | None:
        """Decide about one pod or gang. None means that nothing is due before a change or `next_due`."""
        if now >= self.commits.next_due() and (due := self.commits.expire(now)):
            return Decision("", "skipped", due, {})
        gangs = self.gangs
        if (self.pending.stirred or gangs.roster.recounted or now >= gangs.next_due()) and (
            due := gangs.tend(now)
        ):
            return Decision("", "skipped", due, {})
        if self.cluster.news:
            self.pending.review(now)
        if now >= self.pending.next_sweep:
            self.pending.sweep(now)
        entry = self.pending.queue.pop(now)
        if entry is None:
            return None
        decision = Decision(entry.pod.shape.scheduler_name, "skipped", (), {})
        if entry.pod.terminating and not entry.is_gang:
            decision.actions = [SkipDeleting(entry.pod)]
            self._forget(entry.pod.uid, now)
            return decision
        if (
            self.cluster.devices.extended.shelves
            and not entry.is_gang
            and (leftovers := self.commits.leftovers(entry.pod))
        ):
            decision.actions = [self.commits.repair(entry, leftovers, now)]
            return decision
        entry.attempts += 1
        try:
            (gangs.attempt if entry.is_gang else self._attempt)(entry, decision, now)
        except Exception as error:
            expected = isinstance(error, PluginError)
            decision.result, decision.fault = "error", None if expected else error
            message = str(error) if expected else f"internal error: {error!r}"
            decision.actions = (
                gangs.fail(entry, message, now) if entry.is_gang else [self.pending.fail(entry, message, now)]
            )
        return decision

    def next_due(self) -> float:
        sweep = self.pending.next_sweep if self.pending.room.groups else math.inf
        return min(sweep, self.pending.queue.next_retry(), self.commits.next_due(), self.gangs.next_due())

    def keys(self, kind: type[ApiObject]) -> list[str]:
        if issubclass(kind, GangDefinition):
            return [key for key, gang in self.gangs.roster.gangs.items() if gang.definition]
        if kind is FinishedMember:
            return list(self.gangs.roster.finished)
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
                decision.result, decision.actions = "scheduled", self.commits.begin(entry, plan, host, now)
                return
            refusal = self.judge.refuse(entry, plan)
            decision.phases["PostFilter"] = self._stopwatch() - filtered
        decision.result, decision.actions = "unschedulable", self._refuse(entry, refusal, now)

    def _refuse(self, entry: Entry, refusal: Refusal, now: float) -> list[Action]:
        entry.since, entry.errors = now, 0
        entry.rejections += 1
        actions: list[Action] = []
        if refusal.candidate:
            actions = self.nominations.nominate(
                {entry.pod: refusal.candidate.host.name}, refusal.candidate.victims, now
            )
        elif not refusal.keeps_nomination:
            self.cluster.let_go(entry.pod.uid)
        if refusal.remedy:
            actions.append(self.commits.repair(entry, [refusal.remedy], now))
        else:
            self.pending.park(entry, refusal, now)
        return [self.pending.report(entry, refusal.reason, refusal.message), *actions]

    def _observe(self, pod: Pod, now: float) -> None:
        cluster, entry = self.cluster, self.pending.entries.get(pod.uid)
        if pod.node_name or pod.shape.scheduler_name in self.profiles:
            self.gangs.roster.observe(pod)
        if pod.node_name:
            cluster.place(pod, pod.node_name)
            cluster.let_go(pod.uid)
            self.commits.close(pod.uid, now)
            if entry and entry.place and pod.shape.gang:
                self.pending.stirred[pod.shape.gang] = None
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
        elif entry.place in (None, Place.GATED) or pod.shape.gang != before.shape.gang:
            entry.queued_at = now
            self.pending.move(entry, Place.ACTIVE, now, cause)
        elif pod.terminating and entry.place is Place.UNSCHEDULABLE:
            self.pending.move(entry, Place.ACTIVE, now, cause)
        elif pod.shape is not before.shape and not pod.shape.gang:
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
        if issubclass(kind, GangDefinition):
            self.gangs.roster.define(key, changed if isinstance(changed, GangDefinition) else None)
            return []
        if kind is FinishedMember:
            self.gangs.roster.finish(key, changed if isinstance(changed, FinishedMember) else None)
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
        self.commits.close(uid, now)
        self.pending.remove(uid, now)
        self.cluster.doomed.discard(uid)
        self.gangs.roster.forget(uid)
