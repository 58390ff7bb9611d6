"""Decides whether a rejected unit may evict, and under which policy, and says what came of it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from itertools import islice
from random import Random

import numpy as np

from berth.engine.placement.attempt import Attempt
from berth.engine.placement.diagnosis import Diagnosis
from berth.engine.placement.holds import awaits_victims, uses_claims
from berth.engine.placement.planner import NamedFilters
from berth.engine.placement.rejection import Rejection
from berth.engine.preemption.candidates import (
    NO_VICTIMS,
    NOT_HELPFUL,
    CandidateCache,
    Candidates,
    Query,
    could_help,
)
from berth.engine.preemption.cost import Damage
from berth.engine.preemption.dry_run import Candidate
from berth.engine.preemption.mover import Mover
from berth.engine.preemption.policy import ByQuota, InTime, Overrunning, Soonest, VictimPolicy
from berth.engine.preemption.protection import Protection
from berth.engine.preemption.replacements import Replacements
from berth.engine.preemption.victim_search import PreemptionPlan, Shortlist, VictimSearch
from berth.engine.reasons import CutShort, GangDoesNotFit, Ineligible, NodeCounts, NoNodeFits
from berth.engine.unit import Unit
from berth.framework.policy import Policy
from berth.model.pod import Pod
from berth.quota.admission import Request
from berth.quota.ledger import Ledger
from berth.quota.queued import T
from berth.quota.reclaim import Reclaimer
from berth.quota.reclaim_policy import ReclaimPolicy
from berth.state.cluster import Cluster
from berth.state.columns import Ints, Mask
from berth.state.events import EventType

#: Has the last word on a lone pod's candidates, which it is given with the best first.
Choose = Callable[[Pod, Sequence[Candidate]], Candidate | None]
_NOT_FREEING = nullcontext(False)


class Preemptor:
    def __init__(
        self, cluster: Cluster, reclaimer: Reclaimer, random: Random, policy: Policy, ledger: Ledger
    ) -> None:
        self.replacements = Replacements(cluster, ledger)
        self.protection = Protection(cluster, policy.min_runtime)
        self.mover = Mover(cluster, ledger, self.protection, policy.moves)
        self._cluster = cluster
        self._reclaimer = reclaimer
        self._random = random
        self._policy = policy
        self._cache = CandidateCache(cluster)

    def make_room(
        self,
        attempt: Attempt,
        rejection: Rejection,
        request: Request[T] | None,
        choose: Choose | None,
        now: float,
    ) -> PreemptionPlan | None:
        """By moves if that can be done, since they end nobody's work for good, and otherwise by `preempt`."""
        may_move = self.mover.ready_at < math.inf and rejection.reason and not rejection.remedy
        if may_move and (plan := self.move(attempt)):
            return plan
        if rejection.reason and attempt.moves_gave_up:
            rejection.reason = replace(rejection.reason, cut_short=CutShort.MOVES)
        return self.preempt(attempt, rejection, request, choose, now)

    def move(self, attempt: Attempt) -> PreemptionPlan | None:
        return None if awaits_victims(self._cluster, attempt.unit) else self.mover.plan(attempt)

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
        with self.freeing_devices(unit, to_wait=True) as frees:
            waiting = awaits_victims(cluster, unit, _resolvable(attempt, frees and bool(attempt.rooms)))
            if waiting or rejection.remedy or not attempt.may_preempt:
                rejection.keeps_nomination = waiting or not unit.gang
                shape, profiles = unit.pods[0].shape, attempt.evaluator.planner.profiles
                if profiles[shape.scheduler_name].preemption and not rejection.remedy:
                    _note(rejection, Ineligible.VICTIMS_LEAVING if shape.may_preempt else Ineligible.NEVER)
                return _restored_plan(attempt) if waiting else None
        with self.freeing_devices(unit) as frees:
            if frees and rejection.reason:
                # That is also how it hears of a pod that has become a possible victim.
                rejection.hints.topics.setdefault(EventType.ROOM_FREED, False)
            dry_runs, rows, plan = Diagnosis(rejection.hints), _resolvable(attempt, frees), None
            if request:
                with attempt.trial():
                    plan = self._take_back(attempt, rejection, request, now)
            elif rows is None or (cluster.nodes.lowest_priority[rows] < attempt.priority).any():
                shortlist = None if rows is None else self._shortlist(rows, dry_runs, choose)
                with attempt.trial():
                    plan = VictimSearch(attempt, self._by_priority(unit, attempt.priority), shortlist).run()
        if rows is not None:
            if not dry_runs.counts:
                dry_runs.counts[NO_VICTIMS] = len(rows)
            dry_runs.counts[NOT_HELPFUL] = cluster.nodes.count - len(rows)
            _note(rejection, None if plan else dry_runs.summary(cluster))
        return plan

    def freeing_devices(self, unit: Unit, to_wait: bool = False) -> AbstractContextManager[bool]:
        """Meanwhile victims give up their devices, if they would for this unit. Says whether they do.

        `to_wait` is for asking whether a nomination is still of use, which any kind of plan may have made.
        """
        cluster, policy = self._cluster, self._policy
        queued = cluster.quota is not None and any(map(cluster.quota.leaf_of, unit.pods))
        allowed = policy.device_preemption or queued or (to_wait and (policy.moves or policy.backfill))
        return _freeing(cluster, unit) if allowed else _NOT_FREEING

    def could_help(self, unit: Unit, pod: Pod, filters: NamedFilters, rows: Ints, found: Diagnosis) -> bool:
        """Whether evicting pods of a lower priority would make room for the pod on one of the rows."""
        damage = Damage(self._cluster, self._by_priority(unit, pod.shape.priority))
        return could_help(damage, pod, filters, rows, found)

    def reservation(
        self, attempt: Attempt, time_left: Callable[[Pod], float] | None = None, among: Mask | None = None
    ) -> PreemptionPlan | None:
        """Where the unit would go if the pods in its way left by themselves. With `time_left`, soonest."""
        gang = attempt.unit.gang
        return self._search(attempt, Soonest(gang, time_left, among) if time_left else InTime(gang))

    def evict_overrun(self, attempt: Attempt, uids: Set[str]) -> PreemptionPlan | None:
        """A plan whose victims are all among these pods."""
        # They may have been let in beside an earlier holder, and outrank this one.
        return self._search(attempt, Overrunning(attempt.unit.gang, uids, attempt.priority + 1))

    def _search(self, attempt: Attempt, policy: VictimPolicy) -> PreemptionPlan | None:
        with _freeing(self._cluster, attempt.unit), attempt.trial():
            return VictimSearch(attempt, policy).run()

    def _by_priority(self, unit: Unit, priority: int) -> VictimPolicy:
        return VictimPolicy(priority, unit.gang, self.protection.shield_against(unit))

    def _take_back(
        self, attempt: Attempt, rejection: Rejection, request: Request[T], now: float
    ) -> PreemptionPlan | None:
        def search(rules: ReclaimPolicy) -> PreemptionPlan | None:
            policy = ByQuota(rules, attempt.unit.gang, self.protection.shield_against(attempt.unit))
            plan = VictimSearch(attempt, policy).run()
            # The search kept to the policy step by step. Nobody is evicted on its word alone.
            return plan if plan and policy.permits(plan.victims) else None

        plan, rejection.reclaim = self._reclaimer.take_back(request, attempt.priority, now, search)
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


