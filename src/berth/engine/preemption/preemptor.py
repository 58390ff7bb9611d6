"""Decides whether a rejected unit may evict, and under which policy, and says what came of it."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import replace
from itertools import islice
from random import Random

import numpy as np

from berth.engine.placement.attempt import Attempt
from berth.engine.placement.diagnosis import Diagnosis
from berth.engine.placement.holds import awaits_victims, uses_claims
from berth.engine.placement.rejection import Rejection
from berth.engine.preemption.candidates import NO_VICTIMS, NOT_HELPFUL, CandidateCache, Candidates, Query
from berth.engine.preemption.dry_run import Candidate
from berth.engine.preemption.policy import ByQuota, InTime, Overrunning, Soonest, VictimPolicy
from berth.engine.preemption.victim_search import PreemptionPlan, Shortlist, VictimSearch
from berth.engine.reasons import Ineligible, NodeCounts, NoNodeFits
from berth.model.pod import Pod
from berth.quota.admission import Request
from berth.quota.queued import T
from berth.quota.reclaim import Reclaimer, outlook, ripe_at
from berth.quota.reclaim_policy import ReclaimPolicy
from berth.state.cluster import Cluster
from berth.state.columns import Ints, Mask

#: Has the last word on a lone pod's candidates, which it is given with the best first.
Choose = Callable[[Pod, Sequence[Candidate]], Candidate | None]


class Preemptor:
    def __init__(self, cluster: Cluster, reclaimer: Reclaimer, random: Random) -> None:
        self._cluster = cluster
        self._reclaimer = reclaimer
        self._random = random
        self._cache = CandidateCache(cluster)

    def preempt(
        self,
        attempt: Attempt,
        rejection: Rejection,
        request: Request[T] | None = None,
        choose: Choose | None = None,
        now: float = 0,
    ) -> PreemptionPlan | None:
        """Changes nothing but the rejection."""
        unit, cluster = attempt.unit, self._cluster
        if not cluster.nodes.count:
            return None
        waiting = awaits_victims(cluster, unit, attempt.resolvable)
        if waiting or rejection.remedy or not attempt.may_preempt:
            rejection.keeps_nomination = waiting or not unit.gang
            shape = unit.pods[0].shape
            if attempt.evaluator.planner.profiles[shape.scheduler_name].preemption and not rejection.remedy:
                _note(rejection, Ineligible.VICTIMS_LEAVING if shape.may_preempt else Ineligible.NEVER)
            return _restored_plan(attempt) if waiting else None
        dry_runs, rows, plan = Diagnosis(rejection.hints), attempt.resolvable, None
        if request:
            with attempt.trial():
                plan = self._take_back(attempt, rejection, request, now)
        elif rows is None or (cluster.nodes.lowest_priority[rows] < attempt.priority).any():
            shortlist = None if rows is None else self._shortlist(rows, dry_runs, choose)
            with attempt.trial():
                plan = VictimSearch(attempt, VictimPolicy(attempt.priority, unit.gang), shortlist).run()
        if rows is not None:
            if not dry_runs.counts:
                dry_runs.counts[NO_VICTIMS] = len(rows)
            dry_runs.counts[NOT_HELPFUL] = cluster.nodes.count - len(rows)
            _note(rejection, None if plan else dry_runs.summary(cluster))
        return plan

    def reservation(
        self, attempt: Attempt, time_left: Callable[[Pod], float] | None = None, among: Mask | None = None
    ) -> PreemptionPlan | None:
        """Where the unit would go if the pods in its way left by themselves. With `time_left`, soonest."""
        gang = attempt.unit.gang
        return self._search(attempt, Soonest(gang, time_left, among) if time_left else InTime(gang))

    def evict_overrun(self, attempt: Attempt, uids: Set[str]) -> PreemptionPlan | None:
        """A plan whose victims are all among these pods."""
        return self._search(attempt, Overrunning(attempt.unit.gang, uids))

    def _search(self, attempt: Attempt, policy: VictimPolicy) -> PreemptionPlan | None:
        with attempt.trial():
            return VictimSearch(attempt, policy).run()

    def _take_back(
        self, attempt: Attempt, rejection: Rejection, request: Request[T], now: float
    ) -> PreemptionPlan | None:
        if not self._reclaimer.may_evict(request):
            return None

        def search(rules: ReclaimPolicy) -> PreemptionPlan | None:
            policy = ByQuota(rules, attempt.unit.gang, request.ask)
            plan = VictimSearch(attempt, policy).run() if self._reclaimer.has_victims(rules) else None
            # The search kept to the policy step by step. Nobody is evicted on its word alone.
            return plan if plan and policy.permits(plan.victims) else None

        rules = self._reclaimer.policy(request, attempt.priority, reclaims=True)
        plan = search(rules)
        rejection.reclaim = outlook(request, rules, plan is not None)
        if plan and rules.entitled and now < ripe_at(request):
            plan = search(self._reclaimer.policy(request, attempt.priority, reclaims=False))
        if rejection.reason:
            rejection.reason = replace(rejection.reason, reclaim=rejection.reclaim)
        return plan

    def _shortlist(self, rows: Ints, dry_runs: Diagnosis, choose: Choose | None) -> Shortlist:
        """A lone pod looks as kube-scheduler does, and its message counts what the dry runs found."""

        def ranked(query: Query) -> Iterator[Candidate]:
            if not choose and (shared := self._cache.shared(query.pod, query.plan)):
                yield from shared.ranked(query)
            own: Iterable[Candidate] = Candidates(self._cluster).ranked(replace(query, diagnosis=dry_runs))
            yield from filter(None, [choose(query.pod, list(islice(own, query.wanted)))]) if choose else own

        # A random start, so that preemption does not wear on the first nodes alone.
        return np.roll(rows, int(self._random.random() * len(rows))), ranked


def _note(rejection: Rejection, preemption: NodeCounts | Ineligible | None) -> None:
    """A pod that has found victims is told no more than why it fits nowhere."""
    if isinstance(reason := rejection.reason, NoNodeFits):
        rejection.reason = replace(reason, preemption=preemption, claims=reason.claims if preemption else "")


def _restored_plan(attempt: Attempt) -> PreemptionPlan | None:
    """Finds again the volumes and devices that go with nominations that were read from pods."""
    cluster, rooms = attempt.cluster, attempt.rooms
    if not any(room.hold.restored and uses_claims(cluster, room.pod) for room in rooms):
        return None
    with attempt.trial():
        for uid in [uid for room in rooms for uid in room.host.pods if cluster.any_leaving([uid])]:
            cluster.remove(uid)
        search = attempt.search
        search.domain = None
        found = search.in_turn(lambda pod: search.assign_at(pod, attempt.wishes.get(pod.uid)))
    return PreemptionPlan(found, ()) if len(found) == search.need else None
