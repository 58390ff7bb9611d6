"""Keeps room for one starving unit, so that a stream of small pods cannot take all that frees up."""

import math
from functools import partial

from berth.engine.placement.holds import on_estimate
from berth.engine.preemption.victim_search import PreemptionPlan
from berth.engine.queue.queued_unit import QueuedUnit
from berth.engine.queue.quota_reservations import REVIEW_INTERVAL, QuotaReservations
from berth.engine.queue.starving import StarvingUnits
from berth.engine.reasons import Outlook
from berth.engine.timing import Timing
from berth.quota.backlog import Backlog
from berth.quota.ledger import Ledger
from berth.quota.options import has_prior_claim
from berth.quota.shares import Shares
from berth.state.assignments import HeldRoom, Hold, Purpose
from berth.state.cluster import Cluster
from berth.state.timeline import LATENESS


class Reservations:
    def __init__(
        self,
        cluster: Cluster,
        ledger: Ledger,
        shares: Shares,
        backlog: Backlog[QueuedUnit],
        timing: Timing,
        backfill: bool,
    ) -> None:
        self.holder: QueuedUnit | None = None
        self.hold = Hold(Purpose.RESERVATION)
        self.starving = StarvingUnits(timing.reserve_after, backfill, shares)
        self.quota = QuotaReservations(ledger, shares, backlog, self.starving, backfill)
        #: How many have been made.
        self.made = 0
        self._cluster = cluster
        self._ledger = ledger
        self._backfill = backfill
        self._is_virtual = timing.is_virtual
        self._held: list[str] = []
        self._reviewed_at, self._review_at = 0.0, math.inf
        #: The start that the holder has been told.
        self._told = math.inf

    @property
    def due(self) -> float:
        if self.holder and not self._backfill:
            return min(self.hold.until, self.quota.due)
        return min(self.starving.next_eligible, self.review_due, self.quota.due)

    @property
    def review_due(self) -> float:
        return min(self.hold.until, self._review_at) if self.holder else math.inf

    @property
    def rooms(self) -> list[HeldRoom]:
        return list(filter(None, map(self._cluster.holds.get, self._held)))

    @property
    def is_intact(self) -> bool:
        return all(uid in self._cluster.holds for uid in self._held)

    def challenger(self, now: float) -> QueuedUnit | None:
        """The starving unit whose turn it is. A start may be weeks away, so priority takes the turn over."""
        if self.holder and not self._backfill:
            return None
        first, holder = self.starving.first(now), self.holder
        return None if first and holder and first.pod.shape.priority <= holder.pod.shape.priority else first

    def begin(self, entry: QueuedUnit, plan: PreemptionPlan, start: float, now: float) -> None:
        """Or moves the holder's. `start` is infinite if it is not known."""
        if entry is not self.holder:
            self.made, self._told = self.made + 1, math.inf
        if self.holder:
            self.end(self.holder)
        until = max(now + self.starving.after, start + LATENESS if start < math.inf else now)
        self.hold = Hold(Purpose.RESERVATION, {pod.uid for pod in plan.victims}, until, start=start)
        if entry.request:
            self.hold.yields_to = partial(
                has_prior_claim, self._ledger, entry.request.app, entry.request.asks
            )
        self.holder, self._held = entry, [each.pod.uid for each in plan.assignments]
        self._cluster.timeline.reservation, entry.holds_turn = self.hold, self._backfill
        for each in plan.assignments:
            self._cluster.hold(each.pod, each.host.name, self.hold, each.steps)
        self.reviewed(now)

    def end(self, entry: QueuedUnit) -> None:
        if entry is self.holder:
            for uid in self._held:
                self._cluster.release(uid)
            self.holder, self._held, self._cluster.timeline.reservation = None, [], None
            entry.holds_turn = False

    def extend(self, now: float) -> bool:
        """One with no start goes on only while pods in its way leave. Services never do."""
        remaining = {uid for uid in self.hold.awaited if uid in self._cluster.placed}
        if progress := len(remaining) < len(self.hold.awaited):
            self.hold.awaited, self.hold.until = remaining, now + self.starving.after
        return progress

    def cluster_changed(self, now: float) -> None:
        if self.holder and self._backfill:
            self._review_at = min(self._review_at, max(now, self._reviewed_at + REVIEW_INTERVAL))

    def reviewed(self, now: float) -> None:
        """With no change, the next review is when a pod overruns the estimate that let it in."""
        timeline = self._cluster.timeline
        times = (timeline.overruns_at(pod) for pod in on_estimate(self._cluster))
        self._reviewed_at, self._review_at = now, min((t for t in times if t > now), default=math.inf)

    def is_news(self, now: float) -> bool:
        """A start is told as a latest time, so an earlier one is worth a write only if it halves the wait."""
        start = self.hold.start
        return start > self._told or 2 * (start - now) < self._told - now

    def quota_outlook(self, entry: QueuedUnit, now: float) -> Outlook | None:
        """For a unit that waits for quota."""
        if not self._backfill:
            return None
        return self.quota.outlook(entry, self._is_virtual, now) or Outlook(fault=entry.pod.lifetime.fault)

    def outlook(self, entry: QueuedUnit, fault: str, now: float) -> Outlook:
        if entry is not self.holder:
            return Outlook(fault=fault)
        if self.is_news(now):
            self._told = 60 * math.ceil(self.hold.start / 60) if self.hold.start < math.inf else math.inf
        return Outlook(True, self._told, self._is_virtual, fault)
