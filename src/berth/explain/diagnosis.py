"""Finds the first thing that stands in a waiting pod's way, in the order in which a pod meets them."""

import dataclasses
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial

from berth.engine.inspect import HELD_ROOM, GangView, Plan, SubQueue, Waiting
from berth.engine.reasons import Failed
from berth.explain import devices, gangs, preemption, quota, room, volumes
from berth.explain.case import Case, Cause, Ladder, Objection, Option, Suggestion
from berth.explain.edits import AddNodes, Operation, Patch
from berth.explain.results import Stage
from berth.explain.survey import Miss, Survey
from berth.framework.plugin import UNSUPPORTED
from berth.model import api
from berth.model.documents import closest
from berth.model.pod import Pod
from berth.model.shape import DEFAULT_SCHEDULER
from berth.model.words import counted, listed
from berth.quota.reclaim import Reclaim
from berth.simulate.manifests import Manifests
from berth.simulate.nodes import MAX_ADDED_NODES
from berth.simulate.objects import Limit, LimitRange, PriorityClass
from berth.simulate.schedulers import schedulers_at_work
from berth.simulate.simulation import Simulation
from berth.state.columns import Floats
from berth.state.nodes import NodeInfo


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause
    funnel: list[Stage] = field(default_factory=list)
    misses: list[Miss] = field(default_factory=list)
    preemption: str | None = None
    #: The member of its gang that the nodes were asked about.
    member: Pod | None = None


class Doctor:
    def __init__(self, simulation: Simulation, manifests: Manifests) -> None:
        self._simulation = simulation
        self._view = simulation.view
        self._at_work = schedulers_at_work(manifests)
        self._classes = sorted(manifests.of(PriorityClass), key=lambda each: each.value)
        self._limits: dict[str, list[Limit]] = {}
        for each in manifests.of(LimitRange):
            self._limits.setdefault(each.metadata.namespace, []).extend(each.spec.limits)
        self._memo: dict[Hashable, Floats] = {}
        self._memo_at = -1

    def cause(self, uid: str) -> Cause:
        """For a pod that waits, with none of the work of finding its options."""
        return dataclasses.replace(self._diagnose(uid, briefly=True).cause, options=())

    def diagnose(self, uid: str) -> Diagnosis:
        found = self._diagnose(uid, briefly=False)
        return _with_options(found, *found.cause.options)

    def _diagnose(self, uid: str, briefly: bool) -> Diagnosis:
        outcome = self._simulation.outcomes[uid]
        if not outcome.is_made:
            return Diagnosis(
                Cause("NotMade", "It is not made yet", (outcome.reason or "").partition(": ")[2])
            )
        if cause := self._unseen(outcome.pod):
            return Diagnosis(cause)
        waiting = self._view.waiting(uid)
        assert waiting
        gang = self._view.gang(waiting.pod.shape.gang)
        if gang and gang.not_ready:
            return Diagnosis(gangs.unready(self._simulation, gang))
        if isinstance(waiting.reason, Failed):
            return Diagnosis(Cause("Error", "A plugin fails on it", waiting.reason.error))
        with self._view.as_seen_by(waiting.pod):
            return self._tried(waiting, gang, briefly)

    def _tried(self, waiting: Waiting, gang: GangView | None, briefly: bool) -> Diagnosis:
        pod, queued, whole = waiting.pod, waiting.quota, bool(gang and gang.missing)
        case, reclaim = self._case(pod, self._view.plan(pod), gang), queued.reclaim if queued else None
        if cause := self._awaiting_victims(case, gang):
            return Diagnosis(cause)
        if queued and (cause := quota.cause(case, queued, queued.ask, whole)):
            return Diagnosis(cause, preemption=reclaim.sentence if reclaim else None)
        if gang:
            return self._with_gang(case, gang, whole, reclaim, briefly)
        return self._on_nodes(case, reclaim, briefly)

    def _unseen(self, given: api.Pod) -> Cause | None:
        """Why no scheduler looks at the pod, if none does."""
        name, profiles = given.spec.scheduler_name or DEFAULT_SCHEDULER, self._view.profiles
        if given.metadata.deletion_timestamp:
            return Cause("Deleting", "It is being deleted")
        if (gates := given.spec.scheduling_gates) and (name not in profiles or profiles[name].honours_gates):
            names = listed(each.name for each in gates)
            removal = Suggestion(
                f"remove the gate {names}", [Patch(given, [Operation(("spec", "schedulingGates"))])]
            )
            detail = "no scheduler looks at it until whoever set the gate removes it"
            return Cause("Gated", f"It has the scheduling gate {names}", detail, [removal])
        if name in profiles:
            return None
        if name in self._at_work:
            detail = f"add --scheduler-name {name} to have it explained"
            return Cause("OtherScheduler", f"It belongs to the scheduler {name}, which was not given", detail)
        meant = closest(name, profiles) or next(iter(profiles))
        return Cause(
            "UnknownScheduler",
            f"No scheduler answers to its schedulerName, {name}",
            f"the cluster shows signs only of {listed(profiles)}",
            gangs.reassignment(self._simulation, given, meant),
        )

    def _case(self, pod: Pod, plan: Plan, gang: GangView | None) -> Case:
        simulation = self._simulation
        if self._memo_at != simulation.cluster.version:
            self._memo, self._memo_at = {}, simulation.cluster.version
        limits = self._limits.get(pod.namespace, ())
        if pod.placeholder and gang and gang.task_groups:
            roles = gang.task_groups.roles
            template = next(each for role, each in roles.items() if role.name == pod.shape.role)
            return Case(
                simulation, pod, api.Pod(template.metadata, template.spec), plan, [], limits, self._memo
            )
        given = simulation.outcomes[pod.uid].pod
        members = gangs.waiting_members(simulation, gang) if gang else [given]
        alike = [each for each in members if each is given or gangs.are_alike(each, given)]
        return Case(simulation, pod, given, plan, alike, limits, self._memo)

    def _awaiting_victims(self, case: Case, gang: GangView | None) -> Cause | None:
        cluster, pods = case.cluster, gang.members.values() if gang else [case.pod]
        hosts = {cluster.holds[each.uid].host: None for each in pods if cluster.nominated_node(each)}
        leaving = [pod.key for host in hosts for pod in host.pods.values() if pod.terminating]
        if not leaving:
            return None
        detail = f"{listed(leaving)} must finish terminating on {listed(host.name for host in hosts)}"
        return Cause(
            "Preempting", "It waits for the pods that it preempted", detail, room.deletions(case, *hosts)
        )

    def _with_gang(
        self, case: Case, gang: GangView, whole: bool, reclaim: Reclaim | None, briefly: bool
    ) -> Diagnosis:
        with self._view.rehearsal(gang.key) as rehearsal:
            fits = rehearsal.fitting == rehearsal.needed
            if fits and rehearsal.lacking:
                return Diagnosis(gangs.short_of_resources(gang, rehearsal.lacking))
            if not rehearsal.left:
                return Diagnosis(_unaccounted(case))
            member = case.pod if case.pod in rehearsal.left and not whole else rehearsal.left[0]
            blocked = self._case(member, rehearsal.search.plan(member), gang)
            found = dataclasses.replace(self._on_nodes(blocked, reclaim, briefly), member=member)
        if not (whole and rehearsal.fitting and found.misses):
            return found
        nearest = found.misses[0]
        why = f"for the next, {nearest.host.name} {nearest.objections[0].miss}"
        cause = gangs.too_big(gang, rehearsal, why)
        return _with_options(dataclasses.replace(found, cause=cause), *found.cause.options, *cause.options)

    def _on_nodes(self, case: Case, reclaim: Reclaim | None, briefly: bool) -> Diagnosis:
        if not case.cluster.nodes.count:
            return Diagnosis(Cause("NoNodes", "The cluster has no nodes"))
        if cause := _veto(case):
            return Diagnosis(cause)
        survey = Survey(case)
        if survey.feasible.any():
            return Diagnosis(_unaccounted(case), survey.funnel)
        misses = survey.misses(1) if briefly else survey.misses()
        nearest, first = misses[0], misses[0].objections[0]
        why_not = preemption.why_not(case, survey.resolvable, reclaim)
        options = [] if briefly else list(self._options(case, survey, misses))
        cause = Cause(first.code, _headline(nearest), first.detail, options)
        return Diagnosis(cause, survey.funnel, misses, why_not)

    def _options(self, case: Case, survey: Survey, misses: list[Miss]) -> Iterator[Option]:
        """The likeliest first. Of the nodes with one kind of objection, the nearest asks the least."""
        kinds: dict[str, Objection] = {}
        for miss in misses:
            objection = miss.objections[0]
            kinds.setdefault(objection.miss if objection.code == "Taint" else objection.code, objection)
        nearest, *others = kinds.values()
        yield from nearest.options
        models = [
            each.host
            for each in (*misses, survey.roomiest())
            if each and all(objection.passes_with_room for objection in each.objections)
        ]
        sizes = self._view.counters.pending
        # No waiting pod needs more than one new node.
        most = min(sizes[SubQueue.UNSCHEDULABLE] + sizes[SubQueue.BACKOFF] + 1, MAX_ADDED_NODES)
        for host in models[:1] + [each for each in models[-1:] if _size(each) != _size(models[0])]:
            yield Ladder(partial(_growth, host.name), most)
        yield from preemption.promotions(case, survey.resolvable, self._classes)
        yield from (option for objection in others for option in objection.options)


