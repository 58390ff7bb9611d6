"""What evictions cost, in the order in which kube-scheduler compares nodes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from berth.engine.preemption.policy import VictimPolicy
from berth.model.pod import Pod
from berth.state.cluster import Cluster

#: Makes every victim add to the sum of priorities, whatever the sign of its own.
PRIORITY_OFFSET = 2**31


class Cost(NamedTuple):
    """Lower is better. A policy may put another `severity` in the place of priority."""

    #: Victims beyond a disruption budget, or that ask to be spared.
    violations: float
    #: The members of gangs that are lost whole, or lose their leader.
    collateral: float
    top_priority: float
    priorities: float
    victims: float
    #: Minus the time at which the oldest victim of the top priority started.
    youth: float


class _Toll(NamedTuple):
    """What a cost needs to know of some pods."""

    #: A budget's key for each pod that draws on it.
    budgets: list[str]
    last_choices: int
    #: The top priority, and the youth of the oldest pod that has it.
    top: tuple[float, float]
    priorities: float
    pods: int


class _Gang:
    """A gang as a victim."""

    def __init__(self, cluster: Cluster, policy: VictimPolicy, key: str) -> None:
        self.standing = cluster.gangs.standing(key, cluster.evicting)
        #: How many members of each role it could lose.
        self.surplus = cluster.gangs.surplus(key, cluster.evicting)
        self.has_workers = not all(pod.shape.leads for pod in self.standing)
        self._cluster = cluster
        self._policy = policy

    @cached_property
    def may_go_whole(self) -> bool:
        return all(map(self._policy.may_evict, self.standing))

    @cached_property
    def least_severity(self) -> float:
        return min(map(self._policy.severity, self.standing))

    @cached_property
    def toll(self) -> _Toll:
        return _toll(self._cluster, self._policy, self.standing)


class Damage:
    """Weighs victims. It holds until a pod is placed or removed."""

    def __init__(self, cluster: Cluster, policy: VictimPolicy, spent: Counter[str] | None = None) -> None:
        #: What a plan's earlier victims have drawn on each disruption budget.
        self.spent = spent or Counter()
        self.cluster = cluster
        self.policy = policy
        self._gangs: dict[str, _Gang] = {}

    def gang_of(self, pod: Pod) -> _Gang | None:
        """None if the pod's eviction is nothing to any gang."""
        key, cluster = pod.shape.gang, self.cluster
        if not key or not self.policy.takes_gangs_whole or pod.terminating or pod.uid in cluster.evicting:
            return None
        if key not in self._gangs:
            self._gangs[key] = _Gang(cluster, self.policy, key)
        return self._gangs[key]

    def beyond_surplus(self, pods: Iterable[Pod]) -> dict[Pod, _Gang]:
        """Those that would break their gang, if the pods were taken in this order."""
        lost: dict[tuple[str, str], int] = {}
        vital = {}
        for pod in pods:
            if gang := self.gang_of(pod):
                role = pod.shape.gang, pod.shape.role
                lost[role] = lost.get(role, 0) + 1
                if lost[role] > gang.surplus[pod.shape.role]:
                    vital[pod] = gang
        return vital

    def leads(self, pod: Pod) -> bool:
        return pod.shape.leads and (gang := self.gang_of(pod)) is not None and gang.has_workers

    def is_protected(self, pod: Pod) -> bool:
        """Whether it alone would be a violation."""
        budgets = self.cluster.budgets.spent_by(pod) if self.cluster.budgets.by_key else ()
        return self.policy.is_last_choice(pod) or any(self.spent[e.key] >= e.allowed for e in budgets)

    def broken_by(self, victims: Iterable[Pod]) -> list[_Gang]:
        return list(dict.fromkeys(self.beyond_surplus(victims).values()))

    def completed(self, victims: Sequence[Pod]) -> list[Pod]:
        """With the other members of the gangs that they would break."""
        others = [pod for gang in self.broken_by(victims) for pod in gang.standing]
        return list({pod.uid: pod for pod in (*victims, *others)}.values())

    def cost(self, victims: Sequence[Pod]) -> Cost:
        """With those other members."""
        broken = self.broken_by(victims)
        singles = [pod for pod in victims if self.gang_of(pod) not in broken]
        leaderless = {gang for pod in singles if self.leads(pod) and (gang := self.gang_of(pod))}
        tolls = [gang.toll for gang in broken] + (
            [_toll(self.cluster, self.policy, singles)] if singles else []
        )
        budgets, last_choices, tops, priorities, counts = zip(*tolls, strict=True)
        violations = sum(last_choices)
        for key, drawn in Counter(chain(*budgets)).items() if any(budgets) else ():
            violations += max(drawn - max(self.cluster.budgets.by_key[key].allowed - self.spent[key], 0), 0)
        collateral, (top, youth) = sum([len(gang.standing) for gang in (*broken, *leaderless)]), max(tops)
        return Cost(violations, collateral, top, sum(priorities), sum(counts), youth)


def _toll(cluster: Cluster, policy: VictimPolicy, pods: Sequence[Pod]) -> _Toll:
    guarded = pods if cluster.budgets.by_key else ()
    return _Toll(
        [budget.key for pod in guarded for budget in cluster.budgets.spent_by(pod)],
        sum(map(policy.is_last_choice, pods)),
        max([(policy.severity(pod), -pod.started) for pod in pods]),
        sum([policy.severity(pod) + PRIORITY_OFFSET for pod in pods]),
        len(pods),
    )
