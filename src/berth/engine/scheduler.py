"""The core's entry points: `apply` a change, and take a `step`."""

import math
from collections.abc import Callable, Iterable, Sequence
from random import Random

from berth.dialects.coscheduling import FinishedMember
from berth.dialects.membership import gang_and_role, is_described_by_pods
from berth.dialects.yunikorn.metadata import PriorityClass
from berth.engine.actions import Action, Decision, SkipDeleting
from berth.engine.attempts import Attempts
from berth.engine.changes import (
    BindFailed,
    Change,
    Consulted,
    Deleted,
    EvictionEnded,
    Listed,
    Prepared,
    QueuesConfigured,
    QueuesUnavailable,
    Updated,
)
from berth.engine.commits import BindingCycle
from berth.engine.consultations import ExtenderCalls
from berth.engine.entry import QueuedUnit, SubQueue
from berth.engine.gangs.manager import Gangs
from berth.engine.judge import Judge
from berth.engine.nominations import Nominations
from berth.engine.pending import Pending
from berth.engine.placement import Placer
from berth.engine.planner import Planner
from berth.engine.queue import Timing
from berth.engine.quota import enrolment
from berth.engine.quota.manager import Quotas
from berth.framework.plugin import PluginError
from berth.framework.profile import Profile
from berth.model import api
from berth.model.base import ApiObject
from berth.model.gangs import GangDefinition, is_pause_pod
from berth.model.pod import Pod
from berth.model.queues import QueueConfig
from berth.model.shape import DEFAULT_SCHEDULER
from berth.model.storage import PersistentVolume, PersistentVolumeClaim
from berth.plugins.node_sort import with_node_sort
from berth.quota.ledger import Ledger
from berth.state.cluster import Cluster
from berth.state.events import ClusterEvents


