"""Puts each gang that is ready into the scheduling queue as one entry, and says what unit it stands for."""

import math
from collections.abc import Iterable

from berth.engine.actions import Action
from berth.engine.gangs.demand import Demand
from berth.engine.gangs.gang import Gang
from berth.engine.gangs.lineup import Lineup
from berth.engine.gangs.losses import Losses
from berth.engine.gangs.placeholders import Placeholders
from berth.engine.gangs.registry import GangRegistry
from berth.engine.placement.rejection import Rejection
from berth.engine.queue.pending import Pending
from berth.engine.queue.queued_unit import QueuedUnit, SubQueue
from berth.engine.reasons import GangDoesNotFit, GangNotReady
from berth.engine.unit import Unit
from berth.model.pod import Pod
from berth.state.cluster import Cluster
from berth.state.events import EventType

# Members are created one by one, and are told what they wait for only if the rest are this late.
_GRACE_SECONDS = 1


class Gangs:
    def __init__(
        self, cluster: Cluster, pending: Pending, registry: GangRegistry, placeholders: Placeholders
    ) -> None:
        self.registry = registry
        self.placeholders = placeholders
        self.demand = Demand(pending, registry, placeholders)
        self.losses = Losses(cluster, pending, placeholders)
        self._cluster = cluster
        self._pending = pending
        self._dirty = cluster.gangs.dirty
        self._incomplete: dict[str, float] = {}

    def next_due(self) -> float:
        incomplete = next(iter(self._incomplete.values()), math.inf)
        return min(incomplete, self.placeholders.next_due(), self.losses.next_due())

    def needs_tending(self, now: float) -> bool:
        return (
            bool(self._dirty or self.registry.recounted or self.placeholders.retold) or now >= self.next_due()
        )

    def tend(self, now: float) -> list[Action]:
        """Queues the gangs that have changed, and does what has fallen due."""
        actions: list[Action] = []
        self.placeholders.mark_expired(now)
        self.losses.mark_due(now)
        while self._dirty:
            del self._dirty[key := next(iter(self._dirty))]
            if gang := self.registry.gangs.get(key):
                actions += self.placeholders.sync(gang, now) if gang.task_groups else []
                actions += self.losses.sync(gang, now)
                self.registry.recounted[key] = None
                actions += self._requeue(gang, now)
                self._offer_as_victim(gang)
        while self._incomplete and self._incomplete[key := next(iter(self._incomplete))] <= now:
            del self._incomplete[key]
            if (gang := self.registry.gangs.get(key)) and (why := self.obstacle(gang)):
                members = self.waiting(gang.key)
                for member in members:
                    member.errors = 0
                actions += self._pending.reporter.tell(members, why, only_news=True)
        return [*self.demand.screen(actions), *self.demand.changes(), *self.registry.announcements()]

    def forget_empty(self, now: float) -> None:
        self.losses.forget_notes()
        for key in list(self.registry.recounted):
            gang = self.registry.gangs[key]
            if gang.is_gone:
                if gang.task_groups:
                    self.placeholders.sync(gang, now)
                self.registry.drop(key)

    def waiting(self, key: str) -> list[QueuedUnit]:
        """The members that wait for a node."""
        entries = (self._pending.pods.get(uid) for uid in self.registry.gangs[key].members)
        return [each for each in entries if each and each.sub_queue is SubQueue.UNSCHEDULABLE]

    def missing(self, gang: Gang) -> int:
        """How many members must be placed together; 0 if they may go one by one."""
        if gang.task_groups:
            return len(gang.task_groups.needed)
        return self._lineup(gang).unit.missing if gang.spec else 0

    def obstacle(self, gang: Gang) -> GangNotReady | None:
        """Why the gang cannot be tried yet, if it cannot."""
        if gang.spec is None:
            kind = gang.definition.kind if gang.definition else "PodGroup"
            return GangNotReady(gang.key, None, gang.fault, gang.task_groups is not None, kind)
        if (
            (state := gang.task_groups)
            and not state.served
            and (why := state.refusal or self.placeholders.allowances.refusal_to_place(gang))
        ):
            return GangNotReady(gang.key, None, why, described_by_pods=True)
        minimum = self._cluster.gangs.minimum(gang.key)
        if len(gang.members) < minimum or len(self.waiting(gang.key)) + len(self._standing(gang)) < minimum:
            return GangNotReady(gang.key, minimum, gang.fault)
        return self._lineup(gang).obstacle if Lineup.may_hinder(gang) else None

    def unit_of(self, key: str) -> Unit | None:
        """None if the gang has nothing to place, or cannot be tried yet."""
        gang = self.registry.gangs[key]
        if not self.waiting(key) or self.obstacle(gang):
            return None
        unit = self._lineup(gang).unit
        if (state := gang.task_groups) and state.needed:
            # Where roles have minimums of their own, surplus members cannot stand in for missing ones.
            unit.pods = [self._pending.pods[uid].pod for uid in state.needed]
            unit.missing = len(state.needed)
            unit.replaced, unit.divisible = dict(state.replaced), state.divisible
            replaced = {pod.uid for pod in state.replaced.values()}
            unit.standing = [pod for pod in unit.standing if pod.uid not in replaced]
            # Its wait for room is timed from when any member would have found some.
            unit.wakes_for_one = not state.placed and state.deadline == math.inf
        elif gang.vacancies:
            self.losses.hand_over(gang, unit)
        return unit

    def placed(self, unit: Unit, pods: Iterable[Pod], now: float) -> None:
        if (gang := self.registry.gangs[unit.gang]).task_groups:
            self.placeholders.placed(unit, pods, now)
        else:
            self.losses.placed(gang, unit, now)
        self._rest(unit.gang, now)
        self._dirty[unit.gang] = None

    def rejected(self, unit: Unit, rejection: Rejection, now: float) -> None:
        """A wait for quota does not time out."""
        gang, reason = self.registry.gangs[unit.gang], rejection.reason
        if reason is None and gang.task_groups and not gang.task_groups.placed:
            self.placeholders.set_clock(gang, None)
        elif isinstance(reason, GangDoesNotFit) and reason.fitting and unit.wakes_for_one:
            self.placeholders.set_clock(gang, now)

    def _lineup(self, gang: Gang) -> Lineup:
        return Lineup(self._cluster, gang, [each.pod for each in self.waiting(gang.key)])

    def _standing(self, gang: Gang) -> list[Pod]:
        return self._cluster.gangs.standing(gang.key, self._cluster.evicting)

    def _requeue(self, gang: Gang, now: float) -> list[Action]:
        pending, members = self._pending, self.waiting(gang.key)
        is_short = members and (gang.spec is None or not self._standing(gang) or self.missing(gang))
        (self._cluster.gangs.waiting.add if is_short else self._cluster.gangs.waiting.discard)(gang.key)
        if not members or self.obstacle(gang):
            self._rest(gang.key, now)
            self._incomplete.setdefault(gang.key, now + _GRACE_SECONDS)
            return [*pending.withdraw_nominations(each.pod for each in members)]
        lead = min(members, key=lambda e: (e.pod.shape.priority, e.pod.placeholder, e.since, e.order))
        if gang.key not in pending.gangs:
            pending.gangs[gang.key] = QueuedUnit(lead.pod, lead.since, lead.order, now, is_gang=True)
        entry, failed = pending.gangs[gang.key], max(members, key=lambda each: each.errors)
        pending.stop_waiting(entry, now)
        entry.pod, entry.errors = lead.pod, failed.errors
        pending.set_handicap(entry, [each.pod for each in members])
        entry.since = failed.since if failed.errors else entry.since
        # Members that are placed are of no use until the gang is whole.
        entry.ahead = bool(self._standing(gang) and self.missing(gang)) or any(each.ahead for each in members)
        self.losses.hurry(gang, entry, now)
        pending.queue.retry(entry, now, "PodUpdate")
        return []

    def _rest(self, key: str, now: float) -> None:
        self._pending.remove_gang(key, now)
        self.registry.recounted[key] = None

    def _offer_as_victim(self, gang: Gang) -> None:
        """Where one member outranks a preemptor, which of the others it may take depends on them all."""
        cluster, placed = self._cluster, self._cluster.gangs.placed.get(gang.key, {})
        was_mixed, gang.mixed = gang.mixed, len({pod.shape.priority for pod in placed.values()}) > 1
        if placed and (gang.mixed or was_mixed):
            cluster.version += 1
            cluster.events.note(EventType.ROOM_FREED, *[cluster.placed[uid].row for uid in placed])
