"""Feeds manifests to the core, and plays the cluster's part in what it decides."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from berth.config.settings import Settings
from berth.dialects.coscheduling import FinishedMember, PodGroup, gang_key
from berth.dialects.yunikorn.metadata import PriorityClass
from berth.engine.actions import Action, Bind, Evict, Prepare, Report, SkipDeleting
from berth.engine.changes import Change, Deleted, EvictionEnded, Prepared, QueuesConfigured, Updated
from berth.engine.queue import Timing
from berth.engine.scheduler import Scheduler
from berth.model import api
from berth.model.base import ApiObject, InputError, Metadata
from berth.model.devices import ResourceClaim
from berth.model.gangs import is_pause_pod
from berth.model.kinds import KIND_OF
from berth.model.pod import Pod
from berth.model.queues import QueueConfig
from berth.model.shape import DEFAULT_SCHEDULER
from berth.model.storage import PersistentVolume, PersistentVolumeClaim
from berth.quota.ledger import Ledger
from berth.simulate import budgets, objects
from berth.simulate.admission import Admission, admit_namespace, admit_node
from berth.simulate.claims import ClaimControllers, admit_claim
from berth.simulate.manifests import Manifest, Manifests
from berth.simulate.objects import DaemonSet, PodDisruptionBudget, Workload
from berth.simulate.volumes import admit_volume
from berth.simulate.workloads import Controllers

Status = Literal["running", "scheduled", "waiting", "preempted"]


@dataclass(slots=True)
class Outcome:
    pod: api.Pod
    #: `running` is for a pod that was on its node in the input.
    status: Status
    node: str | None
    reason: str | None


class Simulation:
    def __init__(
        self,
        manifests: Manifests,
        settings: Settings,
        seed: int,
        queues: QueueConfig | None = None,
        exempt_namespaces: Sequence[str] = (),
    ) -> None:
        self._timing = Timing(
            settings.config.pod_initial_backoff_seconds,
            settings.config.pod_max_backoff_seconds,
            reserve_after=0,
            gangs_time_out=False,
        )
        self.ledger = Ledger(exempt_namespaces) if queues else None
        self.scheduler = Scheduler(
            [dataclasses.replace(each, extenders=()) for each in settings.profiles],
            self._timing,
            seed,
            ledger=self.ledger,
        )
        #: By UID, in the order of the input.
        self.outcomes: dict[str, Outcome] = {}
        self._budgets: dict[str, api.PodDisruptionBudget] = {}
        self._now = 0.0
        self._claims = ClaimControllers(manifests, self.scheduler.cluster, self._apply)
        if queues:
            self._apply(QueuesConfigured(queues))
        self._load(manifests)

    def run(self, on_attempt: Callable[[], None] = lambda: None) -> None:
        self._settle(on_attempt)
        cluster, quotas = self.scheduler.cluster, self.scheduler.quotas
        while cluster.doomed or (quotas and quotas.next_due() < math.inf):
            if quotas and not cluster.doomed:
                # Queues wait out their delays before they take room back.
                self._now = max(self._now, quotas.next_due())
            # Victims that were already terminating get no eviction, and leave by themselves.
            for uid in sorted(cluster.doomed):
                self._evict(cluster.placed[uid].pods[uid], "terminated, and its room was needed")
            self._settle(on_attempt)
        # Every waiting pod is tried once more, so that its reason describes the final state.
        self._now += self._timing.max_unschedulable + self._timing.sweep_interval
        self._settle(lambda: None)

    def _load(self, manifests: Manifests) -> None:
        admission = Admission(manifests)
        named = {each.object.metadata.namespace for each in manifests.all} - {""}
        for name in sorted(named):
            self._apply(Updated(admit_namespace(api.Namespace(Metadata(name=name)))))
        for manifest in manifests.all:
            if isinstance(manifest.object, api.Node):
                with manifest.blamed():
                    self._apply(Updated(admit_node(manifest.object)))
        controllers = Controllers(manifests, admission, self.scheduler.cluster)
        for manifest in sorted(manifests.all, key=_loading_order):
            try:
                for made in self._admitted(manifest.object, admission, controllers):
                    self._create(made)
            except InputError as error:
                raise manifest.fault(str(error)) from None

    def _admitted(
        self, given: ApiObject, admission: Admission, controllers: Controllers
    ) -> Iterator[ApiObject]:
        match given:
            case api.Pod() if is_pause_pod(given):
                pass
            case objects.PriorityClass():
                yield PriorityClass(given.metadata)
            case api.Pod():
                if not given.status.finished:
                    yield replace(given, spec=admission.admit(given.metadata, given.spec))
                elif gang_key(given.metadata):
                    yield FinishedMember.of(given)
            case PodGroup():
                given.gang()
                yield given
            case Workload():
                yield from controllers.expand(given)
            case api.Namespace():
                yield admit_namespace(given)
            case PodDisruptionBudget():
                self._budgets[given.key] = budgets.with_status(given, self.scheduler.cluster)
                yield self._budgets[given.key]
            case PersistentVolume():
                yield admit_volume(given)
            case ResourceClaim():
                yield admit_claim(given)
            case _ if type(given) in KIND_OF and not isinstance(given, api.Node):
                yield given

    def _create(self, made: ApiObject) -> None:
        if isinstance(made, PersistentVolumeClaim):
            self._claims.volumes.create(made)
            return
        if isinstance(made, api.Pod):
            made = self._claims.with_claims(made)
            node = made.spec.node_name
            self.outcomes[made.key] = Outcome(
                made, "running" if node else "waiting", node or None, None if node else self._untried(made)
            )
        self._apply(Updated(made))

    def _untried(self, pod: api.Pod) -> str:
        """The reason that stands if the scheduler never tries the pod."""
        name = pod.spec.scheduler_name or DEFAULT_SCHEDULER
        if name not in self.scheduler.profiles:
            return f'no profile has the pod\'s schedulerName, "{name}"; add --scheduler-name {name}'
        gates = pod.spec.scheduling_gates
        return f"waiting for scheduling gates: [{' '.join(gate.name for gate in gates)}]" if gates else ""

    def _settle(self, on_attempt: Callable[[], None]) -> None:
        while decision := self.scheduler.step(self._now):
            if decision.fault:
                raise decision.fault
            for action in decision.actions:
                self._perform(action)
            on_attempt()

    def _apply(self, change: Change) -> None:
        for action in self.scheduler.apply(change, self._now):
            self._perform(action)

    def _perform(self, action: Action) -> None:
        match action:
            case Bind(pod, node):
                outcome = self.outcomes[pod.uid]
                outcome.status, outcome.node, outcome.reason = "scheduled", node, None
            case Prepare(pod, steps):
                for step in steps:
                    self._claims.write(pod, step)
                self._apply(Prepared(action))
            case Report(pod):
                self.outcomes[pod.uid].reason = action.message
            case SkipDeleting(pod):
                self.outcomes[pod.uid].reason = "the pod is being deleted"
            case Evict(preemptor, _, victims):
                for victim in victims:
                    self._evict(
                        victim, f"preempted by {preemptor.key} on node {self.outcomes[victim.uid].node}"
                    )
                self._apply(EvictionEnded(preemptor.uid))

    def _evict(self, victim: Pod, reason: str) -> None:
        for budget in self.scheduler.cluster.budgets.spent_by(victim):
            self._budgets[budget.key] = budgets.after_disruption(self._budgets[budget.key])
            self._apply(Updated(self._budgets[budget.key]))
        self._apply(Deleted(api.Pod, victim.uid))
        self._claims.pod_left(victim)
        outcome = self.outcomes[victim.uid]
        outcome.status, outcome.node, outcome.reason = "preempted", None, reason


def _loading_order(manifest: Manifest) -> int:
    """Claims bind to what exists, daemons reach a node before other pods, and budgets count all pods."""
    match manifest.object:
        case PersistentVolumeClaim(spec=spec):
            return 1 if spec.volume_name else 2
        case DaemonSet():
            return 3
        case api.Pod() | Workload():
            return 4
        case PodDisruptionBudget():
            return 5
    return 0
