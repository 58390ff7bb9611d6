"""The owner of waiting: every pending pod and gang, where it is, and why."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from itertools import count

from berth.engine.actions import ClearNomination, Report
from berth.engine.placement.holds import own_holds
from berth.engine.placement.rejection import Rejection
from berth.engine.queue.class_keys import class_key
from berth.engine.queue.queued_unit import QueuedUnit, SubQueue
from berth.engine.queue.reclaims import ReclaimRetries
from berth.engine.queue.reports import Reporter
from berth.engine.queue.reservations import Reservations
from berth.engine.queue.scheduling_queue import SchedulingQueue
from berth.engine.queue.unschedulable import EquivalenceClass, UnschedulableUnits
from berth.engine.reasons import Failed
from berth.engine.timing import Timing
from berth.engine.unit import Unit
from berth.framework.plugin import UNSCHEDULABLE
from berth.model.pod import Pod
from berth.quota.accounts import Application
from berth.quota.backlog import Backlog
from berth.quota.ledger import Ledger
from berth.quota.order import FairOrder
from berth.quota.reclaim import Reclaimer
from berth.quota.shares import Shares
from berth.state.assignments import Hold
from berth.state.cluster import Cluster

_FAILURE, _FOLLOWING = "ScheduleAttemptFailure", "AlikePodScheduled"
#: Each second of a unit's limit puts its turn off by so many, up to a limit of a week.
_HANDICAP, _LONG = 2, 7 * 86400


class Pending:
    def __init__(
        self, cluster: Cluster, ledger: Ledger, reclaimer: Reclaimer, timing: Timing, backfill: bool
    ) -> None:
        #: Every pod of ours that is not known to be bound, by UID; and every gang that has pods to place.
        self.pods: dict[str, QueuedUnit] = {}
        self.gangs: dict[str, QueuedUnit] = {}
        shares = Shares(ledger)
        self.queue = SchedulingQueue(timing, FairOrder(shares), by_age=backfill)
        #: These file the parked ones by what wakes them: events, freed quota, others' usage and time.
        self.unschedulable = UnschedulableUnits(cluster)
        self.backlog: Backlog[QueuedUnit] = Backlog(ledger, shares)
        self.over_max = reclaimer.over_max
        self.reclaims = ReclaimRetries(self.queue, reclaimer)
        self.reservations = Reservations(cluster, ledger, shares, self.backlog, timing, backfill)
        self.reporter = Reporter(cluster, ledger, self.reservations.quota_outlook)
        #: The nominees whose victims may leave without any event on their own nodes.
        self.awaiting_victims: dict[QueuedUnit, Hold] = {}
        self._cluster = cluster
        self._ledger = ledger
        self._backfill = backfill
        self._order = count()

    def add(self, pod: Pod, now: float) -> QueuedUnit:
        # Creation time keeps the order of arrival across a restart.
        entry = self.pods[pod.uid] = QueuedUnit(pod, min(pod.created, now), next(self._order), now)
        self.set_handicap(entry, [pod])
        return entry

    def set_handicap(self, entry: QueuedUnit, pods: Iterable[Pod]) -> None:
        """Short work goes first, but only by a limit, which is enforced, and only for so long."""
        if self._backfill:
            entry.handicap = _HANDICAP * min(max([pod.lifetime.limit for pod in pods]), _LONG)

    def stay_of(self, unit: Unit) -> Hashable:
        """Units that differ in this are not alike, whatever their shapes."""
        return (unit.longest_stay, unit.expected_stay) if self._backfill else None

    def remove(self, uid: str, now: float) -> None:
        if entry := self.pods.pop(uid, None):
            self.take_out(entry, now)

    def remove_gang(self, key: str, now: float) -> None:
        if entry := self.gangs.pop(key, None):
            self.take_out(entry, now)

    def forget(self, uid: str, now: float) -> None:
        """The pod is gone, wherever it was."""
        self._cluster.remove(uid)
        self._cluster.release(uid)
        self._cluster.set_evicting(uid, False)
        self._cluster.timeline.forget(uid)
        self.remove(uid, now)
        self._ledger.withdraw(uid)

    def take_out(self, entry: QueuedUnit, now: float) -> None:
        """It waits no more."""
        if entry.sub_queue:
            self.queue.move(entry, None)
        if entry.starvation:
            self.reservations.end(entry)
            self.reservations.starving.discard(entry)
            self.reservations.quota.end(entry)
        if entry.rejection or entry.request:
            self.stop_waiting(entry, now)
            self.backlog.drop(entry)
            entry.rejection = entry.request = entry.tried = None

    def move(self, entry: QueuedUnit, sub_queue: SubQueue, now: float, cause: str) -> None:
        """For a pod. A gang's member stays unschedulable, since only its gang is tried."""
        self.stop_waiting(entry, now)
        if entry.pod.shape.gang:
            self._cluster.gangs.dirty[entry.pod.shape.gang] = None
            if sub_queue is SubQueue.ACTIVE and not entry.pod.terminating:
                sub_queue = SubQueue.UNSCHEDULABLE
        self.queue.move(entry, sub_queue, cause)

    def retry(self, entry: QueuedUnit, now: float, cause: str = _FAILURE) -> None:
        if entry.pod.shape.gang and not entry.is_gang:
            self.move(entry, SubQueue.ACTIVE, now, cause)
        else:
            self.stop_waiting(entry, now)
            self.queue.retry(entry, now, cause)

    def stop_waiting(self, entry: QueuedUnit, now: float) -> None:
        self.awaiting_victims.pop(entry, None)
        if alike := self.unschedulable.leave(entry):
            self.send_representative(alike, now, _FOLLOWING)

    def send_representative(self, alike: EquivalenceClass, now: float, cause: str) -> None:
        alike.representative = alike.first
        self.queue.retry(alike.first, now, cause)

    def park(self, entry: QueuedUnit, unit: Unit, rejection: Rejection, now: float) -> list[Report]:
        """After a clean attempt that placed nothing, once its holds are as they will stay."""
        if self._backfill and rejection.reason:
            outlook = self.reservations.outlook(entry, unit.pods[0].lifetime.fault, now)
            rejection = replace(rejection, reason=replace(rejection.reason, outlook=outlook))
        members, request, reason = [self.pods[p.uid] for p in unit.members], entry.request, rejection.reason
        entry.since, entry.rejections = now, entry.rejections + 1
        entry.tried, entry.rejection = unit if unit.gang else None, rejection
        for each in (entry, *members):
            each.errors, each.ahead = 0, each.ahead and each.is_gang
        self._note_starving(entry, unit, rejection, now)
        rooms = own_holds(self._cluster, unit)
        nominated = [room for room in rooms if room.is_nomination]
        if nominated and entry.starvation:
            self.reservations.quota.end(entry)
        alike = self._file(entry, unit, rejection, bool(rooms), bool(nominated) and not unit.gang, now)
        if nominated and (unit.gang or not nominated[0].hold.awaited <= nominated[0].host.pods.keys()):
            self.awaiting_victims[entry] = nominated[0].hold
        if reason and not (request and reason.condition == UNSCHEDULABLE):
            return self.reporter.tell(members, reason, only_news=entry.is_gang)
        assert request
        needed = set(request.needed)
        request.further = [each for each in members if each not in needed]
        if not nominated:
            self.reclaims.expect(alike, request, now)
        return self.reporter.tell_of(self.backlog.file(request, reason is not None), now, entry.is_gang)

    def next_to_reserve(self, now: float) -> QueuedUnit | None:
        """The unit for which room should now be reserved, or whose reservation should be reviewed."""
        if self._cluster.quota and (entry := self.reservations.quota.next_turn(now)):
            return entry
        if now >= self.reservations.review_due:
            return self.reservations.holder
        entry = self.reservations.challenger(now)
        if entry is None or (alike := self.unschedulable.class_of.get(entry)) is None:
            return None
        # While it or its like is about to be tried, it may fit.
        tried = alike.representative or entry
        return entry if tried.errors or tried.sub_queue is SubQueue.UNSCHEDULABLE else None

    def pass_over(self, entry: QueuedUnit, now: float) -> None:
        """Nothing is reserved for it, or for its like, for a while."""
        alike = self.unschedulable.class_of.get(entry)
        if entry is self.reservations.holder:
            self.reservations.end(entry)
            self.try_again(entry, now)
        for each in list(alike.entries) if alike and alike.entries else [entry]:
            self.reservations.starving.back_off(each, now)

    def stop_reserving(self, now: float) -> None:
        """For good."""
        reservations = self.reservations
        if reservations.holder:
            self.pass_over(reservations.holder, now)
        for entry in reservations.quota.holders:
            self.try_again(entry, now)
        reservations.starving.stop()
        reservations.quota.stop()

    def usage_changed(self, app: Application) -> None:
        self.queue.quota_order.usage_changed(app)
        self.backlog.usage_changed(app)
        self.over_max.usage_changed(app.limited)
        self.reservations.starving.queued.usage_changed(app)
        self.reservations.quota.usage_changed(app)

    def try_again(self, entry: QueuedUnit, now: float) -> None:
        if entry.is_gang:
            self._cluster.gangs.dirty[entry.pod.shape.gang] = None
        elif entry.sub_queue in (SubQueue.UNSCHEDULABLE, SubQueue.ACTIVE):
            self.retry(entry, now, "ReservationChanged")

    def fail(self, entry: QueuedUnit, error: str, now: float) -> Report:
        """For a pod."""
        entry.since = now
        entry.errors += 1
        self.reservations.starving.discard(entry)
        self.reservations.quota.end(entry)
        self._cluster.release(entry.pod.uid)
        self._cluster.set_evicting(entry.pod.uid, False)
        if not entry.repairing:
            self.retry(entry, now)
        return self.reporter.tell([entry], Failed(error), only_news=False)[0]

    def withdraw_nominations(self, pods: Iterable[Pod]) -> list[ClearNomination]:
        nominees = [self.pods[pod.uid] for pod in pods if self._cluster.nominated_node(pod)]
        for entry in nominees:
            self._cluster.release(entry.pod.uid)
            entry.told_node = ""
        return [ClearNomination(entry.pod) for entry in nominees]

    def refile(self, entry: QueuedUnit, now: float) -> EquivalenceClass:
        """For a parked pod whose shape has changed by its labels alone, which seldom helps it."""
        before = self.unschedulable.class_of[entry]
        hints, hold = before.hints, self.awaiting_victims.get(entry)
        self.stop_waiting(entry, now)
        alike = self.unschedulable.join(
            entry, (entry.pod.shape, before.nominated, None, self.stay_of(entry.unit)), before.nominated
        )
        if len(alike.entries) == 1:
            alike.rejection = before.rejection
            self.unschedulable.add_hints(alike, hints)
        if hold:
            self.awaiting_victims[entry] = hold
        return alike

    def _note_starving(self, entry: QueuedUnit, unit: Unit, rejection: Rejection, now: float) -> None:
        reservations, over = self.reservations, entry.request and entry.request.over
        may_reserve = bool(unit.missing and (unit.gang or self._backfill))
        if rejection.reason is None:
            reservations.end(entry)
            reservations.starving.discard(entry)
        elif may_reserve and (unit.gang or rejection.awaits_room):
            reservations.starving.add(entry, now)
        if entry.request:
            lacks_quota = bool(over and over.resource and not (over.is_hopeless or entry.request.refusal))
            reservations.quota.parked(entry, may_reserve and lacks_quota, now)
        elif entry.keeps_quota:
            reservations.quota.end(entry)

    def _file(
        self,
        entry: QueuedUnit,
        unit: Unit,
        rejection: Rejection,
        holds_room: bool,
        nominated: bool,
        now: float,
    ) -> EquivalenceClass:
        alike = self.unschedulable.class_of.get(entry)
        key = class_key(self._cluster, entry, unit, rejection, holds_room, alike, self.stay_of(unit))
        if alike and alike.key != key:
            self.stop_waiting(entry, now)
        alike = self.unschedulable.join(entry, key, nominated)
        self.queue.move(entry, SubQueue.UNSCHEDULABLE, _FAILURE)
        said, reason = alike.rejection.reason, rejection.reason
        if alike.representative is entry:
            alike.representative = None
            untrue = alike.reclaim != rejection.reclaim or (reason and reason.gist != (said and said.gist))
            for other in (
                [each for each in alike.entries if each is not entry] if untrue and not nominated else ()
            ):
                self.retry(other, now, "ReasonChanged")
        alike.reclaim = rejection.reclaim
        if reason is None:
            # No change to nodes can help the class until quota wakes this one, so it counts as being tried.
            alike.representative = alike.representative or entry
            return alike
        alike.rejection = rejection
        # A unit must hear of all that happens where room is kept for it.
        rejection.hints.insist_on(*() if holds_room or unit.has_started else rejection.min_requests)
        # Each nominee sees its own node differently, so none speaks for the others.
        (self.unschedulable.add_hints if nominated else self.unschedulable.set_hints)(alike, rejection.hints)
        return alike
