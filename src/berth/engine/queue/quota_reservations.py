"""Keeps freed quota for starving units, as `Reservations` keeps room: for one at a time at each limit."""

import math
from dataclasses import dataclass, field
from itertools import count

from berth.engine.queue.queued_unit import QueuedUnit, SubQueue
from berth.engine.queue.starving import StarvingUnits
from berth.engine.reasons import Outlook
from berth.engine.unit import owner_of
from berth.model.lifetime import instant
from berth.quota.accounts import Account, Application, Kept
from berth.quota.backlog import Backlog
from berth.quota.forecast import Forecast
from berth.quota.guarantees import is_guaranteed
from berth.quota.ledger import Ledger
from berth.quota.order import FairOrder
from berth.quota.shares import Shares
from berth.state.assignments import Hold, Purpose
from berth.state.events import EventType
from berth.state.heap import Heap
from berth.state.timeline import LATENESS

#: Seconds. After a change, a reservation's start is reviewed at most this often.
REVIEW_INTERVAL = 10
_MAX_PATIENCE_DOUBLINGS = 6


@dataclass(frozen=True)
class QuotaOutlook(Outlook):
    @property
    def sentence(self) -> str:
        if self.start == math.inf:
            return "Freed quota is reserved for it, but when it will be enough cannot be known."
        start = instant(self.start, self.is_virtual)
        return f"Freed quota is reserved for it, and is expected to be enough by {start}."


@dataclass(eq=False)
class _Holding:
    kept: Kept
    #: In the ledger.
    key: str
    #: Every limit that has stood in its way since the reservation began.
    accounts: list[Account] = field(default_factory=list)
    #: The least that it has lacked, when it was last reviewed, and the start that it has been told.
    lacking: float = math.inf
    reviewed_at: float = 0
    told: float = math.inf


