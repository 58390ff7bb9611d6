"""The engine's door: `apply` a change, take a `step`, and get actions back."""

import math
from collections.abc import Callable, Iterable, Sequence
from random import Random
from typing import NamedTuple

from berth.engine.actions import Action, Decision
from berth.engine.backfill import Backfill
from berth.engine.binding import BindingCycle
from berth.engine.changes import Change
from berth.engine.cycle import Cycle
from berth.engine.extenders.calls import ExtenderCalls
from berth.engine.gangs.placeholders import Placeholders
from berth.engine.gangs.queueing import Gangs
from berth.engine.gangs.registry import GangRegistry
from berth.engine.inspect import View
from berth.engine.intake import Intake
from berth.engine.nominations import Nominations
from berth.engine.placement.evaluator import Evaluator
from berth.engine.placement.planner import Planner
from berth.engine.placement.quota_rules import QuotaRules
from berth.engine.placement.rejection_cache import RejectionCache
from berth.engine.preemption.preemptor import Preemptor
from berth.engine.queue.lowered_limits import LoweredLimits
from berth.engine.queue.pending import Pending
from berth.engine.queue.probes import Probes
from berth.engine.queue.wakeups import Wakeups
from berth.engine.timing import Timing
from berth.engine.unit import owner_of
from berth.framework.policy import Policy
from berth.framework.profile import Profile
from berth.model.base import ApiObject
from berth.plugins.gpu_packing.plugin import GpuPacking
from berth.quota.admission import Admission
from berth.quota.ledger import Ledger
from berth.quota.reclaim import Reclaimer
from berth.state.cluster import Cluster
from berth.state.events import ClusterEvents


