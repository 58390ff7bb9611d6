"""The least that a plan within one domain could cost, so that dear domains need no search."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from operator import itemgetter

from berth.engine.placement.search import Search, slots
from berth.engine.preemption.cost import PRIORITY_OFFSET, Cost, Damage
from berth.model.pod import Pod
from berth.model.resources import Amounts
from berth.state.columns import Ints
from berth.state.nodes import NodeInfo

FREE = Cost(0, 0, -math.inf, 0, 0, -math.inf)
#: The first three parts of a cost, for one victim.
_Harm = tuple[int, int, float]
_HARMLESS: _Harm = 0, 0, -math.inf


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
        pools = {host: self._pool(host) for host in hosts}
        pods = [pod for pool in pools.values() for _, pod in pool]
        harm, count = _HARMLESS, 0
        for amounts, needed in self._asks.items():
            for name, amount in amounts:
                if slots(cluster, ((name, amount),), rows).sum() < needed:
                    places = [
                        each for host in hosts for each in _places(host, pools[host], name, amount, needed)
                    ]
                    if len(places) < needed:
                        return None
                    harm = max(harm, sorted(each for each, _ in places)[needed - 1])
                    count = max(count, math.ceil(sum(sorted(each for _, each in places)[:needed]) - 1e-9))
        if harm == _HARMLESS:
            # To pay an overdraft, the victims need not be in the domain.
            if policy.is_selective or not pods:
                return FREE if policy.is_selective else None
            harm = min(pool[0][0] for pool in pools.values() if pool)
        violations, collateral, top = harm
        # A gang's other members may be elsewhere.
        gangs = set(filter(None, map(self._damage.gang_of, pods))) if collateral else ()
        lowest = min([*map(policy.severity, pods), *[gang.least_severity for gang in gangs]])
        count, youth = max(count, collateral, 1), -max(pod.started for pod in pods)
        return Cost(violations, collateral, top, count * (lowest + PRIORITY_OFFSET), count, youth)

    def _pool(self, host: NodeInfo) -> list[tuple[_Harm, Pod]]:
        """The possible victims, the least harmful first."""
        pods = filter(self._damage.policy.may_evict, host.pods.values())
        return sorted([(self._harm(pod), pod) for pod in pods], key=itemgetter(0))

    def _harm(self, pod: Pod) -> _Harm:
        gang = self._damage.gang_of(pod)
        collateral = len(gang.standing) if gang and gang.surplus[pod.shape.role] < 1 else 0
        return self._damage.is_protected(pod), collateral, self._damage.policy.severity(pod)


def _places(
    host: NodeInfo, pool: list[tuple[_Harm, Pod]], name: str, amount: int, most: int
) -> Iterator[tuple[_Harm, float]]:
    """For each place of this size that a node could make: the least harm, and how many victims at least."""
    sizes, free = [pod.shape.requests.amount(name) for _, pod in pool], host.free(name)
    freed = list(accumulate(sizes))
    for place in range(1, min((free + sum(sizes)) // amount, most) + 1):
        gap = place * amount - free
        yield (pool[bisect_left(freed, gap)][0], min(gap, amount) / max(sizes)) if gap > 0 else (_HARMLESS, 0)
