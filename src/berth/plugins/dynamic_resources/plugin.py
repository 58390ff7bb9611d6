"""The DynamicResources plugin."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from berth.framework.plugin import (
    UNSCHEDULABLE,
    UNSUPPORTED,
    WAITING_FOR_CLAIM,
    Filter,
    Lack,
    Plugin,
    PluginError,
    Reads,
    Reason,
    Remedy,
    Veto,
)
from berth.model.base import Setting
from berth.model.claims import ClaimName
from berth.model.devices import MAX_CONSUMERS, MAX_DEVICES_IN_CLAIM, Allocation, DeviceClaim, ResourceClaim
from berth.model.pod import Pod
from berth.model.quantity import parse_duration
from berth.model.selectors import NodeChoice
from berth.model.shape import Shape
from berth.plugins.dynamic_resources.allocation import allocation_of
from berth.plugins.dynamic_resources.allocator import Option
from berth.plugins.dynamic_resources.availability import Availability, Need, demand_of
from berth.plugins.dynamic_resources.extended import extended_requests
from berth.plugins.dynamic_resources.reallocation import ways_for
from berth.state.assignments import Assignment
from berth.state.cluster import Cluster
from berth.state.columns import Cache, Mask
from berth.state.events import EventType, ObjectChanged, Topic
from berth.state.inventory import Device
from berth.state.nodes import NodeInfo
from berth.state.selection import Selection
from berth.state.steps import ClearClaimStatus, CreateClaim, ReleaseClaim, ReserveClaim, Step

_STOCK_CHANGED = (
    EventType.DEVICES,
    EventType.DEVICE_CLASSES,
    EventType.NODE_LABELS,
    EventType.NODE_ALLOCATABLE,
)


class DynamicResourcesArgs(Setting):
    filter_timeout: str = "10s"


class DynamicResources(Plugin):
    def __init__(self, args: DynamicResourcesArgs) -> None:
        parse_duration(args.filter_timeout)
        self._known: Cache[Need, Availability] = Cache(256)
        self._known_at: tuple[Cluster, int] | None = None

    def filters(self, pod: Shape, cluster: Cluster) -> Sequence[Filter]:
        ledger, names = cluster.devices, pod.claims.devices
        asks = tuple([ask for ask in pod.container_asks if ask.resource in ledger.class_for])
        if not (names or asks or pod.claims.has_extended_status):
            return ()
        changes: tuple[Topic, ...] = (
            *[ObjectChanged(ResourceClaim, name.key) for name in names],
            *_STOCK_CHANGED,
        )
        for name in names:
            if obstacle := _obstacle(name, cluster):
                return (Veto(Reason(obstacle[0], changes, unresolvable=True, condition=obstacle[1])),)
        claims = [ledger.claims[name.key] for name in names]
        allocated = [(claim, allocation) for claim in claims if (allocation := ledger.allocation(claim))]
        unallocated = [claim for claim in claims if not ledger.allocation(claim)]
        need = Need(tuple([demand_of(claim.spec.devices, cluster) for claim in unallocated]), asks)
        return (
            _Allocatable(cluster, self._availability(need, cluster), unallocated, changes),
            _Reachable(allocated, changes),
        )

    def _availability(self, need: Need, cluster: Cluster) -> Availability:
        if self._known_at != (cluster, cluster.revision):
            self._known_at = cluster, cluster.revision
            self._known.clear()
        availability = self._known.find(need)
        if availability is None:
            self._known.keep(need, availability := Availability(need, cluster))
        return availability


def _obstacle(name: ClaimName, cluster: Cluster) -> tuple[str, str] | None:
    """What keeps a claim from being used on any node, with the reason for the pod's condition."""
    ledger = cluster.devices
    claim = ledger.claims.get(name.key)
    if claim is None:
        missing = f'resourceclaim "{name.name}" not found' if name.name else "ResourceClaim not created yet"
        return missing, WAITING_FOR_CLAIM
    if claim.metadata.deletion_timestamp:
        return f'resourceclaim "{name.name}" is being deleted', WAITING_FOR_CLAIM
    if not name.is_owner_of(claim):
        return f"ResourceClaim {name.key} was not created for the pod (pod is not owner)", WAITING_FOR_CLAIM
    if allocation := ledger.allocation(claim):
        if len(ledger.consumers(claim)) >= MAX_CONSUMERS:
            return "resourceclaim in use", WAITING_FOR_CLAIM
        conditional = any(result.binding_conditions for result in allocation.devices.results)
        return _unsupported(name, "binding conditions") if conditional else None
    wanted = claim.spec.devices
    if not all(each.match_attribute for each in wanted.constraints):
        return _unsupported(name, "a constraint other than matchAttribute")
    for request in wanted.requests:
        if not request.alternatives:
            return _unsupported(name, "an unknown type of request")
        for label, each in request.alternatives:
            if each.capacity or each.allocation_mode not in ("ExactCount", "All"):
                return _unsupported(
                    name, "consumable capacity" if each.capacity else f"allocationMode {each.allocation_mode}"
                )
            if each.device_class_name not in ledger.classes:
                return f"request {label}: device class {each.device_class_name} does not exist", UNSCHEDULABLE
    fewest = sum(min(each.count for _, each in request.alternatives) for request in wanted.requests)
    if fewest > MAX_DEVICES_IN_CLAIM:
        excess = f"number of requested devices {fewest} exceeds the claim limit of {MAX_DEVICES_IN_CLAIM}"
        return f"claim {name.key}: {excess}", UNSUPPORTED
    return None


