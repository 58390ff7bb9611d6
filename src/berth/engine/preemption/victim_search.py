"""The one search for victims: for any unit, under any policy, in every domain."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import numpy as np

from berth.engine.actions import Cause
from berth.engine.placement.attempt import Attempt
from berth.engine.placement.planner import admitted_by
from berth.engine.placement.search import MAX_BACKTRACKED_MEMBERS
from berth.engine.placement.topology import Domain
from berth.engine.preemption.bounds import FREE, Bounds
from berth.engine.preemption.candidates import Query
from berth.engine.preemption.cost import Cost, Damage
from berth.engine.preemption.dry_run import Candidate
from berth.engine.preemption.plan_builder import PlanBuilder
from berth.engine.preemption.policy import VictimPolicy
from berth.framework.plugin import PluginError
from berth.model.pod import Pod
from berth.state.assignments import Assignment
from berth.state.columns import Ints
from berth.state.selection import Selection

#: Once this many members have been placed on trial, a domain is searched only if it could do less harm.
MAX_PLACEMENTS_AMONG_EQUALS = 512
#: How many pods one search may take off their nodes to look for a layout.
_MAX_CLEARED = 1024

#: Where a lone pod looks, in order, and how its candidates are ranked.
Shortlist = tuple[Ints, Callable[[Query], Iterable[Candidate]]]


@dataclass(slots=True)
class PreemptionPlan:
    """Nodes, volumes and devices for the askers, and the pods that are in their way."""

    assignments: Sequence[Assignment]
    victims: Sequence[Pod]
    cause: Cause = Cause.PRIORITY
    #: For a move: the room for each victim's replacement.
    replacements: Mapping[Pod, Assignment] = field(default_factory=dict)
    #: Pods in the way that were evicted before a restart.
    leaving: Sequence[Pod] = ()


def _order(cost: Cost, domain: Domain) -> tuple[float, ...]:
    """A preferred domain is worth more victims, but no greater harm."""
    return *cost[:3], not domain.preferred, *cost[3:]


def _harm(order: tuple[float, ...]) -> tuple[float, ...]:
    """Whether it breaks any budget, whether it breaks any gang, its top priority and its preference."""
    return order[0] > 0, order[1] > 0, *order[2:4]


class VictimSearch:
    """For use inside the attempt's trial, which it leaves as it was."""

    def __init__(self, attempt: Attempt, policy: VictimPolicy, shortlist: Shortlist | None = None) -> None:
        self._attempt = attempt
        self._cluster = attempt.cluster
        self._search = attempt.search
        self._policy = policy
        self._shortlist = shortlist
        self._error: PluginError | None = None
        self._placements = self._cleared = 0
        #: The last try placed some members, and then found no room for another.
        self._got_stuck = False

    def run(self) -> PreemptionPlan | None:
        """Raises PluginError if a rule failed on some node, and no other would do."""
        if not self._cluster.nodes.has_pods_below(self._policy.below):
            return None
        best: tuple[tuple[float, ...], PreemptionPlan, Domain] | None = None
        for bound, domain in self._domains():
            if best and bound >= best[0]:
                break
            if best and self._placements >= MAX_PLACEMENTS_AMONG_EQUALS and _harm(bound) >= _harm(best[0]):
                continue
            self._search.domain = domain.rule
            for cost, plan in self._plans():
                if best is None or _order(cost, domain) < best[0]:
                    best = _order(cost, domain), plan, domain
        if best is None and self._error:
            raise self._error
        if best is None:
            return None
        plan = self._with_surplus(*best[1:])
        plan.cause = self._policy.cause(plan.victims)
        return plan

    def _domains(self) -> list[tuple[tuple[float, ...], Domain]]:
        """Each with the least that it could cost, the cheapest first."""
        domains = self._attempt.domains
        if len(domains) == 1:
            return [((), domains[0])]
        bounds = Bounds(self._search, Damage(self._cluster, self._policy))
        costs = [FREE if each.rows is None else bounds.least_cost(each.rows) for each in domains]
        hopeful = [(_order(cost, each), each) for cost, each in zip(costs, domains, strict=True) if cost]
        return sorted(hopeful, key=lambda each: each[0])

    def _plans(self) -> Iterator[tuple[Cost, PreemptionPlan]]:
        severity = self._policy.severity
        for backwards in (False, True) if len(self._search.kinds) > 1 else (False,):
            if plan := self._build(backwards, -math.inf):
                yield (cost := self._cost(plan)), plan
                # Once a victim of the top priority is unavoidable, more of those may mean fewer victims.
                mixed = self._search.need > 1 and min(map(severity, plan.victims)) < cost.top_priority
                if mixed and (plan := self._build(backwards, cost.top_priority)):
                    yield self._cost(plan), plan
                return
        if self._got_stuck and (rows := self._layout()) and (plan := self._build(False, -math.inf, rows)):
            yield self._cost(plan), plan

    def _layout(self) -> dict[Pod, int]:
        """Where the members could go if every possible victim were gone, found by backtracking.

        One member's cheapest node may leave none for another. Unlike that choice, this does not depend on
        which victims there are, so no pod's arrival can bring a plan within reach.
        """
        cluster, search = self._cluster, self._search
        if search.is_uniform or search.need > MAX_BACKTRACKED_MEMBERS:
            return {}
        damage, nodes = Damage(cluster, self._policy), Selection(cluster)
        inside = admitted_by(filter(None, [search.domain]), nodes, cluster.nodes.present)
        inside = inside & (cluster.nodes.lowest_priority < self._policy.below)
        usable = [admitted_by(search.plan(kind[0]).node_filters, nodes, inside) for kind in search.kinds]
        rows = self._policy.narrow(np.flatnonzero(np.any(usable, axis=0)))
        pods = (pod for row in rows.tolist() for pod in cluster.nodes.hosts[row].pods.values())
        victims = list(islice(filter(self._policy.may_evict, pods), _MAX_CLEARED - self._cleared))
        self._cleared += len(victims)
        kept = {pod for pod, gang in damage.beyond_surplus(victims).items() if not gang.may_go_whole}
        with cluster.trial():
            for pod in [each for each in victims if each not in kept]:
                cluster.remove(pod.uid)
            return {each.pod: each.host.row for each in (victims and search.find({})) or ()}

    def _cost(self, plan: PreemptionPlan) -> Cost:
        return Damage(self._cluster, self._policy).cost(plan.victims) if self._attempt.unit.gang else FREE

    def _build(
        self, backwards: bool, floor: float, rows: Mapping[Pod, int] | None = None
    ) -> PreemptionPlan | None:
        cluster, search = self._cluster, self._search
        builder = PlanBuilder(search, self._policy, floor)
        self._placements += search.need
        with cluster.trial():
            if self._shortlist:
                query = builder.query(search.kinds[0][0], self._shortlist[0])
                found = list(filter(None, [builder.assign_among(query, self._shortlist[1](query))]))
            else:
                found = search.in_turn(
                    partial(builder.assign_at, rows) if rows else builder.assign, backwards
                )
            self._got_stuck = 0 < len(found) < search.need
            self._error = builder.error or self._error
            if len(found) < search.need or not builder.settle_overdraft():
                return None
            # One dry run's victims are as few as they can be already.
            is_spared = not self._shortlist or builder.evictions.harms_gangs
            if is_spared:
                builder.spare(found)
            if is_spared and (builder.may_move or self._policy.rehouses or self._attempt.min_resources()):
                for each in found:
                    cluster.unassign(each)
                builder.spare_by_moving(found)
            victims = builder.evictions.victims
            if not victims or self._attempt.lacking():
                return None
            return self._rehoused(found, victims) if self._policy.rehouses else PreemptionPlan(found, victims)

    def _rehoused(self, found: Sequence[Assignment], victims: Sequence[Pod]) -> PreemptionPlan | None:
        """For assignments that have been taken back."""
        for each in found:
            self._cluster.assign(each)
        rooms = self._policy.rehouse(victims)
        return None if rooms is None else PreemptionPlan(found, victims, replacements=rooms)

    def _with_surplus(self, plan: PreemptionPlan, domain: Domain) -> PreemptionPlan:
        """The other members would preempt next, and then take room that others had evicted for meanwhile."""
        search, assignments = self._search, list(plan.assignments)
        planned = {each.pod.uid for each in assignments}
        others = [pod for pod in self._attempt.unit.members if pod.uid not in planned]
        if not others:
            return plan
        builder, hopeless = PlanBuilder(search, self._policy), set()
        search.domain, builder.remaining = domain.required_rule, len(others)
        with self._cluster.trial():
            builder.evictions.take(plan.victims)
            for each in assignments:
                self._cluster.assign(each)
            for pod in sorted(others, key=lambda each: each.shape.rank):
                if (
                    pod.shape not in hopeless
                    and self._policy.extends_to(pod)
                    and (found := builder.assign(pod))
                ):
                    assignments.append(found)
                else:
                    hopeless.add(pod.shape)
            if len(assignments) == search.need:
                return plan
            if not self._attempt.min_resources():
                builder.spare(assignments)
            return PreemptionPlan(assignments, builder.evictions.victims)
