"""Plans the reservations of quota, and answers for the work that is let into what they keep."""

import math
from collections.abc import Hashable, Sequence, Set
from dataclasses import replace

from berth.engine.placement.attempt import Attempt
from berth.engine.placement.evaluator import Evaluator
from berth.engine.placement.holds import on_estimate
from berth.engine.preemption.policy import Overrunning
from berth.engine.preemption.preemptor import Preemptor
from berth.engine.preemption.victim_search import PreemptionPlan, VictimSearch
from berth.engine.queue.pending import Pending
from berth.engine.queue.queued_unit import QueuedUnit
from berth.engine.unit import Unit
from berth.model.pod import Pod
from berth.quota.admission import Request
from berth.quota.amounts import Amount, Totals, amount_in
from berth.quota.forecast import Forecast, forecast
from berth.quota.ledger import Ledger
from berth.quota.limits import headroom
from berth.quota.options import Option, confined
from berth.quota.reclaim_policy import overdraft
from berth.state.cluster import Cluster


class QuotaBackfill:
    def __init__(self, evaluator: Evaluator, preemptor: Preemptor, pending: Pending) -> None:
        self._evaluator = evaluator
        self._cluster = evaluator.cluster
        self._preemptor = preemptor
        self._pending = pending
        self._kept = pending.reservations.quota
        self._ledger = self._kept.ledger
        #: The requests for which nothing was worth keeping, and in which version of the cluster.
        self._unworthy: set[Hashable] = set()
        self._unworthy_at = -1

    def reserve(self, entry: QueuedUnit, unit: Unit | None, now: float) -> None:
        """For the starving unit whose turn it is, or for a holder that is due a review."""
        kept, request = self._kept, entry.request
        if self._unworthy_at != self._cluster.version:
            self._unworthy, self._unworthy_at = set(), self._cluster.version
        if request and not (entry.keeps_quota or entry.is_gang) and request.likeness in self._unworthy:
            kept.back_off(entry, now)
            return
        found = request and forecast(self._ledger, request.app, request.current_options(self._ledger))
        if not (unit and request and found):
            self._give_up(entry, now)
        elif entry.keeps_quota:
            self._review(entry, request, found, now)
        elif found.accounts and self._is_worth_it(unit, request, found):
            kept.keep(entry, request.app, found, found.start, now)
            self._expect_overruns(entry, now)
            self._pending.try_again(entry, now)
        elif found.accounts:
            self._unworthy.add(request.likeness)
            kept.back_off(entry, now)

    def overrun_plan(
        self, request: Request[QueuedUnit], attempt: Attempt, uids: Set[str]
    ) -> PreemptionPlan | None:
        """A plan whose victims are all among these pods."""
        with self._preemptor.freeing_devices(attempt.unit), attempt.trial():
            for option in request.options:
                policy = _OverrunningQuota(attempt.unit.gang, uids, self._ledger, request, option)
                with confined(self._ledger, request.app, option):
                    if plan := VictimSearch(attempt, policy).run():
                        return plan
        return None

    def starts_passed(self, entry: QueuedUnit, unit: Unit) -> list[float]:
        """For a unit that has just been placed: the starts of the reservations whose quota it now uses."""
        if not (self._ledger.kept and entry.request):
            return []
        timeline, asked = (
            self._cluster.timeline,
            dict(self._ledger.bill_of(unit.pods[0]).amounts) | dict(entry.request.ask),
        )
        return [
            kept.hold.start
            for account in entry.request.app.limited
            for kept in account.kept
            if timeline.now + unit.expected_stay <= kept.hold.start < math.inf
            and kept is not self._ledger.kept.get(unit.gang or entry.pod.uid)
            and any(
                asked.get(name) and headroom(account, name, False) < n for name, n in kept.amounts.items()
            )
        ]

    def _is_worth_it(self, unit: Unit, request: Request[QueuedUnit], found: Forecast) -> bool:
        """Order alone gives a lone pod the quota of one other, and it is no use to what fits no nodes."""
        if not (unit.gang or found.start < math.inf or len(found.awaited) > 1):
            return False
        attempt = Attempt(self._evaluator, replace(unit, pods=request.pods))
        with confined(self._ledger, request.app, found.option):
            with self._cluster.trial():
                if attempt.place():
                    return True
            return self._preemptor.reservation(attempt) is not None

    def _review(self, entry: QueuedUnit, request: Request[QueuedUnit], found: Forecast, now: float) -> None:
        kept, reservations = self._kept, self._pending.reservations
        hold, start = kept.holders[entry].kept.hold, max(found.start, now)
        if entry is reservations.holder:
            start, hold.until = (
                max(start, reservations.hold.start),
                max(hold.until, reservations.hold.until + 1),
            )
        kept.keep(entry, request.app, found, start, now)
        if hold.until <= now:
            self._give_up(entry, now)
        elif self._expect_overruns(entry, now) or (found.accounts and kept.is_news(entry, now)):
            self._pending.try_again(entry, now)

    def _expect_overruns(self, entry: QueuedUnit, now: float) -> bool:
        """Has the holder reviewed at the next. Returns whether there has been one."""
        awaited, timeline = self._kept.holders[entry].kept.hold.awaited, self._cluster.timeline
        times = [timeline.overruns_at(pod) for pod in on_estimate(self._cluster) if pod.uid in awaited]
        self._kept.review_by(entry, min((each for each in times if each > now), default=math.inf))
        return any(each <= now for each in times)

    def _give_up(self, entry: QueuedUnit, now: float) -> None:
        if entry.keeps_quota:
            self._pending.try_again(entry, now)
        self._kept.back_off(entry, now)


class _OverrunningQuota(Overrunning):
    def __init__(
        self, gang: str, uids: Set[str], ledger: Ledger, request: Request[QueuedUnit], option: Option
    ) -> None:
        super().__init__(gang, uids)
        self._ledger = ledger
        self._app = request.app
        self._zeros = tuple([(name, 0) for name, _ in option.total])

    def overdraft(self, cluster: Cluster) -> tuple[Totals, Sequence[Pod]] | None:
        return overdraft(self._ledger, self._app, self._zeros)

    def quota_of(self, pod: Pod, key: str) -> Amount:
        return amount_in(self._ledger.bill_of(pod).amounts, key)