def _unsupported(name: ClaimName, feature: str) -> tuple[str, str]:
    return f'resourceclaim "{name.name}" uses {feature}, which Berth does not support', UNSUPPORTED


@dataclass(frozen=True, eq=False)
class _Reachable(Filter):
    """The claims that already have their devices."""

    reads = Reads.CLUSTER
    claims: list[tuple[ResourceClaim, Allocation]]
    changes: tuple[Topic, ...]

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        open_ = np.ones(len(nodes), np.bool_)
        remedies = [
            (~nodes.chosen(NodeChoice.of({}, allocation.node_selector)), claim)
            for claim, allocation in self.claims
        ]
        # A claim that can be given up is blamed before one that other pods hold.
        for away, claim in sorted(remedies, key=lambda each: len(nodes.cluster.devices.consumers(each[1]))):
            remedy = Remedy(
                ReleaseClaim(claim, deallocates=True), frozenset(nodes.cluster.devices.consumers(claim))
            )
            yield (
                Reason(
                    "resourceclaim not available on the node", self.changes, unresolvable=True, remedy=remedy
                ),
                away & open_,
            )
            open_ &= ~away

    def reserve(self, pod: Pod, host: NodeInfo) -> Sequence[Step]:
        return [
            ReserveClaim(claim, pod.uid, allocation, allocates=claim.status.allocation is None)
            for claim, allocation in self.claims
        ]


@dataclass(frozen=True, eq=False)
class _Allocatable(Filter):
    reads = Reads.CLUSTER
    cluster: Cluster
    availability: Availability
    claims: list[ResourceClaim]
    changes: tuple[Topic, ...]

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        self.availability.refresh()
        verdicts = self.availability.verdicts
        # A node where a selector fails passes for now. It is an error only if no other filter refuses it.
        refusing = [verdict for verdict in verdicts.code_of if not verdict.error]
        for text in {"", *[remark for verdict in refusing for remark in verdict.remarks]}:
            refused = verdicts.among(
                [each for each in refusing if not text or text in each.remarks], nodes.rows
            )
            lack = Lack.USABLE_DEVICES if text else Lack.OTHER
            yield Reason(text or "cannot allocate all claims", self.changes, True, lack=lack), refused

    def confirm(self, feasible: Selection) -> None:
        verdicts = self.availability.verdicts
        for verdict in verdicts.code_of:
            if verdict.error and verdicts.among((verdict,), feasible.rows).any():
                raise PluginError(f'running "DynamicResources" filter plugin: {verdict.error}')

    def reserve(self, pod: Pod, host: NodeInfo) -> Sequence[Step]:
        # A trial may have been undone since this node was judged.
        self.availability.refresh()
        devices, outcome = self.availability.on(host)
        assert not isinstance(outcome, str)
        assert outcome.assignment is not None
        steps: list[Step] = [
            ReserveClaim(
                claim, pod.uid, self._allocation(claim.spec.devices, chosen, devices), allocates=True
            )
            for claim, chosen in zip(self.claims, outcome.assignment, strict=False)
        ]
        if delegated := self.availability.delegated(host):
            requests, mappings = extended_requests(pod.shape.container_asks, delegated)
            steps.append(
                CreateClaim(
                    requests,
                    mappings,
                    self._allocation(DeviceClaim(requests), outcome.assignment[-1], devices),
                )
            )
        elif pod.shape.claims.has_extended_status:
            steps.append(ClearClaimStatus())
        return steps

    def ways(self, earlier: Sequence[Assignment]) -> Iterator[Mapping[Step, Step]]:
        return ways_for(self.cluster, self.availability, earlier)

    def _allocation(
        self, claim: DeviceClaim, chosen: list[tuple[Option, list[int]]], devices: Sequence[Device]
    ) -> Allocation:
        return allocation_of(claim, chosen, devices, self.cluster.devices.classes)