@contextmanager
def _freeing(cluster: Cluster, unit: Unit) -> Iterator[bool]:
    wants_devices = any(uses_claims(cluster, pod) for pod in unit.pods)
    with cluster.freeing_devices(unit.pods) if wants_devices else _NOT_FREEING:
        yield wants_devices


def _resolvable(attempt: Attempt, frees_devices: bool) -> Ints | None:
    """The rows where evictions might help a lone pod. Its rejection has found them with no devices freed."""
    if attempt.resolvable is None or not frees_devices:
        return attempt.resolvable
    return Diagnosis().examine(attempt.lone_plan().named_filters, attempt.cluster, attempt.unit.pods[0])


def _note(rejection: Rejection, preemption: NodeCounts | Ineligible | None) -> None:
    """A pod that has found victims is told no more than why it fits nowhere."""
    reason = rejection.reason
    if isinstance(reason, GangDoesNotFit) and preemption is Ineligible.VICTIMS_LEAVING and not reason.nodes:
        rejection.reason = replace(
            reason, lacking=reason.lacking or "it waits for the room that it evicted for"
        )
    elif isinstance(reason, NoNodeFits):
        rejection.reason = replace(reason, preemption=preemption, claims=reason.claims if preemption else "")


def _restored_plan(attempt: Attempt) -> PreemptionPlan | None:
    """Finds again the volumes and devices that go with nominations that were read from pods."""
    cluster, rooms = attempt.cluster, attempt.rooms
    if not any(room.hold.restored and uses_claims(cluster, room.pod) for room in rooms):
        return None
    leaving = [pod for room in rooms for uid, pod in room.host.pods.items() if cluster.any_leaving([uid])]
    with attempt.trial():
        for pod in leaving:
            cluster.remove(pod.uid)
        search = attempt.search
        search.domain = None
        found = search.in_turn(lambda pod: search.assign_at(pod, attempt.wishes.get(pod.uid)))
    return PreemptionPlan(found, (), leaving=leaving) if len(found) == search.need else None