class QuotaReservations:
    def __init__(
        self,
        ledger: Ledger,
        shares: Shares,
        backlog: Backlog[QueuedUnit],
        starving: StarvingUnits,
        is_timed: bool,
    ) -> None:
        """Only one that `is_timed` has a start, and so lets others use what it keeps."""
        self.holders: dict[QueuedUnit, _Holding] = {}
        #: The unit that `next_turn` has just given, until `Backfill` has dealt with it.
        self.at_turn: QueuedUnit | None = None
        self.ledger = ledger
        self._cluster = ledger.tariff.cluster
        self._shares = shares
        self._backlog = backlog
        self._starving = starving
        self._is_timed = is_timed
        #: When units will have waited long enough, and when holders are to be reviewed.
        self._timers: Heap[QueuedUnit] = Heap()
        self._review_at: dict[QueuedUnit, float] = {}
        #: Those that have, under the limit that holds them; and the limits where it may be somebody's turn.
        self._turns: dict[Account, FairOrder[QueuedUnit]] = {}
        self._waits_at: dict[QueuedUnit, Account] = {}
        self._open: dict[Account, None] = {}
        self._holders_at: dict[Account, list[QueuedUnit]] = {}
        self._order = count()

    @property
    def due(self) -> float:
        first = self._timers.first()
        return first[0][0] if first else math.inf

    def parked(self, entry: QueuedUnit, starves: bool, now: float) -> None:
        """A holder stays one while it waits for nodes, or its quota would be gone again when it had them."""
        holding, request = self.holders.get(entry), entry.request
        if holding and request and holding.kept.leaf is request.app.queue and not request.refusal:
            return
        self.end(entry)
        if starves and (ripe := self._starving.ripe_at(entry, now)) < math.inf:
            self._timers.push((ripe,), entry)

    def next_turn(self, now: float) -> QueuedUnit | None:
        """The holder that is due a review, or the unit for which quota should now be kept."""
        self.at_turn = None
        while (ripe := self._timers.first()) and ripe[0][0] <= now:
            self._timers.discard(entry := ripe[1])
            if entry in self.holders:
                self._review_at[entry], self.at_turn = math.inf, entry
                return entry
            if (request := entry.request) and request.over and self.ledger.leaf_of(entry.pod):
                account = self._waits_at[entry] = request.over.account
                self._turns.setdefault(account, FairOrder(self._shares)).push(entry)
                self._open[account] = None
        for account in list(self._open):
            first = self._turns[account].first() if account in self._turns else None
            if first is None or (account.kept and account.kept[0].priority >= first.pod.shape.priority):
                del self._open[account]
            # While it is about to be tried, it may fit.
            elif first.sub_queue is SubQueue.UNSCHEDULABLE:
                self.end(first)
                self.at_turn = first
                break
        return self.at_turn

    def keep(self, entry: QueuedUnit, app: Application, found: Forecast, start: float, now: float) -> None:
        """Begins a reservation, or brings it up to date."""
        if (holding := self.holders.get(entry)) is None:
            owner, hold = owner_of(entry.pod), Hold(Purpose.RESERVATION)
            priority, timeline = entry.pod.shape.priority, self._cluster.timeline
            kept = Kept(owner, priority, next(self._order), app.queue, {}, False, hold, timeline)
            holding = self.holders[entry] = _Holding(kept, entry.pod.shape.gang or entry.pod.uid)
            self.ledger.kept[holding.key], entry.keeps_quota = kept, True
        kept, hold, start = holding.kept, holding.kept.hold, start if self._is_timed else math.inf
        terms = dict(found.option.ask), is_guaranteed(app.queue, found.option.ask), start
        new = [each for each in found.accounts if each not in holding.accounts]
        for account in new:
            account.kept = sorted([*account.kept, kept], key=lambda each: (-each.priority, each.order))
            self._holders_at.setdefault(account, []).append(entry)
        holding.accounts += new
        if new or terms != (kept.amounts, kept.is_guaranteed, hold.start):
            kept.amounts, kept.is_guaranteed, hold.start = terms
            self._changed(holding)
        # It goes on while it comes nearer, and while nothing stands idle for it.
        if found.lacking < holding.lacking or found.lacking >= 1:
            hold.until = now + self._patience(entry, found)
        hold.until = max(hold.until, start + LATENESS if now < start < math.inf else now)
        hold.awaited, holding.lacking = found.awaited.keys(), min(found.lacking, holding.lacking)
        holding.reviewed_at, self._review_at[entry] = now, math.inf
        self.review_by(entry, hold.until)

    def review_by(self, entry: QueuedUnit, time: float) -> None:
        if time < self._review_at[entry]:
            self._review_at[entry] = time
            self._timers.push((time,), entry)

    def usage_changed(self, app: Application) -> None:
        for account in app.limited if self.holders or self._turns else ():
            if account in self._turns:
                self._turns[account].usage_changed(app)
            for entry in self._holders_at.get(account, ()):
                self.review_by(entry, self.holders[entry].reviewed_at + REVIEW_INTERVAL)

    def back_off(self, entry: QueuedUnit, now: float) -> None:
        self.end(entry)
        self._starving.lapse(entry, now)
        self.parked(entry, True, now)

    def end(self, entry: QueuedUnit) -> None:
        """It neither holds a reservation nor waits for one."""
        self._timers.discard(entry)
        if account := self._waits_at.pop(entry, None):
            self._turns[account].discard(entry)
            self._open[account] = None
            if not self._turns[account]:
                del self._turns[account]
        if holding := self.holders.pop(entry, None):
            del self.ledger.kept[holding.key], self._review_at[entry]
            entry.keeps_quota = False
            for account in holding.accounts:
                account.kept.remove(holding.kept)
                self._holders_at[account].remove(entry)
                if not self._holders_at[account]:
                    del self._holders_at[account]
                self._open[account] = None
            self._changed(holding)

    def stop(self) -> None:
        for entry in [*self._timers, *self._waits_at, *self.holders]:
            self.end(entry)

    def is_news(self, entry: QueuedUnit, now: float) -> bool:
        """A start is told as a latest time, so an earlier one is worth a write only if it halves the wait."""
        start, told = self.holders[entry].kept.hold.start, self.holders[entry].told
        return start > told or 2 * (start - now) < told - now - 60

    def outlook(self, entry: QueuedUnit, is_virtual: bool, now: float) -> Outlook | None:
        if (holding := self.holders.get(entry)) is None:
            return None
        if self.is_news(entry, now):
            start = holding.kept.hold.start
            holding.told = 60 * math.ceil(start / 60) if start < math.inf else math.inf
        return QuotaOutlook(True, holding.told, is_virtual)

    def _patience(self, entry: QueuedUnit, found: Forecast) -> float:
        """Jobs may end hours apart, so each lapse doubles it. Services never end."""
        lapses = entry.starvation.lapses if entry.starvation and not found.awaits_services else 0
        return self._starving.after * 2.0 ** min(lapses, _MAX_PATIENCE_DOUBLINGS)

    def _changed(self, holding: _Holding) -> None:
        self._backlog.limits_changed(holding.accounts)
        self._cluster.version += 1
        if self.ledger.tariff.models.keys or self._cluster.devices.classes:
            # Some pods hear of quota only through the nodes that it denies them.
            self._cluster.events.note(EventType.DEVICES)
