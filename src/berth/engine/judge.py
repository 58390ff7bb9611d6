"""For a pod that fits nowhere: why not, whether preemption helps, and whether a change has helped."""

import contextlib
import math
from collections.abc import Hashable
from dataclasses import dataclass
from random import Random

import numpy as np

from berth.engine import preemption
from berth.engine.appetites import MinRequest
from berth.engine.counsel import ExtenderResults
from berth.engine.entry import QueuedUnit
from berth.engine.findings import Findings, Hints
from berth.engine.placement import Placer
from berth.engine.planner import Plan, Planner, admitted_by
from berth.engine.prospects import Prospects
from berth.engine.victims import Evictions
from berth.engine.waiting import Group
from berth.framework.plugin import UNSCHEDULABLE, PluginError
from berth.framework.profile import PreemptionLimits
from berth.model.pod import Pod
from berth.model.shape import Shape
from berth.state.cluster import Cluster
from berth.state.columns import Ints
from berth.state.events import EventType
from berth.state.selection import Selection
from berth.state.steps import Step

_NEVER = "not eligible due to preemptionPolicy=Never."
_VICTIMS_LEAVING = "not eligible due to a terminating pod on the nominated node."


@dataclass(slots=True)
class Refusal:
    reason: str
    message: str
    hints: Hints
    reasons: frozenset[str] = frozenset()
    #: Where evictions would make room.
    candidate: preemption.Candidate | None = None
    keeps_nomination: bool = False
    #: A write after which the pod should be tried again.
    remedy: Step | None = None
    #: The rest is for quota queues. Nothing bars the pod from looking for lawful victims.
    may_evict: bool = False
    #: The message without its remarks.
    counts: str = ""
    #: Nodes were not asked.
    by_quota: bool = False
    kinship: Hashable = None
    remark: str = ""


