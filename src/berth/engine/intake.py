"""Takes each change into the state, and into the scheduling queue."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from berth.engine.actions import Action
from berth.engine.binding import BindingCycle
from berth.engine.changes import (
    BindFailed,
    Change,
    Consulted,
    Deleted,
    EvictionEnded,
    FeaturesSet,
    GangDefined,
    LastChoiceSet,
    Listed,
    MemberFinished,
    PodUpdated,
    Prepared,
    QueuesConfigured,
    QueuesUnavailable,
    TermsSet,
    Updated,
)
from berth.engine.extenders.calls import ExtenderCalls
from berth.engine.gangs.queueing import Gangs
from berth.engine.nominations import Nominations
from berth.engine.placement.holds import uses_claims
from berth.engine.queue.pending import Pending
from berth.engine.queue.queued_unit import QueuedUnit, SubQueue
from berth.engine.queue.wakeups import Wakeups
from berth.framework.policy import Policy
from berth.framework.profile import Profile
from berth.model import api
from berth.model.base import ApiObject, Metadata
from berth.model.devices import ResourceClaim
from berth.model.gangs import is_pause_pod
from berth.model.lifetime import BoundEstimate
from berth.model.pod import Pod
from berth.model.queues import Enrolment, NamespaceTerms, QueueConfig
from berth.model.storage import PersistentVolume, PersistentVolumeClaim
from berth.plugins.gpu_packing.plugin import GpuPacking
from berth.plugins.node_sort import with_node_sort
from berth.quota.ledger import Ledger
from berth.state.assignments import Hold, Purpose
from berth.state.cluster import Cluster


@dataclass
class Intake:
    cluster: Cluster
    ledger: Ledger
    #: By name: as configured, and as the queues' node sorting makes them.
    configured: Mapping[str, Profile]
    profiles: dict[str, Profile]
    pending: Pending
    wakeups: Wakeups
    gangs: Gangs
    binding: BindingCycle
    nominations: Nominations
    extenders: ExtenderCalls | None
    policy: Policy
    packing: GpuPacking

    def apply(self, change: Change, now: float) -> Sequence[Action]:
        match change:
            case PodUpdated():
                self._take_pod(change, now)
            case Updated(api.Pod() as pod):
                self._take_pod(PodUpdated(pod), now)
            case Updated(other):
                return self._change_object(type(other), other.key, other, now)
            case Deleted(kind, key):
                return self._change_object(kind, key, None, now)
            case Listed(kind, keys):
                gone = [key for key in self.keys(kind) if key not in keys]
                return [action for key in gone for action in self._change_object(kind, key, None, now)]
            case GangDefined(key, definition):
                self.gangs.registry.define(key, definition)
            case MemberFinished():
                self.gangs.registry.finish(change)
            case BindFailed(uid, cause):
                return self.binding.binding_refused(uid, f'running Bind plugin "DefaultBinder": {cause}', now)
            case Prepared():
                return self.binding.prepared(change, now)
            case EvictionEnded():
                return self.nominations.eviction_ended(change, now)
            case Consulted() if self.extenders:
                self.extenders.answered(change)
            case FeaturesSet(features):
                self.cluster.set_features(features)
            case QueuesConfigured(config) if self.cluster.quota:
                self._configure(config)
            case QueuesUnavailable(why):
                self.ledger.explain_absence(why)
            case TermsSet(namespace, terms):
                self.ledger.set_terms(namespace, terms)
            case LastChoiceSet(name, last_choice):
                classes = self.ledger.last_choice_classes
                (classes.add if last_choice else classes.discard)(name)
        return ()

    def keys(self, kind: type[ApiObject]) -> list[str]:
        if kind is api.Pod:
            placeholders = self.gangs.placeholders.all
            return [uid for uid in self.cluster.placed | self.pending.pods if uid not in placeholders]
        return self.cluster.keys(kind)

    def _configure(self, config: QueueConfig) -> None:
        self.ledger.configure(config)
        self.profiles.update(
            {name: with_node_sort(e, config.node_sort) for name, e in self.configured.items()}
        )
        self.cluster.outdate_rules()

    def _take_pod(self, change: PodUpdated, now: float) -> None:
        given, member, cluster = change.pod, change.membership, self.cluster
        if given.status.finished or is_pause_pod(given):
            self._forget(given.key, now)
            return
        if member:
            pod = Pod.of(given, member.gang, member.role, member.leads, cluster.features)
        else:
            pod = Pod.of(given, features=cluster.features)
        self.packing.observe(pod)
        ours, entry = pod.shape.scheduler_name in self.profiles, self.pending.pods.get(pod.uid)
        reenrolled = change.enrolment is not None and self._enrol(pod, change.enrolment)
        if pod.node_name or ours:
            self.gangs.registry.observe(pod, member)
        if pod.node_name:
            if pod.uid not in cluster.placed and (self.policy.backfill or self.policy.min_runtime):
                cluster.timeline.record(pod, self._estimate_of(pod, given.metadata))
            cluster.place(pod, pod.node_name)
            cluster.release(pod.uid)
            self.binding.close(pod.uid, now)
            if entry and entry.sub_queue and pod.shape.gang:
                cluster.gangs.dirty[pod.shape.gang] = None
            self.pending.remove(pod.uid, now)
        elif entry and pod.uid in cluster.placed:
            entry.pod = pod
            cluster.place(pod, cluster.placed[pod.uid].name)
        elif ours and pod.uid not in cluster.placed:
            self._take_pending(entry, pod, reenrolled, now)
        if member and member.source is None:
            self.gangs.placeholders.observe(pod, member.description, now)

    def _estimate_of(self, pod: Pod, metadata: Metadata) -> BoundEstimate | None:
        """For a pod that another process bound."""
        if not self.policy.backfill:
            return None
        spec = self.cluster.gangs.specs.get(pod.shape.gang)
        seconds = pod.lifetime.estimate_or(spec.estimate if spec else math.inf)
        return BoundEstimate.stored_in(metadata) or (
            BoundEstimate.of(seconds, False) if seconds < math.inf else None
        )

    def _enrol(self, pod: Pod, enrolment: Enrolment) -> bool:
        """Before the pod is placed. Returns whether what it says has changed."""
        ledger, said = self.ledger, None if self.ledger.is_exempt(pod) else enrolment
        if pod.uid in self.cluster.placed:
            if said:
                ledger.amend(pod.uid, said)
            return False
        app = ledger.application_of.get(pod.uid)
        if said == (app.pods[pod.uid] if app else None):
            return False
        self.cluster.release(pod.uid)
        ledger.withdraw(pod.uid)
        if said:
            ledger.enrol(pod, said)
        return True

    def _take_pending(self, entry: QueuedUnit | None, pod: Pod, reenrolled: bool, now: float) -> None:
        pending, cause = self.pending, "PodUpdate" if entry else "PodAdd"
        entry = entry or pending.add(pod, now)
        before, entry.pod = entry.pod, pod
        if pod.nominated_node or pod.uid in self.cluster.holds:
            self._follow_nomination(entry)
        if entry.repairing:
            return
        parked = entry.sub_queue is SubQueue.UNSCHEDULABLE
        if pod.gates and not pod.terminating and self.profiles[pod.shape.scheduler_name].honours_gates:
            if entry.sub_queue is not SubQueue.GATED:
                pending.move(entry, SubQueue.GATED, now, cause)
        elif entry.sub_queue in (None, SubQueue.GATED) or pod.shape.gang != before.shape.gang:
            entry.queued_at = now
            pending.move(entry, SubQueue.ACTIVE, now, cause)
        elif reenrolled or (pod.terminating and parked):
            pending.move(entry, SubQueue.ACTIVE, now, cause)
        elif self.policy.backfill and pod.lifetime != before.lifetime:
            pending.set_handicap(entry, [pod])
            pending.move(entry, SubQueue.ACTIVE, now, cause)
        elif pod.shape is not before.shape and not pod.shape.gang:
            if (
                parked
                and not (entry.request or entry.holds_turn)
                and pod.shape.differs_only_in_metadata(before.shape)
            ):
                self.wakeups.relabelled(entry, now)
            elif entry in pending.unschedulable.class_of:
                pending.retry(entry, now, cause)

    def _follow_nomination(self, entry: QueuedUnit) -> None:
        """Once this scheduler has decided about a pod, the pod's status can only lag behind it."""
        cluster, pod, room = self.cluster, entry.pod, self.cluster.holds.get(entry.pod.uid)
        if room and (entry.attempts or room.host.name == pod.nominated_node):
            cluster.hold(pod, room.host.name, room.hold, room.steps)
        elif pod.nominated_node and not entry.attempts:
            cluster.hold(pod, pod.nominated_node, Hold(Purpose.NOMINATION, restored=True))
            # Its attempt finds its volumes and devices again, before another pod can take them.
            entry.ahead = uses_claims(cluster, pod)
        else:
            cluster.release(pod.uid)

    def _change_object(
        self, kind: type[ApiObject], key: str, changed: ApiObject | None, now: float
    ) -> list[Action]:
        cluster = self.cluster
        if kind is api.Pod:
            self._forget(key, now)
            return []
        if kind is api.Namespace and changed is None:
            self.ledger.set_terms(key, NamespaceTerms())
        versions = [cluster.storage.volumes.get(key), changed] if kind is PersistentVolume else []
        if changed:
            cluster.update(changed)
        else:
            cluster.delete(kind, key)
        if kind is api.Node and changed is None:
            return self.binding.claims_changed(None, now)
        claims = [
            each.spec.claim_ref.key
            for each in versions
            if isinstance(each, PersistentVolume) and each.spec.claim_ref
        ]
        return self.binding.claims_changed(
            [key] if kind in (PersistentVolumeClaim, ResourceClaim) else claims, now
        )

    def _forget(self, uid: str, now: float) -> None:
        self.gangs.losses.note(uid)
        self.binding.close(uid, now)
        self.pending.forget(uid, now)
        self.gangs.registry.forget(uid)
