"""Whether a pod's requests fit a node, and how full it would leave the node."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from berth.framework.plugin import MAX_SCORE, Filter, Lack, Plugin, Reads, Reason, Scorer
from berth.model.base import InputError, Setting
from berth.model.resources import CPU, MEMORY, PODS, Amounts, is_extended
from berth.model.shape import Shape
from berth.plugins.scored_resources import ColumnsOf, ResourceScorer, is_scored
from berth.state.cluster import Cluster
from berth.state.columns import Floats, Ints, Mask, Rows
from berth.state.events import EventType
from berth.state.nodes import TOO_MUCH
from berth.state.selection import Selection

_FULL = float(MAX_SCORE)
_GROWN = (EventType.NODE_ALLOCATABLE, EventType.DEVICE_CLASSES)
_GROWN_OR_FREED = (*_GROWN, EventType.ROOM_FREED)
_TOO_MANY_PODS = Reason("Too many pods", _GROWN_OR_FREED)


@lru_cache(maxsize=256)
def _insufficient(name: str, too_small: bool) -> Reason:
    helped_by = _GROWN if too_small else _GROWN_OR_FREED
    return Reason(f"Insufficient {name}", helped_by, too_small, lack=Lack.RESOURCE, resource=name)


class ResourceWeight(Setting):
    name: str
    #: 0 means 1.
    weight: Annotated[int, Meta(ge=0, le=100)] = 1


DEFAULT_RESOURCES = (ResourceWeight(CPU), ResourceWeight(MEMORY))


class ShapePoint(Setting):
    utilization: Annotated[int, Meta(ge=0, le=100)] = 0
    score: Annotated[int, Meta(ge=0, le=10)] = 0


class RatioArgs(Setting):
    shape: tuple[ShapePoint, ...] = ()


class ScoringStrategy(Setting):
    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"] = "LeastAllocated"
    resources: tuple[ResourceWeight, ...] = ()
    requested_to_capacity_ratio: RatioArgs = RatioArgs()


class NodeResourcesFitArgs(Setting):
    ignored_resources: frozenset[str] = frozenset()
    ignored_resource_groups: frozenset[str] = frozenset()
    scoring_strategy: ScoringStrategy = ScoringStrategy()


def scores_by_utilization(points: Sequence[ShapePoint]) -> tuple[int, ...]:
    """The score at each whole percentage, along straight lines between the points."""
    if not points:
        raise InputError("shape: at least one point is needed")
    if any(a.utilization >= b.utilization for a, b in pairwise(points)):
        raise InputError("shape: utilization must rise from each point to the next")
    scores = [10 * points[0].score] * (points[0].utilization + 1)
    for a, b in pairwise(points):
        rise, run = 10 * (b.score - a.score), b.utilization - a.utilization
        scores += [10 * a.score + int(rise * step / run) for step in range(1, run + 1)]
    return (*scores, *[scores[-1]] * (101 - len(scores)))


class NodeResourcesFit(Plugin):
    def __init__(self, args: NodeResourcesFitArgs, with_devices: bool) -> None:
        """`with_devices` says that DynamicResources will see to the resources that a DeviceClass serves."""
        self._with_devices = with_devices
        for group in args.ignored_resource_groups:
            if "/" in group:
                raise InputError(f"ignoredResourceGroups: {group!r} must not contain '/'")
        self._args = args
        self._strategy = args.scoring_strategy
        self._curve: tuple[int, ...] = ()
        if self._strategy.type == "RequestedToCapacityRatio":
            self._curve = scores_by_utilization(self._strategy.requested_to_capacity_ratio.shape)

    def filters(self, pod: Shape, cluster: Cluster) -> Sequence[Filter]:
        amounts = tuple(
            [(name, min(n, TOO_MUCH)) for name, n in pod.requests.amounts if not self._ignores(name)]
        )
        served = cluster.devices.class_for if self._with_devices else {}
        return (
            _Fits(amounts, frozenset([ask.resource for ask in pod.container_asks if ask.resource in served])),
        )

    def scorer(self, pod: Shape, cluster: Cluster) -> Scorer | None:
        requests = dict(pod.requests.scored)
        resources = tuple(
            [
                (each.name, float(requests.get(each.name, 0)), each.weight or 1)
                for each in self._strategy.resources or DEFAULT_RESOURCES
                if is_scored(each.name, requests.get(each.name, 0))
            ]
        )
        names = [name for name, _, _ in resources]
        uniform = not self._curve and cluster.nodes.all_offer(names)
        prefers_empty = self._strategy.type == "LeastAllocated"
        scorer = _Allocation(resources, prefers_empty, self._curve, uniform)
        return scorer.counting_devices(names, cluster) if resources else None

    def _ignores(self, resource: str) -> bool:
        group = resource.partition("/")[0]
        listed = resource in self._args.ignored_resources or group in self._args.ignored_resource_groups
        return listed and is_extended(resource)


@dataclass(frozen=True)
class _Fits(Filter):
    reads = Reads.USAGE
    amounts: Amounts
    #: Resources that are left to DynamicResources on the nodes that have none of their own.
    delegated: frozenset[str]

    def takes(self) -> Amounts:
        return tuple([each for each in self.amounts if each[0] not in self.delegated])

    def _shortages(self, nodes: Selection) -> list[Mask]:
        shortages = [nodes.free(name) < amount for name, amount in self.amounts]
        for (name, _), short in zip(self.amounts, shortages, strict=True) if self.delegated else ():
            if name in self.delegated:
                short &= nodes.table.resource(name).allocatable[nodes.rows] > 0
        return shortages

    def refused(self, nodes: Selection) -> Mask:
        refused, *others = self._shortages(nodes)
        for short in others:
            refused |= short
        return refused

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        for (name, amount), short in zip(self.amounts, self._shortages(nodes), strict=True):
            if name == PODS:
                yield _TOO_MANY_PODS, short
            elif short.any():
                too_small = nodes.table.resource(name).allocatable[nodes.rows] < amount
                yield _insufficient(name, True), short & too_small
                yield _insufficient(name, False), short & ~too_small


@dataclass(frozen=True)
class _Allocation(ResourceScorer):
    #: Name, the pod's request, and weight.
    resources: tuple[tuple[str, float, int], ...]
    prefers_empty: bool
    #: RequestedToCapacityRatio's score for each percentage of use.
    curve: tuple[int, ...]
    #: Every resource counts on every node.
    uniform: bool

    def rate(self, rows: Rows, columns_of: ColumnsOf) -> Floats:
        terms, weights = list[Floats](), list[Ints | int]()
        for name, request, weight in self.resources:
            columns = columns_of(name)
            capacity = columns.capacity[rows]
            used = np.minimum(columns.non_zero[rows] + request, capacity)
            score = np.floor(
                (capacity - used if self.prefers_empty else used) * _FULL / columns.divisor[rows]
            )
            if self.curve:
                score = np.array(self.curve, np.float64)[score.astype(np.int64)] * (capacity > 0)
            terms.append(score if weight == 1 else score * weight)
            weights.append(weight if self.uniform else ((score if self.curve else capacity) > 0) * weight)
        total_weight = sum(weights) if self.uniform else np.maximum(sum(weights), 1)
        mean = reduce(np.add, terms) / total_weight
        rounded: Floats = np.floor(mean + 0.5 if self.curve else mean)
        return rounded