def _with_options(found: Diagnosis, *options: Option) -> Diagnosis:
    return dataclasses.replace(found, cause=dataclasses.replace(found.cause, options=options))


def _size(host: NodeInfo) -> dict[str, int] | None:
    return host.node.allocatable if host.node else None


def _growth(like: str, nodes: int) -> Suggestion:
    return Suggestion(f"add {counted(nodes, 'node')} like {like}", [AddNodes(like, nodes)], "add nodes")


def _headline(nearest: Miss) -> str:
    """Every node is refused, so an objection that stands alone on one holds for all that draw no other."""
    predicate = nearest.objections[0].predicate
    if not (nearest.is_universal or len(nearest.objections) == 1):
        return f"The closest node {predicate}"
    which = "node" if nearest.is_universal else "node that would otherwise take it"
    if predicate.startswith("has no "):
        return f"No {which} has {predicate.removeprefix('has no ')}"
    return f"Every {which} {predicate}"


def _veto(case: Case) -> Cause | None:
    for plugin, rule in case.plan.named_filters:
        if reason := rule.veto(case.cluster):
            if plugin.startswith("Volume"):
                return volumes.veto(case, reason)
            if plugin == "DynamicResources":
                return devices.veto(case, reason)
            if plugin == HELD_ROOM:
                return Cause("Reserved", "A claim that it shares is held for another pod", reason.text)
            code = "Unsupported" if reason.condition == UNSUPPORTED else "Other"
            return Cause(code, "No node can take it", reason.text)
    return None


def _unaccounted(case: Case) -> Cause:
    """The scheduler's own words, for what no advisor can account for."""
    outcome = case.simulation.outcomes.get(case.pod.uid)
    return Cause("Other", "It waits", (outcome and outcome.reason) or "")
