"""Takes gangs through the scheduling queue, each as one unit."""

import math

import numpy as np

from berth.engine import preemption
from berth.engine.actions import Action, Decision
from berth.engine.commits import Commits
from berth.engine.entry import Entry, Place
from berth.engine.findings import Findings, Hints
from berth.engine.gangs.attempt import Attempt, Shortfall
from berth.engine.gangs.gang import Gang
from berth.engine.gangs.reservation import Clearing, Reservation
from berth.engine.gangs.roster import Roster
from berth.engine.judge import Refusal
from berth.engine.nominations import Nominations
from berth.engine.pending import Pending
from berth.engine.placement import Placer
from berth.engine.planner import Planner
from berth.engine.waiting import Group
from berth.framework.plugin import Reads
from berth.framework.profile import Profile
from berth.state.cluster import Cluster
from berth.state.nodes import Host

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
        commits: Commits,
        nominations: Nominations,
        reserve_after: float,
    ) -> None:
        self.roster = Roster(cluster, profiles, pending.stirred)
        self.reservation = Reservation(cluster, reserve_after)
        self._cluster = cluster
        self._profiles = profiles
        self._planner = planner
        self._placer = placer
        self._pending = pending
        self._commits = commits
        self._nominations = nominations
        self._incomplete: dict[str, float] = {}

    def next_due(self) -> float:
        return min(self.reservation.due, next(iter(self._incomplete.values()), math.inf))

    def tend(self, now: float) -> list[Action]:
        """Queues the gangs that have changed, and does what has fallen due."""
        stirred, actions = self._pending.stirred, list[Action]()
        while stirred:
            del stirred[key := next(iter(stirred))]
            if gang := self.roster.gangs.get(key):
                actions += self._requeue(gang, now)
        while self._incomplete and self._incomplete[key := next(iter(self._incomplete))] <= now:
            del self._incomplete[key]
            if (gang := self.roster.gangs.get(key)) and (why := self._obstacle(gang)):
                actions += self._tell(gang, WAITING_FOR_GANG, why)
        if self.reservation.due <= now:
            firsts = [group.first for group in self._pending.room.groups.values()]
            waiting = [self.roster.gangs[each.pod.shape.gang] for each in firsts if each.is_gang]
            self.reservation.review(now, waiting, self._clearing_for)
        return [*actions, *self.roster.announcements()] if self.roster.recounted else actions

    def attempt(self, entry: Entry, decision: Decision, now: float) -> None:
        gang, cluster = self.roster.gangs[entry.pod.shape.gang], self._cluster
        members = self._members(gang)
        repairs = [
            self._commits.repair(each, steps, now)
            for each in members
            if (steps := self._commits.leftovers(each.pod))
        ]
        if repairs or not members or self._obstacle(gang):
            decision.actions = repairs
            self._pending.stop_waiting(entry, now)
            self._pending.stirred[gang.key] = None
            return
        for member in members:
            member.attempts += 1
        clearing = shortfall = None
        with cluster.trial() as trial:
            attempt = self._begin(gang)
            if seats := attempt.place():
                units = [seats, *[[seat] for seat in attempt.place_surplus()]]
                trial.keep()
            else:
                shortfall, rights = attempt.shortfall(), attempt.rights
                gang.samples = [kind[0] for kind in attempt.search.kinds]
                awaits_victims = self._awaits_victims(gang, attempt.wished_hosts)
                clearing = attempt.clear(rights) if rights and not awaits_victims else None
        if shortfall is None:
            timeout = cluster.gangs.specs[gang.key].timeout
            if timeout is None:
                timeout = self._profiles[entry.pod.shape.scheduler_name].gang_timeout
            decision.result = "scheduled"
            decision.actions = [
                action for unit in units for action in self._commits.begin_together(unit, timeout, now)
            ]
            self._rest(gang, now)
            self._pending.stirred[gang.key] = None
            return
        decision.result = "unschedulable"
        if attempt.missing and gang.starving_since is None:
            gang.starving_since = now
        decision.actions = self._refuse(gang, shortfall, clearing, awaits_victims, now)

    def fail(self, entry: Entry, message: str, now: float) -> list[Action]:
        return [
            self._pending.fail(member, message, now)
            for member in self._members(self.roster.gangs[entry.pod.shape.gang])
        ]

    def probe(self, group: Group, rows: set[int] | None) -> Hints | None:
        """None if the change could help. Any new way to place a gang must use one of the rows."""
        cluster, gang = self._cluster, self.roster.gangs[group.first.pod.shape.gang]
        if gang.short_of:
            still_short = gang.short_of.exceeds(
                cluster.nodes
            ) and not cluster.devices.class_for.keys() & dict(gang.short_of.amounts)
            return Hints() if still_short else None
        if rows is None or (gang.victims and not (self._victims_leaving(gang) and self._crowded_out(gang))):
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
            return self._begin(self.roster.gangs[group.first.pod.shape.gang]).place() is not None

    def _begin(self, gang: Gang) -> Attempt:
        return Attempt(
            self._cluster, self._planner, self._placer, gang.key, [each.pod for each in self._members(gang)]
        )

    def _members(self, gang: Gang) -> list[Entry]:
        """Those that wait for a node."""
        entries = (self._pending.entries.get(uid) for uid in gang.members)
        return [each for each in entries if each and each.place is Place.UNSCHEDULABLE]

    def _standing(self, gang: Gang) -> int:
        return len(self._cluster.gangs.standing(gang.key, self._cluster.doomed))

    def _obstacle(self, gang: Gang) -> str:
        """Why the gang cannot be tried yet, if it cannot."""
        if gang.spec is None:
            missing = gang.fault or self.roster.unreadable or "it does not exist"
            return f"gang {gang.key}: waiting for its PodGroup: {missing}"
        minimum = self._cluster.gangs.minimum(gang.key)
        if len(gang.members) < minimum or len(self._members(gang)) + self._standing(gang) < minimum:
            return (
                f"gang {gang.key}: waiting until {minimum} of its pods exist and are free of scheduling gates"
            )
        return ""

    def _requeue(self, gang: Gang, now: float) -> list[Action]:
        members = [] if self._obstacle(gang) else self._members(gang)
        if not members:
            self._rest(gang, now)
            self._incomplete.setdefault(gang.key, now + _GRACE_SECONDS)
            return self._nominations.withdraw(self._members(gang)) if self._cluster.holds else []
        lead = min(members, key=lambda each: (each.pod.shape.priority, each.since, each.order))
        if gang.entry is None:
            gang.entry = Entry(lead.pod, lead.since, lead.order, now, is_gang=True)
        entry, failed = gang.entry, max(members, key=lambda each: each.errors)
        self._pending.stop_waiting(entry, now)
        entry.pod, entry.errors = lead.pod, failed.errors
        entry.since = failed.since if failed.errors else entry.since
        # Members that are placed are of no use until the gang is whole.
        entry.ahead = 0 < self._standing(gang) < self._cluster.gangs.minimum(gang.key)
        self._pending.queue.retry(entry, now, "PodUpdate")
        return []

    def _rest(self, gang: Gang, now: float) -> None:
        self.reservation.end(gang, now)
        if gang.entry:
            self._pending.stop_waiting(gang.entry, now)
            self._pending.queue.move(gang.entry, None)
        gang.entry, gang.starving_since, gang.victims, gang.samples = None, None, set(), []
        self.roster.recounted[gang.key] = None

    def _awaits_victims(self, gang: Gang, nominated: list[Host]) -> bool:
        if gang is self.reservation.gang or not nominated or not all(host.node for host in nominated):
            return False
        # After a restart, the victims are known only by their conditions.
        gang.victims |= {pod.uid for host in nominated for pod in host.pods.values() if pod.preempted}
        return self._victims_leaving(gang)

    def _victims_leaving(self, gang: Gang) -> bool:
        cluster = self._cluster
        return any(
            uid in cluster.doomed or (uid in cluster.placed and cluster.placed[uid].pods[uid].terminating)
            for uid in gang.victims
        )

    def _crowded_out(self, gang: Gang) -> bool:
        """Whether a node that the gang is nominated to still has one of its victims."""
        hosts = (self._cluster.holds.get(uid) for uid in gang.members)
        return any(host and not gang.victims.isdisjoint(host.pods) for host in hosts)

    def _refuse(
        self, gang: Gang, shortfall: Shortfall, clearing: Clearing | None, awaits_victims: bool, now: float
    ) -> list[Action]:
        entry, members, actions = gang.entry, self._members(gang), list[Action]()
        assert entry
        entry.since, entry.errors, entry.rejections = now, 0, entry.rejections + 1
        if clearing:
            self.reservation.end(gang, now)
        if not awaits_victims and gang is not self.reservation.gang:
            gang.victims = {pod.uid for pod in clearing[1]} if clearing else set()
            for member in members:
                self._cluster.let_go(member.pod.uid)
        if clearing:
            actions = self._nominations.nominate(*clearing, now)
        if shortfall.remedy:
            actions.append(
                self._commits.repair(
                    self._pending.entries[shortfall.remedy[0].uid], [shortfall.remedy[1]], now
                )
            )
        key, gang.short_of = shortfall.likeness, shortfall.short_of
        if gang.victims or gang is self.reservation.gang:
            # It must hear of all that happens where it holds room.
            key, gang.short_of, shortfall.hints.appetites = gang.key, None, frozenset()
        self._pending.park(entry, Refusal(shortfall.reason, shortfall.message, shortfall.hints), now, key)
        self.reservation.expect(gang)
        return [*self._tell(gang, shortfall.reason, shortfall.message), *actions]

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
        self._pending.stirred.update({gang.key: None} if clearing else {})
        return clearing
