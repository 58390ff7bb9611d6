"""Plans the reservation, keeps its start true, and answers for the work that is let into its room."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from berth.engine.placement.attempt import Attempt
from berth.engine.placement.evaluator import Evaluator
from berth.engine.placement.holds import honouring_holds, on_estimate
from berth.engine.placement.openings import Openings
from berth.engine.preemption.preemptor import Preemptor
from berth.engine.preemption.victim_search import PreemptionPlan
from berth.engine.queue.pending import Pending
from berth.engine.queue.queued_unit import QueuedUnit
from berth.engine.queue.quota_backfill import QuotaBackfill
from berth.engine.unit import Unit
from berth.framework.policy import Policy
from berth.model.lifetime import BoundEstimate
from berth.state.assignments import Assignment
from berth.state.cluster import Cluster

#: Seconds by which a start must move to be worth a new plan.
_MARGIN = 60


@dataclass
class Backfill:
    """Without the policy's `backfill`, only gangs reserve, and a reservation has no start."""

    cluster: Cluster
    evaluator: Evaluator
    preemptor: Preemptor
    pending: Pending
    policy: Policy
    #: How many pods have been let into reserved room.
    pods_let_in: int = 0
    #: When the reservation was last planned, and its earliest conceivable start then.
    _planned: tuple[float, float] = 0, 0

    def __post_init__(self) -> None:
        self._openings = Openings(self.cluster, self.evaluator.planner)
        self._quota = QuotaBackfill(self.evaluator, self.preemptor, self.pending)

    def reserve(self, entry: QueuedUnit, unit: Unit | None, now: float) -> None:
        """For the starving unit whose turn it is, or for the holder when its reservation is due a review."""
        if entry is self.pending.reservations.quota.at_turn:
            self._quota.reserve(entry, unit, now)
        elif unit is None or any(map(self.cluster.nominated_node, unit.members)):
            self.pending.pass_over(entry, now)
        elif entry is self.pending.reservations.holder:
            self._review(entry, unit, now)
        else:
            plan, start = self._plan(unit, now)
            # Order alone gives a lone pod the room of one other, and a wait of unknown length idles the rest.
            if plan and (unit.gang or start < math.inf or len(plan.victims) > 1):
                self._begin(entry, plan, start, now)
            else:
                self.pending.pass_over(entry, now)

    def overrun_plan(self, attempt: Attempt) -> PreemptionPlan | None:
        """For the holder of room or of quota, when it does not fit."""
        unit, pending = attempt.unit, self.pending
        entry = pending.gangs[unit.gang] if unit.gang else pending.pods[unit.pods[0].uid]
        if not (uids := self._overrunning()):
            return None
        if entry.request and entry.request.is_held:
            return self._quota.overrun_plan(entry.request, attempt, uids) if entry.keeps_quota else None
        return self.preemptor.evict_overrun(attempt, uids) if entry.holds_turn else None

    def record(self, entry: QueuedUnit, unit: Unit, batches: Iterable[Sequence[Assignment]]) -> None:
        """Fixes the start and the estimate of pods that have just been placed."""
        if not (self.policy.backfill or self.policy.min_runtime):
            return
        timeline, reservations = self.cluster.timeline, self.pending.reservations
        reservations.starving.starts += 1
        placed = [each for batch in batches for each in batch]
        starts = self._quota.starts_passed(entry, unit)
        if reservations.holder not in (None, entry) and self._takes_reserved_room(unit, placed):
            starts.append(reservations.hold.start)
        self.pods_let_in += bool(starts) * len(placed)
        on_its_word = timeline.now + unit.longest_stay > min(starts, default=math.inf)
        for each in placed:
            seconds = each.pod.lifetime.estimate_or(unit.spec.estimate)
            counts = self.policy.backfill and seconds < each.pod.lifetime.limit
            timeline.record(each.pod, BoundEstimate.of(seconds, on_its_word) if counts else None)

    def _review(self, entry: QueuedUnit, unit: Unit, now: float) -> None:
        reservations = self.pending.reservations
        reservations.reviewed(now)
        start, has_run_out = reservations.hold.start, now >= reservations.hold.until
        if has_run_out and start == math.inf:
            if not reservations.extend(now):
                self.pending.pass_over(entry, now)
        elif has_run_out or self._is_broken(unit):
            plan, start = self._plan(unit, now)
            if plan and not (has_run_out and start <= now):
                self._begin(entry, plan, start, now)
            else:
                self.pending.pass_over(entry, now)
        elif self._could_be_sooner(unit, now):
            plan, sooner = self._plan(unit, now)
            if plan and sooner < start:
                self._begin(entry, plan, sooner, now)
        if self._overrunning():
            self.pending.try_again(entry, now)

    def _begin(self, entry: QueuedUnit, plan: PreemptionPlan, start: float, now: float) -> None:
        before = self.pending.reservations.holder
        self.pending.reservations.begin(entry, plan, start, now)
        if before and before is not entry:
            self.pending.try_again(before, now)
        # With holds of its own it no longer speaks for alike units, and it has something to be told.
        if before is not entry or self.pending.reservations.is_news(now):
            self.pending.try_again(entry, now)

    def _plan(self, unit: Unit, now: float) -> tuple[PreemptionPlan | None, float]:
        """Where the unit would go if the pods in its way left, and when they will have."""
        cluster, end = self.cluster, self.cluster.timeline.end
        with honouring_holds(cluster, unit):
            search = partial(self.preemptor.reservation, Attempt(self.evaluator, unit))
            if not self.policy.backfill:
                return search(), math.inf
            earliest, promising = self._openings.earliest(unit, cluster.nodes.present)
            self._planned = now, earliest
            if earliest == math.inf:
                return search(), math.inf
            # The bound is mostly exact, and then few nodes need a dry run.
            plan = search(lambda pod: end(pod) - now, promising)
            if plan is None or max(map(end, plan.victims)) > earliest + _MARGIN:
                plan = search(lambda pod: end(pod) - now)
        return plan, max(map(end, plan.victims)) if plan else math.inf

    def _is_broken(self, unit: Unit) -> bool:
        """A node has gone, or a pod that need not respect the reservation has taken its room."""
        reservations, held = self.pending.reservations, np.zeros(len(self.cluster.nodes), np.bool_)
        held[[room.host.row for room in reservations.rooms]] = True
        earliest, _ = self._openings.earliest(unit, held & self.cluster.nodes.present)
        return not reservations.is_intact or earliest > reservations.hold.start + _MARGIN

    def _could_be_sooner(self, unit: Unit, now: float) -> bool:
        """Pods mostly end well before their limits."""
        reservations, (planned_at, planned_for) = self.pending.reservations, self._planned
        earliest, _ = self._openings.earliest(unit, self.cluster.nodes.present)
        if earliest + _MARGIN >= reservations.hold.start:
            return False
        # Where devices or other pods decide, the bound says little, and only another search can tell.
        return earliest + _MARGIN < planned_for or now >= planned_at + reservations.starving.after

    def _overrunning(self) -> set[str]:
        return {pod.uid for pod in on_estimate(self.cluster) if self.cluster.timeline.has_overrun(pod)}

    def _takes_reserved_room(self, unit: Unit, placed: Sequence[Assignment]) -> bool:
        cluster, evaluator = self.cluster, self.evaluator
        if not cluster.timeline.ends_in_time(unit.expected_stay):
            return False
        for each in placed:
            if each.host.held or each.steps:
                with cluster.trial():
                    cluster.unassign(each)
                    with honouring_holds(cluster, unit, may_backfill=False):
                        if not evaluator.fits(
                            each.pod, evaluator.planner.plan(each.pod.shape), each.host.row
                        ):
                            return True
        return False
