"""The read-only view of the engine, for explanations, the dashboard, metrics and the dump."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from berth.engine.cycle import Cycle
from berth.engine.placement.attempt import Attempt, Rehearsal
from berth.engine.placement.holds import honouring_holds, rival_holds, with_holds
from berth.engine.placement.planner import HELD_ROOM, Plan, admitted_by
from berth.engine.placement.quota_rules import QUOTA
from berth.engine.queue.queued_unit import SubQueue
from berth.engine.queue.wakeups import Wakeups
from berth.engine.reasons import GangNotReady, WaitReason
from berth.engine.unit import Unit, owner_of
from berth.framework.plugin import PluginError
from berth.framework.profile import Profile
from berth.model.gangs import GangDefinition, GangSpec, TaskGroupSpec
from berth.model.pod import Pod
from berth.plugins.gpu_packing.plugin import GpuPacking
from berth.plugins.gpu_packing.usage import GpuMeter
from berth.quota.accounts import Application
from berth.quota.amounts import Charges
from berth.quota.ledger import Ledger
from berth.quota.queued import Queued
from berth.quota.reclaim import Reclaim
from berth.state.columns import Floats, Ints

__all__ = [
    "HELD_ROOM",
    "QUOTA",
    "Counters",
    "GangView",
    "Plan",
    "QuotaView",
    "Rehearsal",
    "SubQueue",
    "Unit",
    "View",
    "Waiting",
    "admitted_by",
    "owner_of",
    "rival_holds",
    "with_holds",
]  # fmt: skip


@dataclass(frozen=True)
class QuotaView:
    """A pod's or its gang's dealings with quota, as of its last attempt."""

    app: Application
    ask: Charges
    refusal: str
    reclaim: Reclaim | None


@dataclass(frozen=True)
class Waiting:
    pod: Pod
    #: None until it has been told one.
    reason: WaitReason | None
    quota: QuotaView | None


@dataclass(frozen=True)
class GangView:
    key: str
    definition: GangDefinition | None
    spec: GangSpec | None
    task_groups: TaskGroupSpec | None
    #: Every member that has not finished, by UID.
    members: Mapping[str, Pod]
    #: How many must be placed together; 0 if they may go one by one.
    missing: int
    not_ready: GangNotReady | None
    has_finished_members: bool


@dataclass(frozen=True)
class Counters:
    pending: Mapping[SubQueue, int]
    #: Arrivals by sub-queue and cause.
    incoming: Mapping[tuple[SubQueue, str], int]
    preemption_attempts: int
    #: Pods that the sweep found a place for. Each one shows a missing hint.
    rescued: int
    #: Reservations made, pods for which room is reserved now, and pods that were let into such room.
    reservations: int
    reserved_pods: int
    backfilled_pods: int

    @property
    def waiting(self) -> int:
        return sum(self.pending.values())


class View:
    def __init__(self, cycle: Cycle, wakeups: Wakeups, ledger: Ledger | None, packing: GpuPacking) -> None:
        self.cluster = cycle.cluster
        self.profiles: Mapping[str, Profile] = cycle.evaluator.planner.profiles
        #: None without quota queues.
        self.ledger = ledger
        meter = GpuMeter(cycle.cluster, packing)
        self.gpu_usage, self.gpu_usage_by_node, self.gpus_of = meter.usage, meter.usage_by_node, meter.gpus_of
        self._cycle = cycle
        self._wakeups = wakeups

    @property
    def counters(self) -> Counters:
        cycle, queue = self._cycle, self._cycle.pending.queue
        return Counters(
            pending=queue.sizes,
            incoming=queue.incoming,
            preemption_attempts=cycle.preemption_attempts,
            rescued=self._wakeups.rescued,
            reservations=cycle.pending.reservations.made,
            reserved_pods=self.cluster.reserved,
            backfilled_pods=cycle.backfill.pods_let_in,
        )

    @property
    def unbound(self) -> int:
        """How many pods of ours are not known to be bound."""
        return len(self._cycle.pending.pods)

    def pending_pods(self) -> list[Pod]:
        """Those that have no node yet."""
        return [entry.pod for entry in self._cycle.pending.pods.values() if entry.sub_queue]

    def line(self) -> list[Queued]:
        """The same with their turns, but for those that are gated."""
        return [e for e in self._cycle.pending.pods.values() if e.sub_queue not in (None, SubQueue.GATED)]

    def waiting(self, uid: str) -> Waiting | None:
        pending = self._cycle.pending
        if (entry := pending.pods.get(uid)) is None:
            return None
        tried = pending.gangs.get(entry.pod.shape.gang, entry)
        request, reclaim = tried.request, tried.rejection.reclaim if tried.rejection else None
        quota = QuotaView(request.app, request.ask, request.refusal, reclaim) if request else None
        return Waiting(entry.pod, entry.reason, quota)

    def gangs(self) -> list[GangView]:
        return list(filter(None, map(self.gang, self._cycle.gangs.registry.gangs)))

    def gang(self, key: str) -> GangView | None:
        gangs = self._cycle.gangs
        if (gang := gangs.registry.gangs.get(key)) is None:
            return None
        described = gang.task_groups.spec if gang.task_groups else None
        return GangView(
            key,
            gang.definition,
            gang.spec,
            described,
            gang.members,
            gangs.missing(gang),
            gangs.obstacle(gang),
            len(gang.phases) > len(gang.members),
        )

    def plan(self, pod: Pod) -> Plan:
        return self._cycle.evaluator.planner.for_pod(pod)

    def feasible(self, pod: Pod) -> Ints:
        return self._cycle.evaluator.feasible(pod, self.plan(pod))

    def scores(self, pod: Pod, feasible: Ints) -> Floats:
        return self._cycle.evaluator.scores(self.plan(pod), feasible)

    @contextmanager
    def as_seen_by(self, pod: Pod) -> Iterator[None]:
        """Meanwhile, rules see holds, and the devices of possible victims, as the pod or its gang must."""
        unit = self.unit_of(pod) or Unit([pod], [pod])
        with honouring_holds(self.cluster, unit), self._cycle.preemptor.freeing_devices(unit):
            yield

    def protected_for(self, pod: Pod) -> float:
        """What is left of a placed pod's minimum runtime, in seconds."""
        return self._cycle.preemptor.protection.time_left(pod)

    def possible_move(self, uid: str) -> dict[Pod, str]:
        """Which pods would go to which nodes for a waiting pod, if all with a controller were movable."""
        mover, entry = self._cycle.preemptor.mover, self._cycle.pending.pods.get(uid)
        unit = self.unit_of(entry.pod) if entry and mover.is_on else None
        if unit is None:
            return {}
        with honouring_holds(self.cluster, unit), suppress(PluginError):
            plan = mover.suppose(Attempt(self._cycle.evaluator, unit))
            return {pod: room.host.name for pod, room in plan.replacements.items()} if plan else {}
        return {}

    def seems_to_fit(self, unit: Unit) -> bool:
        """To one who places pods one by one, and sees neither reservations nor placeholders."""
        cluster, evaluator = self.cluster, self._cycle.evaluator
        with cluster.trial(), suppress(PluginError):
            for uid in [uid for uid, room in cluster.holds.items() if not room.is_nomination]:
                cluster.release(uid)
            for uid in list(self._cycle.gangs.placeholders.all):
                cluster.remove(uid)
            for pod in unit.pods:
                if not len(rows := evaluator.candidates(pod, plan := self.plan(pod))):
                    return False
                evaluator.assign(pod, plan, int(rows[0]))
            return True
        return False

    def unit_of(self, pod: Pod) -> Unit | None:
        return self._cycle.gangs.unit_of(pod.shape.gang) if pod.shape.gang else Unit([pod], [pod])

    @contextmanager
    def rehearsal(self, gang: str) -> Iterator[Rehearsal]:
        """For a gang that is ready: meanwhile, as many of its members as fit are placed."""
        unit = self._cycle.gangs.unit_of(gang)
        assert unit
        attempt = Attempt(self._cycle.evaluator, unit)
        with attempt.trial():
            yield attempt.rehearse()
