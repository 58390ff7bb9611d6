"""Plans moves, and limits their rate and the time that goes into looking for them."""

import math

from berth.engine.placement.attempt import Attempt
from berth.engine.preemption.movable import Movable, is_ours_alone
from berth.engine.preemption.protection import Protection
from berth.engine.preemption.victim_search import PreemptionPlan, VictimSearch
from berth.model.pod import Pod
from berth.quota.ledger import Ledger
from berth.state.cluster import Cluster

#: After a move, the next waits this many seconds for each pod that was moved.
SECONDS_A_POD = 6
#: Seconds for which a pod is left alone once its eviction has been refused.
AFTER_REFUSAL = 600
# Searches that find nothing may look at so many nodes a second, after a burst of so many seconds' worth.
NODES_A_SECOND, BURST_SECONDS = 1000, 20
# What a search, and each set of victims that it tries in vain, counts as in nodes.
_TRIAL_WORK = 32


class Mover:
    def __init__(self, cluster: Cluster, ledger: Ledger, protection: Protection, is_on: bool) -> None:
        self.is_on = is_on
        #: How often a unit has had to go without a search, as it was too soon.
        self.put_off = 0
        self._cluster = cluster
        self._ledger = ledger
        self._protection = protection
        self._next_move = self._work_paid_at = -math.inf
        self._refused: dict[str, float] = {}

    @property
    def ready_at(self) -> float:
        """Infinite while there is nothing to move."""
        if not (self.is_on and self._cluster.movable_rows):
            return math.inf
        return max(self._next_move, self._work_paid_at - BURST_SECONDS)

    def plan(self, attempt: Attempt) -> PreemptionPlan | None:
        cluster, now = self._cluster, self._cluster.timeline.now
        if now < self.ready_at:
            self.put_off += 1
            return None
        work = 1
        if _could_help(attempt):
            policy = self._policy(attempt, annotated_only=True)
            if plan := _search(attempt, policy):
                return plan
            attempt.moves_gave_up = policy.gave_up
            work = len(cluster.movable_rows.rows) + _TRIAL_WORK * (1 + policy.vain_sets)
        self._work_paid_at = max(self._work_paid_at, now) + work / NODES_A_SECOND
        return None

    def suppose(self, attempt: Attempt) -> PreemptionPlan | None:
        """The plan that there would be if every pod with a controller were annotated."""
        return _search(attempt, self._policy(attempt, annotated_only=False)) if _could_help(attempt) else None

    def moved(self, pods: int, now: float) -> None:
        self._next_move = now + pods * SECONDS_A_POD

    def refused(self, uid: str, now: float) -> None:
        self._refused = {each: until for each, until in self._refused.items() if until > now}
        self._refused[uid] = now + AFTER_REFUSAL

    def _policy(self, attempt: Attempt, annotated_only: bool) -> Movable:
        young, protection = self._protection.shield_against(attempt.unit), self._protection

        def shield(pod: Pod) -> bool:
            return protection.lasts(pod, self._refused.get(pod.uid, -math.inf)) or bool(young and young(pod))

        return Movable(attempt, self._ledger, shield, annotated_only)


def _search(attempt: Attempt, policy: Movable) -> PreemptionPlan | None:
    with attempt.cluster.freeing_devices(attempt.unit.pods), attempt.trial():
        return VictimSearch(attempt, policy).run()


def _could_help(attempt: Attempt) -> bool:
    """Moves free nothing, so the cluster as a whole must have room enough already."""
    table, unit, planner = attempt.cluster.nodes, attempt.unit, attempt.evaluator.planner
    if not all(pod.shape.may_preempt and is_ours_alone(attempt, pod) for pod in unit.pods):
        return False
    asks = [dict(planner.plan(pod.shape).takes) for pod in unit.pods if pod.uid not in unit.replaced]
    for name in set().union(*asks):
        least = sum(sorted(each.get(name, 0) for each in asks)[: max(unit.need - len(unit.replaced), 0)])
        if table.resource(name).free[table.present].clip(0).sum(dtype=float) < least:
            return False
    return True
