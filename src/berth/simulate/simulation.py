"""Runs the core with no cluster, and plays the API server's part in what it decides."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, TypeVar, cast

from msgspec.structs import replace

from berth.config.settings import Settings
from berth.dialects.finished import FinishedMember
from berth.dialects.formats import DEFAULT_FORMATS, Formats
from berth.dialects.translator import Translator
from berth.engine.actions import (
    Action,
    Bind,
    Cause,
    ClearNomination,
    Evict,
    Fail,
    Prepare,
    Report,
    SkipDeleting,
)
from berth.engine.changes import (
    Change,
    Deleted,
    EvictionEnded,
    FeaturesSet,
    Prepared,
    QueuesConfigured,
    Updated,
)
from berth.engine.reasons import WAITING_FOR_GANG
from berth.engine.scheduler import Scheduler
from berth.engine.timing import Timing
from berth.model import api
from berth.model.base import ApiObject
from berth.model.features import DEFAULT_FEATURES, Features
from berth.model.kinds import Kind
from berth.model.pod import Pod
from berth.model.queues import QueueConfig
from berth.model.shape import DEFAULT_SCHEDULER
from berth.quota.ledger import Ledger
from berth.quota.stored_history import StoredHistory
from berth.simulate import budgets, formats
from berth.simulate.claims import ClaimControllers
from berth.simulate.manifests import Manifests
from berth.simulate.objects import PodDisruptionBudget
from berth.simulate.start_order import StartOrder

T = TypeVar("T", bound=ApiObject)

Status = Literal["running", "scheduled", "waiting", "preempted", "finished", "failed", "deleted"]
_EVICTED = {
    Cause.MOVE: "moved for {asker} on node {node}",
    Cause.BROKEN: "evicted from node {node}, since its gang stayed below its minimum",
    Cause.QUOTA: "evicted from node {node}, since its queue was over its max",
}
_PHASES = {"finished": "Succeeded", "failed": "Failed"}


@dataclass(frozen=True)
class Setup:
    settings: Settings
    queues: QueueConfig | None = None
    exempt_namespaces: Sequence[str] = ()
    seed: int = 0
    #: When the simulation begins, in seconds since the epoch.
    now: float = 0
    #: None for the default.
    reserve_after: float | None = None
    features: Features = DEFAULT_FEATURES
    formats: Formats = DEFAULT_FORMATS
    history: StoredHistory | None = None


@dataclass(slots=True)
class Outcome:
    #: As it was given.
    pod: api.Pod
    #: `running` is for a pod that was on its node in the input.
    status: Status
    node: str | None
    reason: str | None
    #: The key of the pod that it was evicted for.
    preemptor: str = ""
    #: False while its controller holds it back, and the scheduler knows nothing of it.
    is_made: bool = True
    #: The node that it was moved from, where no time passes and it has come back at once.
    moved_from: str = ""
    #: The key of its gang, if it is in one.
    gang: str = ""


@dataclass
class Journal:
    """What has been touched, as it was before. None stands for what did not exist."""

    queues: QueueConfig | None
    pods: dict[str, Outcome | None] = field(default_factory=dict)
    objects: dict[tuple[type[ApiObject], str], ApiObject | None] = field(default_factory=dict)


def unscheduled(pod: api.Pod) -> api.Pod:
    """As its controller would make it again, with the claims that it has."""
    status = api.PodStatus(resource_claim_statuses=pod.status.resource_claim_statuses)
    return api.Pod(pod.metadata, replace(pod.spec, node_name=""), status)


class Simulation:
    def __init__(self, manifests: Manifests, setup: Setup, timed: bool = False) -> None:
        """It starts empty. Only in a `timed` one do gangs time out."""
        reserves = timed or setup.settings.policy.backfill
        by_default = Timing.reserve_after if reserves else 0
        config = setup.settings.config
        self._timing = Timing(
            config.pod_initial_backoff_seconds,
            config.pod_max_backoff_seconds,
            sweep_interval=math.inf,
            reserve_after=by_default if setup.reserve_after is None else max(setup.reserve_after, 0),
            gangs_time_out=timed,
            is_virtual=not setup.now,
        )
        self.ledger = Ledger(setup.exempt_namespaces) if setup.queues or setup.formats.queues_from else None
        self.scheduler = Scheduler(
            [dataclasses.replace(each, extenders=()) for each in setup.settings.profiles],
            self._timing,
            setup.seed,
            ledger=self.ledger,
            policy=setup.settings.policy,
        )
        self.view, self.cluster = self.scheduler.view, self.scheduler.view.cluster
        self._translator, self._formats = Translator(self.scheduler, setup.formats), setup.formats
        self.now = setup.now
        self.decisions = 0
        #: The first that each pod or gang caused outside a what-if, and when, by UID or the gang's key.
        self.evictions: dict[str, tuple[float, Evict]] = {}
        #: By UID, in order of arrival.
        self.outcomes: dict[str, Outcome] = {}
        #: Told of each decision, and of each pod that comes or changes its status.
        self.on_decision: Callable[[], None] = lambda: None
        self.on_move: Callable[[Outcome], None] = lambda _: None
        #: Told the UID of each pod that the scheduler has tried.
        self.on_try: Callable[[str], object] = lambda _: None
        self.start_order = StartOrder()
        self.claims = ClaimControllers(manifests, self.cluster, self.store, self.delete)
        self._objects: dict[type[ApiObject], dict[str, ApiObject]] = defaultdict(dict)
        self._journal: Journal | None = None
        self._starving = ""
        #: By UID, the disruption budgets that get a disruption back once an evicted pod runs again.
        self._owed: dict[str, list[str]] = {}
        self._timed = timed
        #: Over time, a budget that came with no status follows its pods as they start and finish.
        self._counted = {e.key: e for e in manifests.of(PodDisruptionBudget) if timed and e.status is None}
        self.apply(FeaturesSet(setup.features))
        if setup.queues:
            self.configure(setup.queues)
        if self.ledger and setup.history:
            self.ledger.history.restore(setup.history.meters, self.now)
        #: GPU time is counted until then, if anything is known of the past.
        self.history_until = setup.now if setup.history else None

    def all(self, kind: type[T]) -> dict[str, T]:
        """By key. Pods are in `outcomes`."""
        return cast(dict[str, T], self._objects[kind])

    def store(self, given: ApiObject) -> None:
        """A pod must be new, or have been deleted."""
        if isinstance(given, api.Pod):
            self._touch(given.key)
            self.apply(Updated(given))
            node = given.spec.node_name
            outcome = self.outcomes[given.key] = Outcome(
                given,
                "running" if node else "waiting",
                node or None,
                None if node else self._untried(given),
                gang=self._translator.gang_of(given.key),
            )
            self._moved(outcome)
        else:
            self._touch_object(type(given), given.key)
            self.apply(Updated(given))
            self._objects[type(given)][given.key] = given

    def complete(self, unreadable: Mapping[Kind, str]) -> None:
        """The dialects have been given all the objects that there are at the start."""
        for action in self._translator.complete(unreadable, self.now):
            self._perform(action)

    def take_caveats(self) -> list[str]:
        """The marks and objects of other formats that have had no effect."""
        given = [kind for kind, objects in self._objects.items() if objects]
        return list(formats.caveats(self._translator, self._formats, given))

    def foresee(self, pod: api.Pod, reason: str) -> None:
        """Lists a pod as waiting before its controller has made it."""
        self.outcomes[pod.key] = Outcome(pod, "waiting", None, reason, is_made=False)

    def delete(self, kind: type[ApiObject], key: str) -> None:
        if kind is api.Pod:
            self._touch(key)
            self.outcomes.pop(key, None)
        else:
            self._touch_object(kind, key)
            self._objects[kind].pop(key, None)
        self.apply(Deleted(kind, key))

    def requeue(self, uids: Sequence[str]) -> None:
        """Makes some waiting pods the newest."""
        pods = [self.outcomes[uid].pod for uid in uids]
        self._delete_together(uids)
        for pod in pods:
            self.store(replace(pod, metadata=replace(pod.metadata, creation_timestamp=None)))

    def configure(self, queues: QueueConfig) -> None:
        self.apply(QueuesConfigured(queues))

    def apply(self, change: Change) -> None:
        for action in self._translator.apply(change, self.now):
            self._perform(action)

    def reserve_for(self, owner: str) -> None:
        """Keeps room for a unit as if it had starved, for as long as it waits."""
        self._starving = owner
        for action in self.scheduler.reserve_for(owner, self.now):
            self._perform(action)

    def end(self, uid: str, status: Status, reason: str | None = None) -> None:
        """A pod leaves at once."""
        self._touch(uid)
        outcome, host = self.outcomes[uid], self.cluster.placed.get(uid)
        pod = host.pods[uid] if host else None
        ran = pod is not None and status in _PHASES
        if ran and outcome.gang:
            self.store(FinishedMember.of(replace(outcome.pod, status=api.PodStatus(_PHASES[status]))))
        self.apply(Deleted(api.Pod, uid))
        if pod:
            self.claims.pod_left(pod)
            self._recount_budgets(pod)
        outcome.status, outcome.reason = status, reason
        outcome.node = outcome.node if ran else None
        self._moved(outcome)

    def settle(self) -> None:
        """Makes every decision that is due now."""
        while True:
            # Controllers stand still in a what-if, since what they do could not be undone.
            if not self._journal:
                self.start_order.release()
            while decision := self.scheduler.step(self.now):
                if decision.fault:
                    raise decision.fault
                for action in decision.actions:
                    self._perform(action)
                self.decisions += 1
                self.on_decision()
            # Victims that were already terminating get no eviction, and leave by themselves.
            leaving = sorted(uid for uid in self.cluster.evicting if uid in self.outcomes)
            if not leaving and (self._journal or not self.start_order.is_due):
                return
            for uid in leaving:
                self._evict(self.cluster.placed[uid].pods[uid], "terminated, and its room was needed")

    def run(self) -> None:
        """Settles, and waits out the delays before queues take room back, and between moves."""
        self.settle()
        while (due := min((timers := self.scheduler.timers()).reclaim, timers.moves)) < math.inf:
            self.now = max(self.now, due)
            self.settle()

    def conclude(self) -> None:
        """Runs, and tries every waiting pod once more, so that its reason describes the final state."""
        self.scheduler.stop_ageing(self.now)
        self.run()
        self.now += self._timing.max_unschedulable
        self.scheduler.sweep(self.now)
        self.run()

    @contextmanager
    def what_if(self) -> Iterator[Journal]:
        """Afterwards, every object is as it was and every pod where it was."""
        journal = self._journal = Journal(self.ledger.tree.config if self.ledger else None)
        # Past every backoff, so that waiting pods wake in their true order.
        self.now += self._timing.max_backoff
        try:
            yield journal
        finally:
            self._journal = None
            self._restore(journal)

    def _restore(self, journal: Journal) -> None:
        self._delete_together(journal.pods)
        self._owed.clear()
        for (kind, key), before in reversed(journal.objects.items()):
            if before:
                self.store(before)
            else:
                self.delete(kind, key)
        if self.ledger and journal.queues and self.ledger.tree.config is not journal.queues:
            self.configure(journal.queues)
        for outcome in sorted(filter(None, journal.pods.values()), key=lambda each: not each.node):
            self.outcomes[outcome.pod.key] = outcome
            if outcome.status in ("running", "scheduled", "waiting"):
                spec = replace(outcome.pod.spec, node_name=outcome.node or "")
                self.apply(Updated(replace(outcome.pod, spec=spec)))
        self.reserve_for(self._starving)
        self.settle()

    def _delete_together(self, uids: Iterable[str]) -> None:
        for uid in uids:
            self.delete(api.Pod, uid)
        # A gang's turn and its placeholders must go with its members.
        self.scheduler.requeue_gangs(self.now)

    def _moved(self, outcome: Outcome) -> None:
        if not self._journal:
            self.start_order.moved(outcome.pod.key, outcome.node, outcome.status == "finished")
        self.on_move(outcome)

    def _touch(self, uid: str) -> None:
        if self._journal and uid not in self._journal.pods:
            before = self.outcomes.get(uid)
            self._journal.pods[uid] = dataclasses.replace(before) if before else None

    def _touch_object(self, kind: type[ApiObject], key: str) -> None:
        if self._journal:
            self._journal.objects.setdefault((kind, key), self._objects[kind].get(key))

    def _untried(self, pod: api.Pod) -> str:
        """The reason that stands if the scheduler never tries the pod."""
        name = pod.spec.scheduler_name or DEFAULT_SCHEDULER
        if name not in self.view.profiles:
            return f'no profile has the pod\'s schedulerName, "{name}"; add --scheduler-name {name}'
        gates = pod.spec.scheduling_gates
        return f"waiting for scheduling gates: [{' '.join(gate.name for gate in gates)}]" if gates else ""

    def _perform(self, action: Action) -> None:
        match action:
            case Bind(pod, node):
                self.on_try(pod.uid)
                self.bind(pod.uid, node)
            case Prepare(pod, steps):
                for step in steps:
                    self.claims.write(pod, step)
                self.apply(Prepared(action))
            case Report(pod):
                self._touch(pod.uid)
                self.outcomes[pod.uid].reason = action.message
                if action.reason != WAITING_FOR_GANG:
                    self.on_try(pod.uid)
            case ClearNomination(pod):
                self._touch(pod.uid)
            case SkipDeleting(pod):
                self.outcomes[pod.uid].reason = "the pod is being deleted"
            case Fail(pod, _, message):
                self.end(pod.uid, "failed", message)
            case Evict():
                self._carry_out(action)

    def _carry_out(self, eviction: Evict) -> None:
        asker, is_move = eviction.preemptor, eviction.cause is Cause.MOVE
        if not (self._journal or self._timed):
            self.evictions.setdefault(asker.shape.gang or asker.uid, (self.now, eviction))
        for victim in eviction.victims:
            outcome = self.outcomes[victim.uid]
            where = outcome.node or ""
            why = _EVICTED.get(eviction.cause, "preempted by {asker} on node {node}")
            self._evict(victim, why.format(asker=asker.key, node=where))
            if is_move and not self._timed:
                # Over time it is the replay that brings evicted pods back.
                self.store(unscheduled(outcome.pod))
                self.outcomes[victim.uid].moved_from = where
            self.outcomes[victim.uid].preemptor = asker.key if eviction.cause.has_asker else ""
        self.apply(EvictionEnded(asker.uid))

    def bind(self, uid: str, node: str) -> None:
        self._touch(uid)
        outcome = self.outcomes[uid]
        outcome.status, outcome.node, outcome.reason = "scheduled", node, None
        if outcome.moved_from:
            outcome.reason = f"moved from node {outcome.moved_from} for {outcome.preemptor}"
        for key in self._owed.pop(uid, ()):
            self.store(budgets.after_recovery(self.all(api.PodDisruptionBudget)[key]))
        if self._counted and (host := self.cluster.placed.get(uid)):
            self._recount_budgets(host.pods[uid])
        self._moved(outcome)
        if self._timed:
            # Over time it matters when a pod started: the newest victims go first, and gangs time out.
            pod, started = outcome.pod, datetime.fromtimestamp(self.now, UTC)
            status = replace(pod.status, phase="Running", start_time=started)
            self.apply(Updated(api.Pod(pod.metadata, replace(pod.spec, node_name=node), status)))

    def _recount_budgets(self, pod: Pod) -> None:
        for budget in self.cluster.budgets.spent_by(pod) if self._counted else ():
            if given := self._counted.get(budget.key):
                down = sum(budget.key in keys for keys in self._owed.values())
                self.store(budgets.with_status(given, self.cluster, down))

    def _evict(self, victim: Pod, reason: str) -> None:
        drawn = self.cluster.budgets.spent_by(victim)
        self._owed[victim.uid] = [budget.key for budget in drawn if budget.allowed]
        for budget in drawn:
            self.store(budgets.after_disruption(self.all(api.PodDisruptionBudget)[budget.key]))
        self.end(victim.uid, "preempted", reason)
