"""The one scheduling cycle, for a pod or a gang: admit, place, preempt, and then commit or park."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial

from berth.engine.actions import Action, Decision, SkipDeleting
from berth.engine.backfill import Backfill
from berth.engine.binding import BindingCycle
from berth.engine.extenders.calls import ExtenderCalls
from berth.engine.extenders.results import ExtenderResults
from berth.engine.gangs.queueing import Gangs
from berth.engine.nominations import Nominations
from berth.engine.placement.attempt import Attempt
from berth.engine.placement.evaluator import Evaluator
from berth.engine.placement.holds import honouring_holds
from berth.engine.placement.latecomers import placeable_part
from berth.engine.placement.rejection import Rejection, reject
from berth.engine.placement.rejection_cache import RejectionCache
from berth.engine.preemption.preemptor import Preemptor
from berth.engine.preemption.victim_search import PreemptionPlan
from berth.engine.queue.pending import Pending
from berth.engine.queue.queued_unit import QueuedUnit
from berth.engine.unit import Unit
from berth.framework.plugin import PluginError
from berth.quota.admission import Admission
from berth.quota.reclaim import ripe_at
from berth.state.assignments import Assignment
from berth.state.cluster import Cluster

#: What extenders have said so far, if there are any.
Advice = ExtenderResults | None


@dataclass
class Cycle:
    cluster: Cluster
    admission: Admission
    evaluator: Evaluator
    rejections: RejectionCache
    preemptor: Preemptor
    pending: Pending
    gangs: Gangs
    backfill: Backfill
    binding: BindingCycle
    nominations: Nominations
    extenders: ExtenderCalls | None
    stopwatch: Callable[[], float]
    #: How often preemption was considered for a lone pod.
    preemption_attempts: int = 0
    _lap_began: float = 0

    def schedule(self, entry: QueuedUnit, now: float) -> Decision:
        return self._guarded(self._schedule, entry, now)

    def reserve(self, entry: QueuedUnit, now: float) -> Decision:
        """Holds room for a starving unit, where it would go if the pods in its way left."""
        return self._guarded(self._reserve, entry, now)

    def _attempt(self, entry: QueuedUnit, unit: Unit, decision: Decision, now: float, advice: Advice) -> None:
        self._lap_began, lap = self.stopwatch(), partial(self._lap, decision)
        placed, plan = [], None
        self.nominations.hand_over(unit)
        with honouring_holds(self.cluster, unit):
            attempt = Attempt(self.evaluator, self._admit(entry, unit))
            held = entry.request is not None and entry.request.is_held
            standing = partial(self._standing, entry, unit, now)
            rejection = self.rejections.find(attempt, standing)
            if not (held or rejection):
                placed = attempt.place(self.admission.allows, advice, lap)
            if not (placed or rejection):
                rejection = Rejection() if held else reject(attempt)
                plan = self._preempt(entry, attempt, rejection, advice, now)
                lap("PostFilter")
                if plan is None:
                    self.rejections.keep(attempt, standing, rejection)
        for member in unit.members if unit.gang else ():
            self.pending.pods[member.uid].attempts += 1
        if rejection:
            decision.result = "unschedulable"
            decision.actions = self._park(entry, attempt, rejection, plan, now)
        else:
            decision.result = "scheduled"
            decision.actions = self._commit(entry, attempt.unit, placed, now)

    def _standing(self, entry: QueuedUnit, unit: Unit, now: float) -> Hashable:
        """Equal for alike pods that quota and reservations treat alike."""
        request, stay = entry.request, self.pending.stay_of(unit)
        return (request.likeness, request.over is None, now < ripe_at(request), stay) if request else stay

    def _admit(self, entry: QueuedUnit, unit: Unit) -> Unit:
        """The part of the unit that is to be tried now. Leaves what it asks of quota in the entry."""
        if unit.divisible and len(unit.pods) > 1:
            unit = placeable_part(self.evaluator, unit, self.admission.allows)
        if self.cluster.quota is None:
            return unit
        self.pending.backlog.drop(entry)
        members, replaced = [self.pending.pods[pod.uid] for pod in unit.pods], list(unit.replaced.values())
        at_least = () if unit.standing else unit.spec.min_resources
        entry.request = self.admission.request(entry, members, unit.need, unit.required, replaced, at_least)
        if entry.request is None or not entry.request.further:
            return unit
        admitted = self.admission.admitted(entry.request, one_by_one=not unit.missing)
        return replace(unit, pods=[each.pod for each in admitted])

    def _preempt(
        self, entry: QueuedUnit, attempt: Attempt, rejection: Rejection, advice: Advice, now: float
    ) -> PreemptionPlan | None:
        unit, pod = attempt.unit, entry.pod
        if (entry.holds_turn or entry.keeps_quota) and (plan := self.backfill.overrun_plan(attempt)):
            return plan
        if rejection.reason and not unit.gang and attempt.lone_plan().profile.preemption:
            self.preemption_attempts += 1
        choose = advice.choose if advice and advice.judges_victims(pod) else None
        plan = self.preemptor.make_room(attempt, rejection, entry.request, choose, now)
        if advice and plan and (unit.gang or entry.request):
            advice.approve(plan)
        if advice and advice.rules and not unit.gang:
            # Extenders see whole pods, and may tell alike ones apart.
            rejection.likeness = pod.uid
        return plan

    def _commit(
        self, entry: QueuedUnit, unit: Unit, placed: list[list[Assignment]], now: float
    ) -> list[Action]:
        self.backfill.record(entry, unit, placed)
        if not unit.gang:
            return self.binding.begin(placed[0], 0, now)
        self.gangs.placed(unit, [each.pod for each in placed[0]], now)
        profile = self.evaluator.planner.profiles[unit.pods[0].shape.scheduler_name]
        patience = profile.gang_timeout if unit.spec.timeout is None else unit.spec.timeout
        batches = filter(None, ([each for each in batch if not each.pod.placeholder] for batch in placed))
        return [action for batch in batches for action in self.binding.begin(batch, patience, now)]

    def _park(
        self,
        entry: QueuedUnit,
        attempt: Attempt,
        rejection: Rejection,
        plan: PreemptionPlan | None,
        now: float,
    ) -> list[Action]:
        unit, pending = attempt.unit, self.pending
        if plan:
            pending.reservations.end(entry)
        for room in attempt.rooms if plan or not rejection.keeps_nomination else ():
            if room.is_nomination:
                self.cluster.release(room.pod.uid)
        actions = self.nominations.nominate(plan, now) if plan else []
        if entry.request:
            self.admission.follow_nominations(entry.request)
        if unit.gang:
            self.gangs.rejected(unit, rejection, now)
        reports = pending.park(entry, unit, rejection, now)
        if remedy := rejection.remedy:
            actions.append(self.binding.repair(pending.pods[remedy[0].uid], [remedy[1]], now))
        return [*reports, *actions]

    def _schedule(self, entry: QueuedUnit, decision: Decision, now: float) -> None:
        unit = self._unit_of(entry)
        if unit is None:
            self.cluster.gangs.dirty[entry.pod.shape.gang] = None
        elif entry.pod.terminating and not entry.is_gang:
            decision.actions = [SkipDeleting(entry.pod)]
            self.pending.forget(entry.pod.uid, now)
            self.gangs.registry.forget(entry.pod.uid)
        elif repairs := self.binding.clear_leftovers(unit.members, now):
            decision.actions = repairs
        else:
            entry.attempts += 1
            entry.ahead = bool(unit.missing and (unit.standing or unit.replaced))
            if self.extenders:
                self.extenders.attempt(partial(self._attempt, entry, unit, decision, now), entry, decision)
            else:
                self._attempt(entry, unit, decision, now, None)

    def _reserve(self, entry: QueuedUnit, _: Decision, now: float) -> None:
        self.backfill.reserve(entry, self._unit_of(entry), now)

    def _unit_of(self, entry: QueuedUnit) -> Unit | None:
        return self.gangs.unit_of(entry.pod.shape.gang) if entry.is_gang else entry.unit

    def _guarded(
        self, work: Callable[[QueuedUnit, Decision, float], None], entry: QueuedUnit, now: float
    ) -> Decision:
        """The one error boundary: whatever a unit's rules raise is that unit's error, and nobody else's."""
        decision = Decision(entry.pod.shape.scheduler_name, "skipped", (), {})
        try:
            work(entry, decision, now)
        except Exception as error:
            expected = isinstance(error, PluginError)
            decision.result, decision.fault = "error", None if expected else error
            message = str(error) if expected else f"internal error: {error!r}"
            self.pending.reservations.starving.back_off(entry, now)
            self.pending.reservations.end(entry)
            members = self.gangs.waiting(entry.pod.shape.gang) if entry.is_gang else [entry]
            decision.actions = [self.pending.fail(each, message, now) for each in members]
        return decision

    def _lap(self, decision: Decision, phase: str) -> None:
        began, self._lap_began = self._lap_began, self.stopwatch()
        decision.phases[phase] = self._lap_began - began