class Judge:
    def __init__(self, cluster: Cluster, planner: Planner, placer: Placer, random: Random) -> None:
        self.preemption_attempts = 0
        self._cluster = cluster
        self._planner = planner
        self._placer = placer
        self._random = random
        self._known: dict[tuple[Shape, object], Refusal] = {}
        self._known_at = -1
        self._prospects = Prospects(cluster)

    def known_refusal(self, pod: Pod) -> Refusal | None:
        """The refusal of an alike pod, if nothing has changed since."""
        if self._known_at != self._cluster.version:
            self._known_at = self._cluster.version
            self._known.clear()
        return None if pod.uid in self._cluster.holds else self._known.get((pod.shape, self._leaf_of(pod)))

    def refuse(self, entry: QueuedUnit, plan: Plan, counsel: ExtenderResults | None = None) -> Refusal:
        refusal = self._diagnose(entry, plan, counsel)
        if not (refusal.candidate or entry.pod.uid in self._cluster.holds):
            refusal.hints.crave(_appetite(entry.pod, plan))
        self.preemption_attempts += plan.profile.preemption is not None
        personal = entry.evicting or entry.pod.uid in self._cluster.holds or entry.pod.shape.claims.devices
        if not (refusal.candidate or personal or (counsel and counsel.rules)):
            self.known_refusal(entry.pod)
            self._known[entry.pod.shape, self._leaf_of(entry.pod)] = refusal
        return refusal

    def refuse_by_quota(self, entry: QueuedUnit, plan: Plan) -> Refusal:
        host = self._cluster.holds.get(entry.pod.uid)
        barred = not plan.profile.preemption or bool(
            self._bar(entry, np.array([host.row] if host and host.node else [], np.int64))
        )
        return Refusal("", "", Hints(), keeps_nomination=barred, may_evict=not barred, by_quota=True)

    def probe(self, group: Group, rows: set[int] | None) -> Hints | None:
        """Ask the plugins that refused a group about some rows again. None if it gets past them."""
        cluster, pod = self._cluster, group.first.pod
        plan, findings = self._planner.plan(pod.shape), Findings()
        filters = [each for each in plan.named_filters if each[0] in group.hints.plugins]
        if veto := findings.find_veto(filters, cluster):
            return findings.hints if group.hints.veto and group.hints.veto.text == veto.text else None
        if group.hints.veto:
            return None
        asked = cluster.nodes.present.nonzero()[0] if rows is None else np.array(sorted(rows), np.int64)
        admitting, resolvable = findings.survey(
            filters, cluster, pod, asked[cluster.nodes.present[asked]], True
        )
        if plan.profile.deallocates_claims and any(
            map(findings.remedy_for, (e.pod for e in group.entries) if findings.remedies else ())
        ):
            return None
        if cluster.gangs.reserved_for not in group.reasons and self._kept_out_by_reservation(plan, asked):
            return None
        may_preempt = plan.profile.preemption and pod.shape.may_preempt and not group.nominated
        if len(admitting) or (
            may_preempt and preemption.could_help(cluster, pod, filters, resolvable, findings)
        ):
            return None
        if group.hints.appetites:
            # The appetite changes when a DeviceClass takes over a resource.
            findings.hints.topics.setdefault(EventType.ROOM_FREED, False)
            findings.hints.crave(_appetite(pod, plan))
        return findings.hints

    def probe_nominee(self, entry: QueuedUnit) -> Hints | None:
        """None if the nominee now fits its node, or has nothing more to wait for there.

        One that fits goes ahead of its equals, since every pod must reckon with its hold until it does.
        """
        cluster, pod = self._cluster, entry.pod
        plan, findings, host = self._planner.plan(pod.shape), Findings(), cluster.holds[pod.uid]
        rows = np.array([host.row] if host.node else [], np.int64)
        if findings.find_veto(plan.named_filters, cluster):
            resolvable = rows[:0]
        else:
            admitting, resolvable = findings.survey(plan.named_filters, cluster, pod, rows)
            if len(admitting):
                entry.ahead = True
                return None
        return findings.hints if not plan.profile.preemption or self._bar(entry, resolvable) else None

    def was_overlooked(self, group: Group) -> bool:
        """Whether some pod of a waiting group could be placed, or could preempt, right now."""
        for entry in group.entries if group.nominated else [group.first]:
            with contextlib.suppress(Exception):
                plan = self._planner.plan(entry.pod.shape)
                refusal = (
                    None if len(self._placer.candidates(entry.pod, plan)) else self._diagnose(entry, plan)
                )
                if refusal is None or refusal.candidate or refusal.remedy:
                    return True
        return False

    def _diagnose(self, entry: QueuedUnit, plan: Plan, counsel: ExtenderResults | None = None) -> Refusal:
        cluster, profile, findings = self._cluster, plan.profile, Findings()
        if not cluster.nodes.count:
            return Refusal(UNSCHEDULABLE, "no nodes available to schedule pods", findings.hints)
        rows = cluster.nodes.present.nonzero()[0]
        veto = findings.find_veto(plan.named_filters, cluster)
        resolvable = rows[:0] if veto else findings.survey(plan.named_filters, cluster, entry.pod, rows)[1]
        message = findings.message(len(rows))
        refusal = Refusal(
            veto.condition if veto else UNSCHEDULABLE, message, findings.hints, frozenset(findings.counts)
        )
        refusal.counts, remarks = message, []
        if profile.deallocates_claims:
            refusal.remedy = findings.remedy_for(entry.pod)
            remarks.append(_remark_on_claims(entry.pod, refusal, cluster))
        if profile.preemption is None or refusal.remedy:
            refusal.keeps_nomination = True
        elif bar := self._bar(entry, resolvable):
            refusal.keeps_nomination = True
            remarks.append(f"preemption: {bar}")
        else:
            dry_run = Findings(findings.hints)
            dry_run.counts[preemption.NOT_HELPFUL] = len(rows) - len(resolvable)
            if self._leaf_of(entry.pod):
                refusal.may_evict, dry_run.counts[preemption.NO_VICTIMS] = True, len(resolvable)
            else:
                refusal.candidate = self._choose(
                    entry.pod, plan, profile.preemption, resolvable, dry_run, counsel
                )
            remarks = [] if refusal.candidate else [*remarks, f"preemption: {dry_run.message(len(rows))}"]
        if remarks and refusal.reason == UNSCHEDULABLE:
            refusal.message += f" {', '.join(remarks)}"
        if not veto and self._kept_out_by_reservation(plan, rows):
            refusal.message += f" Room that it would fit is reserved for gang {cluster.gangs.reserved_for}."
            refusal.reasons |= {cluster.gangs.reserved_for}
        return refusal

    def _kept_out_by_reservation(self, plan: Plan, among: Ints) -> bool:
        cluster = self._cluster
        if not cluster.gangs.reserved_for:
            return False
        rows = np.intersect1d(cluster.held_rows.rows, among)
        admitted = admitted_by(plan.filters, Selection(cluster, rows), cluster.nodes.present[rows])
        holders = (pod for row in rows[admitted].tolist() for pod in cluster.nodes.hosts[row].held.values())
        return any(pod.shape.gang == cluster.gangs.reserved_for for pod in holders)

    def _bar(self, entry: QueuedUnit, resolvable: Ints) -> str:
        """Why the pod may not preempt now, if it may not."""
        pod = entry.pod
        if not pod.shape.may_preempt:
            return _NEVER
        if entry.evicting:
            return _VICTIMS_LEAVING
        host = self._cluster.holds.get(pod.uid)
        if host is not None and host.row in resolvable:
            below = math.inf if self._leaf_of(pod) else pod.shape.priority
            for other in host.pods.values():
                if other.shape.priority < below and (other.preempted or other.uid in self._cluster.evicting):
                    return _VICTIMS_LEAVING
            if self._cluster.any_leaving(entry.victims):
                return _VICTIMS_LEAVING
        return ""

    def _leaf_of(self, pod: Pod) -> object:
        return self._cluster.quota.leaf_of(pod) if self._cluster.quota else None

    def _choose(
        self,
        pod: Pod,
        plan: Plan,
        limits: PreemptionLimits,
        rows: Ints,
        findings: Findings,
        counsel: ExtenderResults | None,
    ) -> preemption.Candidate | None:
        # A random start, so that preemption does not wear on the first nodes alone.
        rows = np.roll(rows, int(self._random.random() * len(rows)))
        wanted = limits.candidates_among(len(rows))
        if counsel and counsel.judges_victims(pod):
            options = preemption.every_candidate(
                self._cluster, pod, plan.named_filters, rows, wanted, findings
            )
            best = counsel.choose(pod, options)
        elif (best := self._prospects.best(pod, plan, rows, wanted)) is None:
            rights = preemption.Rights(pod.shape.priority)
            found = preemption.candidates(
                self._cluster, pod, plan.named_filters, rows, wanted, findings, rights
            )
            best = min(found, key=lambda candidate: candidate.cost, default=None)
        if best is not None:
            # The search only supposed the victims gone. Nobody is evicted on a supposition.
            with self._cluster.trial():
                evictions = Evictions(self._cluster)
                evictions.take(best.victims)
                if not self._placer.fits(pod, plan, best.host.row):
                    raise PluginError(f"the pod would not fit {best.host.name} even after preemption")
                if len(evictions.victims) > len(best.victims):
                    evictions.spare(lambda _: self._placer.fits(pod, plan, best.host.row))
                    best.victims = evictions.victims
        return best


def _appetite(pod: Pod, plan: Plan) -> MinRequest:
    evicts = plan.profile.preemption and pod.shape.may_preempt
    return MinRequest(plan.takes, 1, pod.shape.priority if evicts else -math.inf, plan.node_filters)


def _remark_on_claims(pod: Pod, refusal: Refusal, cluster: Cluster) -> str:
    if refusal.remedy:
        return "deallocation of ResourceClaim completed"
    served = any(ask.resource in cluster.devices.class_for for ask in pod.shape.container_asks)
    return "still not schedulable" if served or pod.shape.claims.devices else "no new claims to deallocate"
