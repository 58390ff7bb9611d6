"""The least that a plan within one domain could cost, so that dear domains need no search."""

import math
from bisect import bisect_left
from collections import Counter
from itertools import accumulate

from berth.engine.placement.search import Search, slots
from berth.engine.preemption.cost import PRIORITY_OFFSET, Cost, Damage
from berth.model.pod import Pod
from berth.model.resources import Amounts
from berth.state.columns import Ints
from berth.state.nodes import NodeInfo

FREE = Cost(0, 0, -math.inf, 0, 0, -math.inf)


class Bounds:
    def __init__(self, search: Search, damage: Damage) -> None:
        self._damage = damage
        asks: Counter[Amounts] = Counter()
        for kind in search.kinds:
            asks[search.takes(kind[0])] += len(kind)
        left_out = asks.total() - search.need
        #: How many pods of each size are needed, whichever are left out.
        self._asks = {amounts: count - left_out for amounts, count in asks.items() if count > left_out}

    def least_cost(self, rows: Ints) -> Cost | None:
        """None if no victims there could make room."""
        cluster, policy = self._damage.cluster, self._damage.policy
        hosts = [cluster.nodes.hosts[row] for row in rows.tolist()]
        pools = {host: list(filter(policy.may_evict, host.pods.values())) for host in hosts}
        pool = sorted((pod for pods in pools.values() for pod in pods), key=self._harm)
        # To pay an overdraft, the victims need not be in the domain.
        worst, count = (0, 0) if policy.is_selective else (1, 1)
        for amounts, needed in self._asks.items():
            for name, amount in amounts:
                if slots(cluster, ((name, amount),), rows).sum() < needed:
                    if (least := _least_taken(pools, name, amount, needed)) is None:
                        return None
                    freed = list(accumulate(pod.shape.requests.amount(name) for pod in pool))
                    worst, count = max(worst, bisect_left(freed, least[0]) + 1), max(count, least[1])
        if not (worst and pool):
            return None if worst else FREE
        # Whatever frees enough has a victim that does at least this harm.
        violations, collateral, top = self._harm(pool[worst - 1])
        # A gang's other members may be elsewhere.
        gangs = set(filter(None, map(self._damage.gang_of, pool))) if collateral else ()
        lowest = min([*[pod.shape.priority for pod in pool], *[gang.lowest_priority for gang in gangs]])
        count, youth = max(count, collateral), -max(pod.started for pod in pool)
        return Cost(violations, collateral, top, count * (lowest + PRIORITY_OFFSET), count, youth)

    def _harm(self, pod: Pod) -> tuple[bool, int, int]:
        gang = self._damage.gang_of(pod)
        breaks = gang and gang.surplus[pod.shape.role] < 1
        return (
            self._damage.is_protected(pod),
            len(gang.standing) if gang and breaks else 0,
            pod.shape.priority,
        )


def _least_taken(
    pools: dict[NodeInfo, list[Pod]], name: str, amount: int, needed: int
) -> tuple[int, int] | None:
    """The least of a resource, and the fewest victims, that make so many places of this size."""
    gaps, shares = [], []
    for host, pods in pools.items():
        sizes, free = [pod.shape.requests.amount(name) for pod in pods], host.free(name)
        for place in range(1, min((free + sum(sizes)) // amount, needed) + 1):
            gaps.append(gap := min(max(place * amount - free, 0), amount))
            shares.append(gap and gap / max(sizes))
    if len(gaps) < needed:
        return None
    return sum(sorted(gaps)[:needed]), math.ceil(sum(sorted(shares)[:needed]) - 1e-9)