class Timers(NamedTuple):
    """When each kind of work next falls due, if nothing changes before."""

    sweep: float
    retry: float
    binding: float
    gangs: float
    reservation: float
    reclaim: float
    moves: float
    #: A minimum runtime ends, or the hold for a moved pod's replacement.
    expiry: float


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
        policy: Policy = Policy(),
    ) -> None:
        cluster = self._cluster = Cluster(ledger)
        packing = GpuPacking(cluster)
        configured = {each.name: packing.added_to(each) if policy.packing else each for each in profiles}
        current, random = dict(configured), Random(seed)
        # No pod is ever enrolled in this one, so the parts need not ask whether there are queues.
        book = self._ledger = ledger or Ledger(())
        planner = Planner(cluster, current)
        book.attach(rules := QuotaRules(cluster, planner, book))
        if ledger:
            planner.amend, cluster.devices.on_cost_change = rules.amend, ledger.reprice
        evaluator, reclaimer = (
            Evaluator(cluster, planner, random),
            Reclaimer(cluster, book, policy.reclaim_straddling),
        )
        preemptor = Preemptor(cluster, reclaimer, random, policy, book)
        pending = self._pending = Pending(cluster, book, reclaimer, timing, policy.backfill)
        self._lowered_limits = LoweredLimits(book, reclaimer.over_max, policy.min_runtime)
        probes = Probes(evaluator, preemptor)
        wakeups = self._wakeups = Wakeups(cluster, book, reclaimer.donors, pending, probes, timing)
        registry = GangRegistry(cluster, current)
        placeholders = Placeholders(cluster, book, pending, registry, timing.gangs_time_out, policy)
        gangs = self._gangs = Gangs(cluster, pending, registry, placeholders)
        binding = self._binding = BindingCycle(cluster, pending, current)
        backfill = Backfill(cluster, evaluator, preemptor, pending, policy)
        nominations = self._nominations = Nominations(cluster, pending, wakeups, binding.cancel, preemptor)
        extended = any(profile.extenders for profile in current.values())
        calls = self._extenders = (
            ExtenderCalls(cluster, evaluator.planner, pending, current) if extended else None
        )
        self._intake = Intake(
            cluster, book, configured, current, pending, wakeups, gangs, binding, nominations, calls, policy,
            packing,
        )  # fmt: skip
        self._cycle = Cycle(
            cluster, Admission(cluster, book), evaluator, RejectionCache(cluster), preemptor,
            pending, gangs, backfill, binding, nominations, calls, stopwatch,
        )  # fmt: skip
        self.view = View(self._cycle, wakeups, ledger, packing)

    def apply(self, change: Change, now: float) -> Sequence[Action]:
        self._cluster.timeline.now = now
        return self._gangs.demand.screen(self._intake.apply(change, now))

    def step(self, now: float) -> Decision | None:
        """Decide about one pod or gang. None means that nothing is due before a change or `next_due`."""
        decision: Decision | None
        self._cluster.timeline.now = now
        if due := self._tend(now):
            decision = Decision("", "skipped", due, {})
        elif starving := self._pending.next_to_reserve(now):
            decision = self._cycle.reserve(starving, now)
        elif entry := self._pending.queue.pop(now):
            decision = self._cycle.schedule(entry, now)
        else:
            return None
        decision.actions = self._gangs.demand.screen(decision.actions)
        return decision

    def stand_by(self, now: float) -> None:
        """For a scheduler that has taken no step yet: drops what only a step would clear away."""
        self._cluster.events = ClusterEvents()
        self._gangs.forget_empty(now)
        self._ledger.dirty.clear()
        self._ledger.moved = {app: None for app in self._ledger.moved if app.pods}

    def timers(self) -> Timers:
        pending = self._pending
        return Timers(
            sweep=self._wakeups.next_sweep if pending.unschedulable.classes else math.inf,
            retry=pending.queue.next_retry(),
            binding=self._binding.next_due(),
            gangs=self._gangs.next_due(),
            reservation=pending.reservations.due,
            reclaim=min(pending.reclaims.due, self._lowered_limits.due),
            moves=self._wakeups.moves.due,
            expiry=self._nominations.due,
        )

    def next_due(self) -> float:
        return min(self.timers())

    def keys(self, kind: type[ApiObject]) -> list[str]:
        return self._intake.keys(kind)

    # The rest is for simulations, which do not wait for timers.

    def sweep(self, now: float) -> None:
        self._wakeups.sweep(now)

    def requeue_gangs(self, now: float) -> Sequence[Action]:
        return self._tend_gangs(now)

    def reserve_for(self, owner: str, now: float) -> Sequence[Action]:
        """Rebuilds a reservation that another process keeps, for a unit as messages name it."""
        self._cluster.timeline.now, pending = now, self._pending
        actions, reservations = self._tend_gangs(now), pending.reservations
        lone = (each for each in pending.pods.values() if each.sub_queue and not each.pod.shape.gang)
        entries = (*pending.gangs.values(), *lone) if owner else ()
        if entry := next((each for each in entries if owner_of(each.pod) == owner), None):
            reservations.starving.add(entry, now)
            if not reservations.is_intact:
                reservations.end(entry)
            if reservations.holder is None:
                actions += self._gangs.demand.screen(self._cycle.reserve(entry, now).actions)
        return actions

    def stop_ageing(self, now: float) -> None:
        """Pods that have not had their minimum runtime by now stay protected."""
        protection = self._nominations.protection
        protection.frozen_at = min(protection.frozen_at, now)

    def stop_reserving(self, now: float) -> None:
        self._pending.stop_reserving(now)

    def _tend(self, now: float) -> Sequence[Action]:
        """Does what is due before the next decision."""
        if now >= self._binding.next_due() and (due := self._binding.expire(now)):
            return due
        if self._ledger.moved:
            self._wakeups.requeue_moved(now)
        if self._gangs.needs_tending(now) and (due := self._tend_gangs(now)):
            return due
        if self._extenders:
            self._extenders.call_next()
        self._nominations.expire(now)
        reports = self._wakeups.tend(now)
        return [*reports, *self._lowered_limits.evict(now)] if now >= self._lowered_limits.due else reports

    def _tend_gangs(self, now: float) -> list[Action]:
        self._nominations.protection.follow_gangs(self._gangs.registry.recounted)
        return self._gangs.tend(now)
