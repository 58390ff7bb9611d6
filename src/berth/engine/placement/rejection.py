"""For a unit that could not be placed: why not, and what it should wait for."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from berth.engine.placement.attempt import Attempt
from berth.engine.placement.diagnosis import Diagnosis
from berth.engine.placement.hints import Hints
from berth.engine.placement.holds import reserved_for
from berth.engine.placement.kept_room import kept_for
from berth.engine.placement.min_request import MinRequest
from berth.engine.placement.planner import Plan
from berth.engine.reasons import CutShort, GangDoesNotFit, NoNodeFits
from berth.framework.plugin import Reads
from berth.model.pod import Pod
from berth.quota.reclaim import Reclaim
from berth.state.cluster import Cluster
from berth.state.events import EventType
from berth.state.selection import Selection
from berth.state.steps import Step

_MORE_ROOM = (
    EventType.ROOM_FREED,
    EventType.NODE_ADDED,
    EventType.NODE_ALLOCATABLE,
    EventType.NODE_LABELS,
    EventType.NODE_TAINTS,
    EventType.DEVICE_CLASSES,
)


@dataclass(slots=True)
class Rejection:
    #: None if quota held the unit back, so that nodes were not asked.
    reason: NoNodeFits | GangDoesNotFit | None = None
    hints: Hints = field(default_factory=Hints)
    #: Freed room is of no help unless it serves one of these.
    min_requests: Sequence[MinRequest] = ()
    #: Units with equal likeness fit, or do not, together.
    likeness: Hashable = None
    #: A write for one pod, after which the unit should be tried again.
    remedy: tuple[Pod, Step] | None = None
    #: For a gang: one member of each kind, and room that the cluster has too little of in all.
    samples: Sequence[Pod] = ()
    short_of: MinRequest | None = None
    #: The rest is preemption's to say.
    keeps_nomination: bool = False
    reclaim: Reclaim | None = None

    @property
    def awaits_room(self) -> bool:
        """Whether pods that leave could help."""
        topics = self.hints.topics
        return self.hints.veto is None and (EventType.ROOM_FREED in topics or EventType.DEVICES in topics)


def reject(attempt: Attempt) -> Rejection:
    if not attempt.unit.gang:
        return _reject_pod(attempt, attempt.unit.pods[0])
    with attempt.trial():
        return _reject_gang(attempt)


def min_request(pod: Pod, plan: Plan) -> MinRequest:
    evicts = plan.profile.preemption and pod.shape.may_preempt
    return MinRequest(plan.takes, 1, pod.shape.priority if evicts else -math.inf, plan.node_filters)


def _reject_pod(attempt: Attempt, pod: Pod) -> Rejection:
    cluster, plan, diagnosis = attempt.cluster, attempt.lone_plan(), Diagnosis()
    attempt.resolvable = diagnosis.examine(plan.named_filters if cluster.nodes.count else [], cluster, pod)
    nodes = diagnosis.summary(cluster)
    remedy = diagnosis.remedy_for(pod) if plan.profile.deallocates_claims else None
    reason = NoNodeFits(
        nodes,
        claims=_remark_on_claims(pod, bool(remedy), cluster) if plan.profile.deallocates_claims else "",
        reserved_for="" if nodes.veto else reserved_for(cluster, plan, cluster.held_rows.rows),
        kept_for="" if nodes.veto else kept_for(cluster, plan, attempt.resolvable),
    )
    least = [min_request(pod, plan)]
    likeness = pod.shape if nodes.veto else cluster.devices.likeness(pod.shape)
    return Rejection(reason, diagnosis.hints, least, likeness, (pod, remedy) if remedy else None)


def _remark_on_claims(pod: Pod, deallocates: bool, cluster: Cluster) -> str:
    if deallocates:
        return "deallocation of ResourceClaim completed"
    served = any(ask.resource in cluster.devices.class_for for ask in pod.shape.container_asks)
    return "still not schedulable" if served or pod.shape.claims.devices else "no new claims to deallocate"


def _reject_gang(attempt: Attempt) -> Rejection:
    cluster, unit, search = attempt.cluster, attempt.unit, attempt.search
    diagnosis, hints, nodes = Diagnosis(), _hints_of_members(attempt), None
    with cluster.trial():
        rehearsal = attempt.rehearse()
        if rehearsal.fitting < rehearsal.needed:
            diagnosis.examine(search.plan(rehearsal.left[0]).named_filters, cluster, rehearsal.left[0])
            nodes = diagnosis.summary(cluster)
    hints.extend(diagnosis.hints)
    standing = len(unit.standing)
    fitting = max(rehearsal.fitting - standing, search.most_placed)
    reason = GangDoesNotFit(unit.gang, standing, unit.missing, fitting, nodes, rehearsal.lacking)
    rejection = Rejection(reason, hints, samples=[kind[0] for kind in search.kinds])
    if nodes and (remedy := diagnosis.remedy_for(rehearsal.left[0])):
        rejection.remedy = rehearsal.left[0], remedy
    eager = unit.wakes_for_one and not fitting
    rejection.short_of = next((each for each in _needs(attempt) if not eager and each.exceeds(cluster)), None)
    if rejection.short_of:
        rejection.hints, rejection.min_requests = Hints(), [rejection.short_of]
        rejection.hints.topics |= dict.fromkeys(_MORE_ROOM, False)
    elif rehearsal.lacking:
        hints.topics |= dict.fromkeys(_MORE_ROOM, True)
    else:
        count = unit.need if len(search.kinds) == 1 and not eager else 1
        rejection.min_requests = [_room_for(attempt, kind[0], count) for kind in search.kinds]
        if fitting and search.was_cut_short:
            rejection.reason = replace(reason, cut_short=CutShort.LAYOUT)
    settled = standing and (unit.spec.required_topology or unit.spec.preferred_topology)
    alike = search.independent and not (attempt.wishes or settled)
    kind = search.likeness, unit.missing, unit.spec, standing, attempt.may_preempt, attempt.priority, eager
    rejection.likeness = kind if alike else unit.gang
    return rejection


def _room_for(attempt: Attempt, pod: Pod, count: int) -> MinRequest:
    plan = attempt.search.plan(pod)
    return MinRequest(plan.takes, count, _evicts_below(attempt), plan.node_filters)


def _evicts_below(attempt: Attempt) -> float:
    return attempt.priority if attempt.may_preempt else -math.inf


def _needs(attempt: Attempt) -> Iterator[MinRequest]:
    unit = attempt.unit
    for kind in attempt.search.kinds:
        yield _room_for(attempt, kind[0], unit.need - (len(unit.pods) - len(kind)))
    for name, wanted in attempt.min_resources():
        yield MinRequest(((name, 1),), wanted, _evicts_below(attempt))


def _hints_of_members(attempt: Attempt) -> Hints:
    """Any rule of any member may have steered the search, whether or not it refused the last one."""
    hints, everything = Hints(), Selection(attempt.cluster)
    hints.topics |= dict.fromkeys(_MORE_ROOM, False)
    for kind in () if attempt.search.independent else attempt.search.kinds:
        for plugin, rule in attempt.evaluator.planner.for_pod(kind[0]).named_filters:
            for reason, _ in rule.refusals(everything) if rule.reads is Reads.CLUSTER else ():
                hints.note(plugin, rule, reason)
        # One member's anti-affinity may repel another, and so depends on how nodes are grouped.
        hints.topics[EventType.NODE_LABELS] = True
    return hints
