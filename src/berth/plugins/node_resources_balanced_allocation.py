"""Prefers nodes whose resources would be used in equal shares."""

from dataclasses import dataclass

import numpy as np

from berth.framework.plugin import MAX_SCORE, Plugin, Scorer
from berth.model.base import InputError, Setting
from berth.model.shape import Shape
from berth.plugins.node_resources_fit import DEFAULT_RESOURCES, ResourceWeight
from berth.plugins.scored_resources import ColumnsOf, ResourceScorer, is_scored
from berth.state.cluster import Cluster
from berth.state.columns import Floats, Mask, Rows

_UNCHANGED = 75.0


class NodeResourcesBalancedAllocationArgs(Setting):
    resources: tuple[ResourceWeight, ...] = ()


class NodeResourcesBalancedAllocation(Plugin):
    def __init__(self, args: NodeResourcesBalancedAllocationArgs) -> None:
        self._resources = [each.name for each in args.resources or DEFAULT_RESOURCES]
        if len(set(self._resources)) < len(self._resources):
            raise InputError("resources: a name is repeated")
        if any(each.weight > 1 for each in args.resources):
            raise InputError("resources: every weight must be 1")

    def scorer(self, pod: Shape, cluster: Cluster) -> Scorer | None:
        requests = [(name, pod.requests.amount(name)) for name in self._resources]
        scored = tuple([(name, float(amount)) for name, amount in requests if is_scored(name, amount)])
        if not any(amount for _, amount in scored):
            return None
        names = [name for name, _ in scored]
        scorer = _Balance(scored, cluster.nodes.all_offer(names), cluster.features.balance_change_score)
        return scorer.counting_devices(names, cluster)


@dataclass(frozen=True)
class _Balance(ResourceScorer):
    requests: tuple[tuple[str, float], ...]
    #: Every node offers every one of them.
    uniform: bool
    #: Scores how much the pod would improve the balance: 75 for not at all.
    by_change: bool

    def rate(self, rows: Rows, columns_of: ColumnsOf) -> Floats:
        before, after, capacities = [], [], []
        for name, request in self.requests:
            columns = columns_of(name)
            capacities.append(capacity := columns.capacity[rows])
            requested, divisor = columns.requested[rows], columns.divisor[rows]
            after.append(np.minimum(requested + request, capacity) / divisor)
            if self.by_change:
                before.append(np.minimum(requested, capacity) / divisor)
        balance = self._balance(after, capacities)
        if not self.by_change:
            return balance
        return np.floor((balance - self._balance(before, capacities)) * 0.5) + _UNCHANGED

    def _balance(self, shares: list[Floats], capacities: list[Floats]) -> Floats:
        if self.uniform and len(shares) == 2:
            deviation = np.abs(shares[0] - shares[1]) * 0.5
        else:
            deviation = _deviation(shares, [each > 0 for each in capacities])
        scores: Floats = np.floor((1.0 - deviation) * float(MAX_SCORE))
        return scores


def _deviation(shares: list[Floats], offered: list[Mask]) -> Floats:
    """The standard deviation of each node's shares, among the resources that it offers.

    The order of operations is kube-scheduler's, since the last bit can change the whole score.
    """
    table, counted = np.array(shares), np.array(offered)
    count = np.maximum(counted.sum(axis=0), 1)
    mean = sum(shares) / count
    variance = sum(np.square(table - mean) * counted) / count
    gap = table.max(axis=0) - np.where(counted, table, 1).min(axis=0)
    deviation: Floats = np.where(count == 2, gap / 2, np.sqrt(variance))
    return deviation