class Scheduler:
    """`now` is in seconds since the epoch, and never goes back. The `stopwatch` only times phases.

    Without a `ledger` there are no quota queues.
    """

    def __init__(
        self,
        profiles: Iterable[Profile],
        timing: Timing,
        seed: int,
        stopwatch: Callable[[], float] = float,
        ledger: Ledger | None = None,
    ) -> None:
        self._configured = tuple(profiles)
        self.profiles = {profile.name: profile for profile in self._configured}
        self.cluster = Cluster(ledger)
        random = Random(seed)
        self.planner = Planner(self.cluster, self.profiles)
        self.placer = Placer(self.cluster, self.planner, random)
        self.judge = Judge(self.cluster, self.planner, self.placer, random)
        self.pending = Pending(self.cluster, self.judge, timing)
        self.commits = BindingCycle(self.cluster, self.pending, self.profiles)
        self.nominations = Nominations(self.cluster, self.pending)
        self.quotas = Quotas(self.cluster, self.pending, ledger) if ledger else None
        self.gangs = self.pending.gang_judge = Gangs(
            self.cluster,
            self.profiles,
            self.planner,
            self.placer,
            self.pending,
            self.commits,
            self.nominations,
            self.quotas,
            timing,
            self._forget,
        )
        extended = any(profile.extenders for profile in self._configured)
        self._consultations = (
            ExtenderCalls(self.cluster, self.planner, self.pending, self.profiles) if extended else None
        )
        self._pods = Attempts(
            self.cluster,
            self.planner,
            self.placer,
            self.judge,
            self.pending,
            self.commits,
            self.nominations,
            self.quotas,
            stopwatch,
        )

    def apply(self, change: Change, now: float) -> Sequence[Action]:
        return self.gangs.placeholders.screen(self._apply(change, now))

    def step(self, now: float) -> Decision | None:
        """Decide about one pod or gang. None means that nothing is due before a change or `next_due`."""
        due = self._tend(now)
        decision = Decision("", "skipped", due, {}) if due else self._decide(now)
        if decision:
            decision.actions = self.gangs.placeholders.screen(decision.actions)
        return decision

    def stand_by(self, now: float) -> None:
        """For a scheduler that has taken no step yet: drops what only a step would clear away."""
        self.cluster.events = ClusterEvents()
        self.gangs.forget_empty(now)
        if self.quotas:
            ledger = self.quotas.ledger
            ledger.dirty.clear()
            ledger.moved = {app: None for app in ledger.moved if app.pods}

    def next_due(self) -> float:
        return min(
            self.pending.next_sweep if self.pending.room.groups else math.inf,
            self.pending.queue.next_retry(),
            self.commits.next_due(),
            self.gangs.next_due(),
            self.quotas.next_due() if self.quotas else math.inf,
        )

    def keys(self, kind: type[ApiObject]) -> list[str]:
        if issubclass(kind, GangDefinition):
            return [key for key, gang in self.gangs.registry.gangs.items() if gang.definition]
        if kind is FinishedMember:
            return list(self.gangs.registry.finished)
        if kind is PriorityClass:
            return list(self.quotas.ledger.last_choice_classes if self.quotas else ())
        if kind is api.Pod:
            placeholders = self.gangs.placeholders.all
            return [uid for uid in self.cluster.placed | self.pending.entries if uid not in placeholders]
        return self.cluster.keys(kind)

    def _apply(self, change: Change, now: float) -> Sequence[Action]:
        match change:
            case Updated(api.Pod() as pod):
                self._take_pod(pod, now)
            case Updated(other):
                return self._change_object(type(other), other.key, other, now)
            case Deleted(kind, key):
                return self._change_object(kind, key, None, now)
            case Listed(kind, keys):
                if issubclass(kind, GangDefinition):
                    self.gangs.registry.set_unreadable(change.unreadable)
                gone = [key for key in self.keys(kind) if key not in keys]
                return [action for key in gone for action in self._change_object(kind, key, None, now)]
            case BindFailed(uid, cause):
                return self.commits.binding_refused(uid, f'running Bind plugin "DefaultBinder": {cause}', now)
            case Prepared():
                return self.commits.prepared(change, now)
            case EvictionEnded():
                return self.nominations.eviction_ended(change, now)
            case Consulted() if self._consultations:
                self._consultations.answered(change)
            case QueuesConfigured(config) if self.quotas:
                self._configure(self.quotas.ledger, config)
            case QueuesUnavailable(why) if self.quotas:
                self.quotas.ledger.explain_absence(why)
        return ()

    def _decide(self, now: float) -> Decision | None:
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
        attempt = self.gangs.attempt if entry.is_gang else self._pods.attempt
        try:
            if self._consultations:
                self._consultations.attempt(attempt, entry, decision, now)
            else:
                attempt(entry, decision, None, now)
        except Exception as error:
            expected = isinstance(error, PluginError)
            decision.result, decision.fault = "error", None if expected else error
            message = str(error) if expected else f"internal error: {error!r}"
            decision.actions = (
                self.gangs.fail(entry, message, now)
                if entry.is_gang
                else [self.pending.fail(entry, message, now)]
            )
        return decision

    def _tend(self, now: float) -> list[Action]:
        """Does what is due before the next decision."""
        if now >= self.commits.next_due() and (due := self.commits.expire(now)):
            return due
        if self.quotas and self.quotas.ledger.moved:
            self.quotas.requeue_moved(now)
        if self.gangs.needs_tending(now) and (due := self.gangs.tend(now)):
            return due
        if self._consultations:
            self._consultations.call_next()
        if self.cluster.events:
            self.pending.review(now)
        if now >= self.pending.next_sweep:
            self.pending.sweep(now)
        return [*self.quotas.tend(now)] if self.quotas else []

    def _configure(self, ledger: Ledger, config: QueueConfig) -> None:
        ledger.configure(config)
        self.profiles.update({each.name: with_node_sort(each, config.node_sort) for each in self._configured})
        self.cluster.outdate_rules()

    def _take_pod(self, given: api.Pod, now: float) -> None:
        if given.status.finished or is_pause_pod(given):
            self._forget(given.key, now)
            return
        ours = (given.spec.scheduler_name or DEFAULT_SCHEDULER) in self.profiles
        gang, role = gang_and_role(given.metadata)
        described = bool(gang) and is_described_by_pods(gang)
        # Another scheduler keeps its own placeholders.
        pod = Pod.of(given) if described and not ours else Pod.of(given, gang, role)
        reenrolled = bool(
            self.quotas and ours and enrolment.enrol(self.quotas.ledger, self.cluster, given, pod)
        )
        self._observe(pod, reenrolled, now)
        if described and ours:
            self.gangs.placeholders.observe(given, pod, now)

    def _observe(self, pod: Pod, reenrolled: bool, now: float) -> None:
        cluster, entry = self.cluster, self.pending.entries.get(pod.uid)
        if pod.node_name or pod.shape.scheduler_name in self.profiles:
            self.gangs.registry.observe(pod)
        if pod.node_name:
            cluster.place(pod, pod.node_name)
            cluster.let_go(pod.uid)
            self.commits.close(pod.uid, now)
            if entry and entry.place and pod.shape.gang:
                self.pending.dirty[pod.shape.gang] = None
            self.pending.remove(pod.uid, now)
        elif entry and pod.uid in cluster.placed:
            entry.pod = pod
            cluster.place(pod, cluster.placed[pod.uid].name)
        elif pod.shape.scheduler_name in self.profiles and pod.uid not in cluster.placed:
            self._observe_pending(entry, pod, reenrolled, now)

    def _observe_pending(self, entry: QueuedUnit | None, pod: Pod, reenrolled: bool, now: float) -> None:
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
            if entry.place is not SubQueue.GATED:
                self.pending.move(entry, SubQueue.GATED, now, cause)
        elif entry.place in (None, SubQueue.GATED) or pod.shape.gang != before.shape.gang:
            entry.queued_at = now
            self.pending.move(entry, SubQueue.ACTIVE, now, cause)
        elif reenrolled or (pod.terminating and entry.place is SubQueue.UNSCHEDULABLE):
            self.pending.move(entry, SubQueue.ACTIVE, now, cause)
        elif pod.shape is not before.shape and not pod.shape.gang:
            plain = entry.place is SubQueue.UNSCHEDULABLE and not (
                self.quotas and self.quotas.application(entry)
            )
            if plain and pod.shape.differs_only_in_metadata(before.shape):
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
            self.gangs.registry.define(key, changed if isinstance(changed, GangDefinition) else None)
            return []
        if kind is FinishedMember:
            self.gangs.registry.finish(key, changed if isinstance(changed, FinishedMember) else None)
            return []
        if kind is api.Node and changed is None and (host := self.cluster.nodes.by_name.get(key)):
            self.pending.dirty |= {pod.shape.gang: None for pod in host.pods.values() if pod.placeholder}
        volumes = self.cluster.storage.volumes
        versions = [volumes.get(key), changed] if kind is PersistentVolume else []
        if changed:
            self.cluster.update(changed)
        elif kind is not PriorityClass:
            self.cluster.delete(kind, key)
        if self.quotas:
            enrolment.note(self.quotas.ledger, kind, key, changed)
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
        self.cluster.set_evicting(uid, False)
        self.gangs.registry.forget(uid)
        if self.quotas:
            self.quotas.ledger.withdraw(uid)
