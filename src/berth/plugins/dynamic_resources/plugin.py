"""The DynamicResources plugin."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from berth.framework.plugin import Filter, Lack, Plugin, PluginError, Reads, Reason, Remedy, Scorer, Veto
from berth.framework.scaling import share_of_highest
from berth.model.base import InputError, Setting, at
from berth.model.devices import MAX_ALTERNATIVES, Allocation, DeviceClaim, DeviceId, ResourceClaim
from berth.model.pod import Pod
from berth.model.quantity import parse_duration
from berth.model.selectors import NodeChoice
from berth.model.shape import Shape
from berth.plugins.dynamic_resources.allocation import allocation_of
from berth.plugins.dynamic_resources.availability import Availability, Verdict, Wish
from berth.plugins.dynamic_resources.demands import Demand, demand_of
from berth.plugins.dynamic_resources.extended import extended_requests
from berth.plugins.dynamic_resources.obstacles import obstacle_of
from berth.plugins.dynamic_resources.reallocation import ways_for
from berth.state.assignments import Assignment
from berth.state.cluster import Cluster
from berth.state.columns import Floats, Mask
from berth.state.events import SHARE_GIVEN, EventType, ObjectChanged, Topic
from berth.state.nodes import NodeInfo
from berth.state.selection import Selection, Supposition
from berth.state.steps import ClearClaimStatus, CreateClaim, ReleaseClaim, ReserveClaim, Step

_STOCK_CHANGED = (
    EventType.DEVICES,
    EventType.DEVICE_CLASSES,
    EventType.NODE_LABELS,
    EventType.NODE_ALLOCATABLE,
)
_SHORTAGE, _INVALID_POOLS = "cannot allocate all claims", "invalid resource pools were encountered"


class DynamicResourcesArgs(Setting):
    filter_timeout: str = "10s"
    binding_timeout: str = "10m"


class DynamicResources(Plugin):
    def __init__(self, args: DynamicResourcesArgs) -> None:
        with at("filterTimeout"):
            parse_duration(args.filter_timeout)
        with at("bindingTimeout"):
            self._binding_timeout = parse_duration(args.binding_timeout)
            if self._binding_timeout < 1:
                raise InputError("must be at least 1s")

    def filters(self, pod: Shape, cluster: Cluster) -> Sequence[Filter]:
        ledger, names = cluster.devices, pod.claims.devices
        asks = any(ask.resource in ledger.class_for for ask in pod.container_asks)
        if not (names or asks or pod.claims.has_extended_status):
            return ()
        changes: tuple[Topic, ...] = (*[ObjectChanged(ResourceClaim, e.key) for e in names], *_STOCK_CHANGED)
        for name in names:
            if obstacle := obstacle_of(name, cluster):
                return (Veto(Reason(obstacle[0], changes, unresolvable=True, condition=obstacle[1])),)
        allocated, unallocated = _claims_of(pod, cluster)
        availability = _availability(pod, unallocated, cluster)
        if availability.skips_full_devices:
            changes += (SHARE_GIVEN,)
        return (
            _Allocatable(cluster, availability, unallocated, changes, self._binding_timeout),
            _Reachable(allocated, changes, self._binding_timeout),
        )

    def scorer(self, pod: Shape, cluster: Cluster) -> Scorer | None:
        names, features = pod.claims.devices, cluster.features
        if not (names and features.prioritized_list_score and features.prioritized_list):
            return None
        claims = filter(None, (cluster.devices.claims.get(name.key) for name in names))
        has_list = any(each.first_available for claim in claims for each in claim.spec.devices.requests)
        if not has_list or any(obstacle_of(name, cluster) for name in names):
            return None
        allocated, unallocated = _claims_of(pod, cluster)
        return _Prioritized(
            _availability(pod, unallocated, cluster), sum(_merit(*each) for each in allocated)
        )


def _claims_of(
    pod: Shape, cluster: Cluster
) -> tuple[list[tuple[ResourceClaim, Allocation]], list[ResourceClaim]]:
    """Those that have their devices, and the others."""
    ledger = cluster.devices
    claims = [(each := ledger.claims[name.key], ledger.allocation(each)) for name in pod.claims.devices]
    return [(each, given) for each, given in claims if given], [each for each, given in claims if not given]


def _availability(pod: Shape, claims: list[ResourceClaim], cluster: Cluster) -> Availability:
    asks = tuple([ask for ask in pod.container_asks if ask.resource in cluster.devices.class_for])
    wish = Wish(tuple([_demand(claim, cluster) for claim in claims]), asks)
    return cluster.derive(wish, lambda: Availability(wish, cluster))


def _demand(claim: ResourceClaim, cluster: Cluster) -> Demand:
    demand, barred = demand_of(claim.spec.devices, cluster), cluster.devices.barred.get(claim.key)
    if not barred:
        return demand
    requests = [tuple([each for each in options if each.name not in barred]) for options in demand.requests]
    return Demand(tuple(requests), demand.constraints)


def _merit(claim: ResourceClaim, allocation: Allocation) -> int:
    served = {result.request for result in allocation.devices.results}
    lists = [request.alternatives for request in claim.spec.devices.requests if request.first_available]
    return sum(MAX_ALTERNATIVES - i for each in lists for i, (name, _) in enumerate(each) if name in served)


@dataclass(frozen=True, eq=False)
class _Prioritized(Scorer):
    """Prefers the nodes where earlier alternatives fit."""

    reads = Reads.CLUSTER
    availability: Availability
    #: Of the claims that have their devices already.
    settled: int

    def scores(self, nodes: Selection) -> Floats:
        self.availability.refresh()
        return share_of_highest(self.availability.merits[nodes.rows] + self.settled)


@dataclass(frozen=True, eq=False)
class _Reachable(Filter):
    """The claims that already have their devices."""

    reads = Reads.CLUSTER
    claims: list[tuple[ResourceClaim, Allocation]]
    changes: tuple[Topic, ...]
    binding_timeout: float

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        open_, consumers = np.ones(len(nodes), np.bool_), nodes.cluster.devices.consumers
        # A claim that can be given up is blamed before one that other pods hold.
        for claim, allocation in sorted(self.claims, key=lambda each: len(consumers(each[0]))):
            near = nodes.chosen(NodeChoice.of({}, allocation.node_selector)) & (not claim.status.failure)
            remedy = Remedy(ReleaseClaim(claim, deallocates=True), frozenset(consumers(claim)))
            text = "resourceclaim not available on the node"
            yield Reason(text, self.changes, unresolvable=True, remedy=remedy), open_ & ~near
            open_ &= near

    def reserve(self, pod: Pod, host: NodeInfo, prefer: Sequence[DeviceId] = ()) -> Sequence[Step]:
        return [
            ReserveClaim(claim, pod.uid, allocation, claim.status.allocation is None, self.binding_timeout)
            for claim, allocation in self.claims
        ]


@dataclass(frozen=True, eq=False)
class _Allocatable(Filter):
    reads = Reads.CLUSTER
    cluster: Cluster
    availability: Availability
    claims: list[ResourceClaim]
    changes: tuple[Topic, ...]
    binding_timeout: float

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        self.availability.refresh()
        verdicts, freeing = self.availability.verdicts, self.cluster.devices.grants.spared is not None
        # A gang is told of every reason that could steer it, whether or not any node gives it now.
        groups: dict[tuple[str, bool], list[Verdict]] = {(_SHORTAGE, False): []}
        # A node where a selector fails passes for now. It is an error only if no other filter refuses it.
        for verdict in [each for each in verdicts.code_of if not each.error]:
            for text in (_INVALID_POOLS if verdict.invalid else _SHORTAGE, *sorted(verdict.remarks)):
                groups.setdefault((text, freeing and verdict.busy), []).append(verdict)
        relieved = self._relieved(nodes) if freeing and isinstance(nodes, Supposition) else []
        for (text, resolvable), giving in groups.items():
            refused = verdicts.among(giving, nodes.rows)
            if relieved:
                refused[relieved] = False
            lack = Lack.OTHER if text == _SHORTAGE else Lack.USABLE_DEVICES
            yield Reason(text, self.changes, not resolvable, lack=lack), refused

    def _relieved(self, nodes: Supposition) -> list[int]:
        """The positions that refuse the pod as they stand, but not without the pods supposed gone."""
        grants, refusing = self.cluster.devices.grants, self.availability.verdicts.codes[nodes.rows] > 0
        gone: dict[int, set[str]] = {}
        for index in ((nodes.signs < 0) & refusing[nodes.positions]).nonzero()[0].tolist():
            gone.setdefault(int(nodes.positions[index]), set()).add(nodes.pods[index].uid)
        return [
            position
            for position, uids in gone.items()
            if (freed := grants.freed_without(uids))
            and self.availability.serves_without(nodes.table.hosts[nodes.rows[position]], freed)
        ]

    def confirm(self, feasible: Selection) -> None:
        verdicts = self.availability.verdicts
        for verdict in verdicts.code_of:
            if verdict.error and verdicts.among((verdict,), feasible.rows).any():
                raise PluginError(f'running "DynamicResources" filter plugin: {verdict.error}')

    def reserve(self, pod: Pod, host: NodeInfo, prefer: Sequence[DeviceId] = ()) -> Sequence[Step]:
        cluster, choices, steps = self.cluster, self.availability.choose(host, prefer), list[Step]()
        for claim, chosen in zip(self.claims, choices, strict=False):
            allocation = allocation_of(claim.spec.devices, chosen, host.name, claim.version, cluster)
            steps.append(ReserveClaim(claim, pod.uid, allocation, True, self.binding_timeout))
        if delegated := self.availability.delegated(host):
            requests, mappings = extended_requests(pod.shape.container_asks, delegated)
            allocation = allocation_of(DeviceClaim(requests), choices[-1], host.name, pod.uid, cluster)
            steps.append(CreateClaim(requests, mappings, allocation, pod.uid, self.binding_timeout))
        elif pod.shape.claims.has_extended_status:
            steps.append(ClearClaimStatus())
        return steps

    def ways(self, earlier: Sequence[Assignment]) -> Iterator[Mapping[Step, Step]]:
        return ways_for(self.cluster, self.availability, earlier)
