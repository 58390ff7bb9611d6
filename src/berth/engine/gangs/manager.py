"""Takes gangs through the scheduling queue, each as one unit."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from berth.engine import preemption
from berth.engine.actions import Action, Decision
from berth.engine.commits import BindingCycle
from berth.engine.counsel import ExtenderResults
from berth.engine.entry import QueuedUnit, SubQueue
from berth.engine.findings import Findings, Hints
from berth.engine.gangs.attempt import Attempt, Rehearsal, Shortfall
from berth.engine.gangs.gang import Gang
from berth.engine.gangs.latecomers import narrow_to_placeable
from berth.engine.gangs.placeholders import Placeholders
from berth.engine.gangs.registry import GangRegistry
from berth.engine.gangs.reservation import Reservation
from berth.engine.gangs.search import Seat
from berth.engine.judge import Refusal
from berth.engine.nominations import Nominations
from berth.engine.pending import Pending
from berth.engine.placement import Placer
from berth.engine.planner import Planner
from berth.engine.preemption import Clearing
from berth.engine.queue import Timing
from berth.engine.quota.manager import Quotas
from berth.engine.quota.waits import Wait
from berth.engine.waiting import Group
from berth.framework.plugin import UNSCHEDULABLE, Reads
from berth.framework.profile import Profile
from berth.model.pod import Pod
from berth.state.cluster import Cluster
from berth.state.nodes import NodeInfo

WAITING_FOR_GANG = "WaitingForGang"
# Members are created one by one, and are told what they wait for only if the rest are this late.
_GRACE_SECONDS = 1


class Gangs:
    def __init__(
        self,
        cluster: Cluster,
        profiles: dict[str, Profile],
        planner: Planner,
        placer: Placer,
        pending: Pending,
        commits: BindingCycle,
        nominations: Nominations,
        quotas: Quotas | None,
        timing: Timing,
        forget: Callable[[str, float], None],
    ) -> None:
        self.registry = GangRegistry(cluster, profiles, pending.dirty)
        self.reservation = Reservation(cluster, timing.reserve_after)
        ledger = quotas.ledger if quotas else None
        self.placeholders = Placeholders(
            cluster, pending, self.registry, ledger, forget, timing.gangs_time_out
        )
        self._quotas = quotas
        self._cluster = cluster
        self._profiles = profiles
        self._planner = planner
        self._placer = placer
        self._pending = pending
        self._commits = commits
        self._nominations = nominations
        self._incomplete: dict[str, float] = {}

    def next_due(self) -> float:
        incomplete = next(iter(self._incomplete.values()), math.inf)
        return min(self.reservation.due, incomplete, self.placeholders.next_due())

    def needs_tending(self, now: float) -> bool:
        changed = self._pending.dirty or self.registry.recounted or self.placeholders.retold
        return bool(changed) or now >= self.next_due()

    def tend(self, now: float) -> list[Action]:
        """Queues the gangs that have changed, and does what has fallen due."""
        dirty, actions = self._pending.dirty, list[Action]()
        self.placeholders.stir_expired(now)
        while dirty:
            del dirty[key := next(iter(dirty))]
            if gang := self.registry.gangs.get(key):
                actions += self.placeholders.sync(gang, now) if gang.task_groups else []
                actions += self._requeue(gang, now)
        while self._incomplete and self._incomplete[key := next(iter(self._incomplete))] <= now:
            del self._incomplete[key]
            if (gang := self.registry.gangs.get(key)) and (why := self.obstacle(gang)):
                actions += self._tell(gang, WAITING_FOR_GANG, why)
        if self.reservation.due <= now:
            firsts = [group.first for group in self._pending.room.groups.values()]
            waiting = [self.registry.gangs[each.pod.shape.gang] for each in firsts if each.is_gang]
            self.reservation.review(now, waiting, self._clearing_for)
        actions = [*self.placeholders.screen(actions), *self.placeholders.demands()]
        return [*actions, *self.registry.announcements()] if self.registry.recounted else actions

    def forget_empty(self, now: float) -> None:
        for key in list(self.registry.recounted):
            gang = self.registry.gangs[key]
            if not (gang.definition or gang.phases or gang.members):
                if gang.task_groups:
                    self.placeholders.sync(gang, now)
                del self.registry.gangs[key], self.registry.recounted[key]
                self._pending.dirty.pop(key, None)

    def attempt(
        self, entry: QueuedUnit, decision: Decision, counsel: ExtenderResults | None, now: float
    ) -> None:
        gang, cluster = self.registry.gangs[entry.pod.shape.gang], self._cluster
        members = self._members(gang)
        repairs = [
            self._commits.repair(each, steps, now)
            for each in members
            if (steps := self._commits.leftovers(each.pod))
        ]
        if repairs or not members or self.obstacle(gang):
            decision.actions = repairs
            self._pending.stop_waiting(entry, now)
            self._pending.dirty[gang.key] = None
            return
        if gang.task_groups and gang.is_divisible and len(gang.task_groups.needed) > 1:
            real = [each.pod for each in self._candidates(gang) if not each.pod.placeholder]
            narrow_to_placeable(cluster, self._planner, self._placer, gang.task_groups, real, self._allows)
        wait, clearing, shortfall = self._request(gang, entry), None, None
        if counsel and not (wait and wait.is_held):
            counsel.survey([each.pod for each in members])
        for member in members:
            member.attempts += 1
        with cluster.trial() as trial:
            attempt, held = self._begin(gang, wait), bool(wait and wait.is_held)
            if seats := None if held else attempt.place():
                units = [seats, *[[seat] for seat in attempt.place_surplus(self._allows)]]
                trial.keep()
            else:
                shortfall = None if held else attempt.shortfall(wakes_for_one=_clock_is_stopped(gang))
                gang.samples = [kind[0] for kind in attempt.search.kinds]
                awaits_victims = self._awaits_victims(gang, attempt.wished_hosts)
                clearing = None if awaits_victims else self._find_victims(attempt, wait, now)
        if seats:
            decision.result, decision.actions = "scheduled", self._commit(gang, units, now)
            return
        if counsel and clearing:
            counsel.approve(clearing)
        decision.result = "unschedulable"
        self._keep_time(gang, shortfall, now)
        actions = self._renominate(gang, clearing, awaits_victims, now)
        entry.since, entry.errors, entry.rejections = now, 0, entry.rejections + 1
        entry.victims = gang.victims
        decision.actions = [*self._park(gang, entry, shortfall, wait, now), *actions]

    def fail(self, entry: QueuedUnit, message: str, now: float) -> list[Action]:
        return [
            self._pending.fail(member, message, now)
            for member in self._members(self.registry.gangs[entry.pod.shape.gang])
        ]

    def probe(self, group: Group, rows: set[int] | None) -> Hints | None:
        """None if the change could help. Any new way to place a gang must use one of the rows."""
        cluster, gang = self._cluster, self.registry.gangs[group.first.pod.shape.gang]
        if gang.is_divisible:
            # What is free does not show the room that its members would take over, and one may be enough.
            return None
        if gang.short_of:
            from_devices = cluster.devices.class_for.keys() & dict(gang.short_of.amounts)
            return Hints() if gang.short_of.exceeds(cluster) and not from_devices else None
        if rows is None or (
            gang.victims and not (cluster.any_leaving(gang.victims) and self._crowded_out(gang))
        ):
            return None
        present = np.array([row for row in sorted(rows) if cluster.nodes.present[row]], np.int64)
        held = [
            row
            for row in rows
            if any(pod.shape.gang == gang.key for pod in cluster.nodes.hosts[row].held.values())
        ]
        if held and not (gang.victims and len(present) == len(rows)):
            return None
        for pod in gang.samples:
            plan, findings = self._planner.plan(pod.shape), Findings()
            filters = [each for each in plan.named_filters if each[1].reads is not Reads.CLUSTER]
            admitting, resolvable = findings.survey(filters, cluster, pod, np.setdiff1d(present, held))
            may_preempt = pod.shape.may_preempt and plan.profile.preemption and not gang.victims
            if len(admitting) or (
                may_preempt and preemption.could_help(cluster, pod, filters, resolvable, findings)
            ):
                return None
        return Hints()

    def was_overlooked(self, group: Group) -> bool:
        with self._cluster.trial():
            return self._begin(self.registry.gangs[group.first.pod.shape.gang]).place() is not None

    @contextmanager
    def rehearsal(self, gang: Gang) -> Iterator[Rehearsal]:
        """For a gang with no obstacle: meanwhile, as many of its members as fit are placed."""
        with self._cluster.trial():
            yield self._begin(gang).rehearse()

    def reserve_at_once(self, key: str, now: float) -> None:
        """To rebuild a reservation that another process keeps."""
        gang = self.registry.gangs.get(key)
        if gang is None or not self._members(gang) or self.obstacle(gang):
            return
        if self.reservation.gang is gang and not self.reservation.is_intact:
            self.reservation.end(gang, now)
        if self.reservation.gang is None and (cleared := self._clearing_for(gang)):
            self.reservation.begin(gang, cleared, now)

    def missing(self, gang: Gang) -> int:
        """How many members must be placed together; 0 if they may go one by one."""
        if gang.task_groups:
            return len(gang.task_groups.needed)
        return max(self._cluster.gangs.minimum(gang.key) - self._standing(gang), 0)

    def _candidates(self, gang: Gang) -> list[QueuedUnit]:
        """Where roles have minimums of their own, surplus members cannot stand in for missing ones."""
        needed = gang.task_groups.needed if gang.task_groups else []
        return [self._pending.entries[uid] for uid in needed] or self._members(gang)

    def _request(self, gang: Gang, entry: QueuedUnit) -> Wait | None:
        if self._quotas is None:
            return None
        at_least = gang.spec.min_resources if gang.spec and not self._standing(gang) else ()
        return self._quotas.request(
            entry, self._candidates(gang), self.missing(gang) or 1, gang.replaced, at_least
        )

    def _allows(self, pod: Pod) -> bool:
        return self._quotas is None or self._quotas.allows(pod)

    def _begin(self, gang: Gang, wait: Wait | None = None) -> Attempt:
        """For use inside a trial."""
        missing = self.missing(gang)
        members = (
            self._quotas.admitted(wait, not missing) if wait and self._quotas else self._candidates(gang)
        )
        rows = {}
        for uid, placeholder in gang.task_groups.replaced.items() if gang.task_groups else ():
            rows[uid] = self._cluster.placed[placeholder.uid].row
            self._cluster.remove(placeholder.uid)
        pods = [each.pod for each in members]
        return Attempt(self._cluster, self._planner, self._placer, gang.key, pods, missing, rows)

    def _find_victims(self, attempt: Attempt, wait: Wait | None, now: float) -> Clearing | None:
        if attempt.rights is None:
            return None
        if wait and self._quotas:
            return self._quotas.take_back(wait, attempt.priority, attempt.clear, now)
        return attempt.clear(attempt.rights)

    def _commit(self, gang: Gang, units: list[list[Seat]], now: float) -> list[Action]:
        timeout = self._cluster.gangs.specs[gang.key].timeout
        if timeout is None:
            timeout = self._profiles[units[0][0].pod.shape.scheduler_name].gang_timeout
        if gang.task_groups:
            self.placeholders.seated(gang, [seat.pod for seat in units[0]], now)
        real = filter(None, ([seat for seat in unit if not seat.pod.placeholder] for unit in units))
        actions = [action for unit in real for action in self._commits.begin_together(unit, timeout, now)]
        self._rest(gang, now)
        self._pending.dirty[gang.key] = None
        return actions

    def _keep_time(self, gang: Gang, shortfall: Shortfall | None, now: float) -> None:
        """A wait for quota, which has no shortfall, is no starving, and does not time out."""
        if shortfall is None:
            self.reservation.end(gang, now)
            gang.starving_since = None
            if gang.task_groups and not gang.task_groups.placed:
                self.placeholders.set_clock(gang, None)
            return
        if self.missing(gang) and gang.starving_since is None:
            gang.starving_since = now
        if shortfall.fitting and _clock_is_stopped(gang):
            self.placeholders.set_clock(gang, now)

    def _members(self, gang: Gang) -> list[QueuedUnit]:
        """Those that wait for a node."""
        entries = (self._pending.entries.get(uid) for uid in gang.members)
        return [each for each in entries if each and each.place is SubQueue.UNSCHEDULABLE]

    def _standing(self, gang: Gang) -> int:
        return len(self._cluster.gangs.standing(gang.key, self._cluster.evicting))

    def obstacle(self, gang: Gang) -> str:
        """Why the gang cannot be tried yet, if it cannot."""
        if gang.spec is None:
            if gang.task_groups:
                return f"gang {gang.key}: {gang.fault}"
            missing = gang.fault or self.registry.unreadable or "it does not exist"
            return f"gang {gang.key}: waiting for its PodGroup: {missing}"
        minimum = self._cluster.gangs.minimum(gang.key)
        if len(gang.members) < minimum or len(self._members(gang)) + self._standing(gang) < minimum:
            return (
                f"gang {gang.key}: waiting until {minimum} of its pods exist and are free of scheduling gates"
            )
        return ""

    def _requeue(self, gang: Gang, now: float) -> list[Action]:
        members = [] if self.obstacle(gang) else self._members(gang)
        if not members:
            self._rest(gang, now)
            self._incomplete.setdefault(gang.key, now + _GRACE_SECONDS)
            return self._nominations.withdraw(self._members(gang)) if self._cluster.holds else []
        lead = min(
            members, key=lambda each: (each.pod.shape.priority, each.pod.placeholder, each.since, each.order)
        )
        if gang.entry is None:
            gang.entry = QueuedUnit(lead.pod, lead.since, lead.order, now, is_gang=True)
        entry, failed = gang.entry, max(members, key=lambda each: each.errors)
        self._pending.stop_waiting(entry, now)
        entry.pod, entry.errors = lead.pod, failed.errors
        entry.since = failed.since if failed.errors else entry.since
        # Members that are placed are of no use until the gang is whole.
        entry.ahead = bool(self._standing(gang) and self.missing(gang))
        self._pending.queue.retry(entry, now, "PodUpdate")
        return []

    def _rest(self, gang: Gang, now: float) -> None:
        self.reservation.end(gang, now)
        if gang.entry:
            self._pending.stop_waiting(gang.entry, now)
            self._pending.queue.move(gang.entry, None)
            if self._quotas:
                self._quotas.waits.drop(gang.entry)
        gang.entry, gang.starving_since, gang.victims, gang.samples = None, None, set(), []
        self.registry.recounted[gang.key] = None

    def _awaits_victims(self, gang: Gang, nominated: list[NodeInfo]) -> bool:
        if gang is self.reservation.gang or not nominated or not all(host.node for host in nominated):
            return False
        # After a restart, the victims are known only by their conditions.
        gang.victims |= {pod.uid for host in nominated for pod in host.pods.values() if pod.preempted}
        return self._cluster.any_leaving(gang.victims)

    def _crowded_out(self, gang: Gang) -> bool:
        """Whether a node that the gang is nominated to still has one of its victims."""
        hosts = (self._cluster.holds.get(uid) for uid in gang.members)
        return any(host and not gang.victims.isdisjoint(host.pods) for host in hosts)

    def _renominate(
        self, gang: Gang, clearing: Clearing | None, awaits_victims: bool, now: float
    ) -> list[Action]:
        if clearing:
            self.reservation.end(gang, now)
        if not awaits_victims and gang is not self.reservation.gang:
            gang.victims = {pod.uid for pod in clearing[1]} if clearing else set()
            for member in self._members(gang):
                self._cluster.let_go(member.pod.uid)
        return self._nominations.nominate(*clearing, now) if clearing else []

    def _park(
        self, gang: Gang, entry: QueuedUnit, shortfall: Shortfall | None, wait: Wait | None, now: float
    ) -> list[Action]:
        actions, group = list[Action](), self._pending.room.group_of.get(entry)
        if shortfall is None:
            # It stays among the gangs that are like it, which would otherwise all be tried after it.
            refusal, key = Refusal("", "", Hints(), by_quota=True), group.key if group else gang.key
        else:
            refusal, gang.short_of = (
                Refusal(shortfall.reason, shortfall.message, shortfall.hints),
                shortfall.short_of,
            )
            key = shortfall.likeness, wait.app.kinship if wait else None
            if shortfall.remedy:
                member = self._pending.entries[shortfall.remedy[0].uid]
                actions.append(self._commits.repair(member, [shortfall.remedy[1]], now))
        if gang.victims or gang.is_divisible or gang is self.reservation.gang:
            # It must hear of all that happens where it holds room.
            key, gang.short_of, refusal.hints.appetites = gang.key, None, frozenset()
        refusal.remark = wait.remark if wait else ""
        self._pending.park(entry, refusal, now, key)
        self.reservation.expect(gang)
        if not (wait and self._quotas and (refusal.by_quota or refusal.reason == UNSCHEDULABLE)):
            return [*self._tell(gang, refusal.reason, refusal.message), *actions]
        members, needed = self._members(gang), set(wait.needed)
        wait.further = [each for each in members if each not in needed]
        for member in members:
            member.errors = 0
        return [*self._quotas.file(wait, refusal.message, gang.replaced, now), *actions]

    def _tell(self, gang: Gang, reason: str, message: str) -> list[Action]:
        """Only the members that have not been told this."""
        reports: list[Action] = []
        for member in self._members(gang):
            told, member.errors = member.reported, 0
            report = self._pending.report(member, reason, message)
            if member.reported != told:
                reports.append(report)
        return reports

    def _clearing_for(self, gang: Gang) -> Clearing | None:
        if gang.victims:
            return None
        with self._cluster.trial():
            clearing = self._begin(gang).clear(preemption.Rights.in_time(gang.key))
        # With holds of its own, it no longer speaks for alike gangs.
        self._pending.dirty.update({gang.key: None} if clearing else {})
        return clearing


def _clock_is_stopped(gang: Gang) -> bool:
    """A gang's wait for room is timed from when any member would have found some."""
    task_groups = gang.task_groups
    return bool(
        task_groups and task_groups.needed and not task_groups.placed and task_groups.deadline == math.inf
    )
