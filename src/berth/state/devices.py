"""The ledger of devices: which exist, and what is left of them."""

import math
from bisect import bisect
from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from operator import attrgetter

import msgspec

from berth.model import api
from berth.model.base import ApiObject
from berth.model.devices import (
    IMPLICIT_RESOURCE_PREFIX,
    Allocation,
    DeviceClass,
    DeviceTaintRule,
    ResourceClaim,
    ResourceSlice,
)
from berth.model.features import Features
from berth.model.shape import Shape
from berth.state.capacity import named_amounts
from berth.state.columns import Ints
from berth.state.events import SHARE_GIVEN, EventType, ObjectChanged
from berth.state.grants import Grant, Grants, extended_owner
from berth.state.inventory import SHARED, Published, Reach, Supply
from berth.state.nodes import NodeInfo
from berth.state.slices import Slices
from berth.state.steps import CreateClaim, ReserveClaim
from berth.state.storage import Shelves

_NONE: Set[Grant] = frozenset()


class Devices:
    KINDS = (ResourceClaim, ResourceSlice, DeviceClass, DeviceTaintRule)

    def __init__(
        self,
        on_change: Callable[[str], None],
        note: Callable[[EventType | ObjectChanged], None],
        rows_matching: Callable[[api.NodeSelector], Ints],
    ) -> None:
        """`on_change` is given a node whose stock changed, or SHARED; `note` what may help a waiting pod."""
        self.claims: dict[str, ResourceClaim] = {}
        self.classes: dict[str, DeviceClass] = {}
        #: The class that serves each extended resource.
        self.class_for: dict[str, str] = {}
        #: Claims made for extended resources, by the UID of their pod.
        self.extended: Shelves[ResourceClaim] = Shelves()
        self.slices = Slices(self.classes, rows_matching, self._pool_changed)
        self.published = self.slices.published
        self.grants = Grants(self._grant_changed)
        self.taken = self.grants.taken
        #: Given the UIDs of the pods that consume a claim whose allocation or devices have changed.
        self.on_cost_change: Callable[[Iterable[str]], None] | None = None
        #: While rules are prepared for a pod: by claim, the alternatives that its quota could not pay for.
        self.barred: Mapping[str, Set[str]] = {}
        self._features = Features()
        self._assumed: dict[str, list[ReserveClaim]] = {}
        self._local: dict[str, Supply] = {}
        self._shared: dict[Reach, Supply] = {}
        self._on_change = on_change
        self._note = note

    def keys(self, kind: type[ApiObject]) -> list[str]:
        if kind is ResourceClaim or kind is DeviceClass:
            return list(self.claims if kind is ResourceClaim else self.classes)
        return list(self.slices.slices if kind is ResourceSlice else self.slices.rules)

    def update(self, changed: ApiObject) -> None:
        match changed:
            case ResourceClaim():
                _check_claim(changed)
                self._set_claim(changed.key, changed)
            case ResourceSlice():
                self.slices.set_slice(changed.key, changed)
            case DeviceTaintRule():
                self.slices.set_rule(changed.key, changed)
            case DeviceClass():
                self.classes[changed.key] = changed
                self._class_changed(changed.key)

    def delete(self, kind: type[ApiObject], key: str) -> None:
        if kind is ResourceClaim:
            self._set_claim(key, None)
        elif kind is ResourceSlice:
            self.slices.set_slice(key, None)
        elif kind is DeviceTaintRule:
            self.slices.set_rule(key, None)
        elif self.classes.pop(key, None):
            self._class_changed(key)

    def set_features(self, features: Features) -> None:
        self._features = features
        self.slices.set_features(features)
        self._map_resources()

    def nodes_changed(self) -> None:
        self.slices.nodes_changed()
        self._shared.clear()

    def assume(self, step: ReserveClaim | CreateClaim, sign: int) -> None:
        if isinstance(step, ReserveClaim):
            assumed = self._assumed.setdefault(step.claim.metadata.uid, [])
            if sign > 0:
                assumed.append(step)
            else:
                assumed.remove(step)
            if not assumed:
                del self._assumed[step.claim.metadata.uid]
        grant = self.grants.attest(step.owner, step.requests, step.allocation, (step.pod_uid,), sign)
        if self.on_cost_change:
            self.on_cost_change([step.pod_uid, *grant.consumers])

    def allocation(self, claim: ResourceClaim) -> Allocation | None:
        assumed = (each.allocation for each in self._assumed.get(claim.metadata.uid, ()))
        return claim.status.allocation or next(assumed, None)

    def consumers(self, claim: ResourceClaim) -> set[str]:
        """By UID."""
        assumed = [each.pod_uid for each in self._assumed.get(claim.metadata.uid, ())]
        return {each.uid for each in claim.status.reserved_for}.union(assumed)

    def still_reserved_for(self, uid: str) -> bool:
        """A pod's devices come free some time after it has gone, when a controller has seen to its claims."""
        return uid in self.grants.of_consumer

    def likeness(self, shape: Shape) -> Hashable:
        """Equal for shapes that differ only in the names of claims that are yet to be allocated."""
        if not shape.claims.devices:
            return shape
        specs = []
        for name in shape.claims.devices:
            claim = self.claims.get(name.key)
            if claim is None or claim.metadata.deletion_timestamp or not name.is_owner_of(claim):
                return shape
            # A gang's members are tried together, and then it matters which of them share a claim.
            if self.allocation(claim) or (shape.gang and not name.owner):
                return shape
            specs.append(claim.spec.devices)
        nameless = msgspec.structs.replace(shape, claims=msgspec.structs.replace(shape.claims, devices=()))
        return msgspec.structs.astuple(nameless), msgspec.json.encode(specs)

    def local_stock(self, node: str) -> Supply:
        """Of the devices that no other node reaches."""
        if (supply := self._local.get(node)) is None:
            supply = self.slices.local(node).supply(self.grants, self.grants.freed)
            if node in self.published.shelves:
                self._local[node] = supply
        return supply

    def supply(self, host: NodeInfo, without: Set[Grant] = _NONE) -> Supply:
        """All that a node reaches, as it would be `without` some grants."""
        near, far = self.slices.local(host.name), self.slices.shared(host.row)
        if not (without or far):
            return self.local_stock(host.name)
        if far and not (without or near.published):
            return self.shared_stock(far)
        reach = Reach([*near.published, *far.published]) if far else near
        return reach.supply(self.grants, self.grants.freed | without)

    def fingerprint(self, host: NodeInfo) -> Hashable:
        """Equal only for nodes whose supplies have equal stock, and cheap however many devices they share."""
        local, far = self.local_stock(host.name), self.slices.shared(host.row)
        if far is None:
            return local.stock
        order = [bisect(far.devices, each.rank, key=attrgetter("rank")) for each in local.devices]
        return local.stock, self.shared_stock(far).stock, *order, *map(far.counters.get, local.counters)

    def shared_stock(self, reach: Reach) -> Supply:
        if reach not in self._shared:
            self._shared[reach] = reach.supply(self.grants, self.grants.freed)
        return self._shared[reach]

    def _changed(self, nodes: Iterable[str]) -> None:
        for node in nodes:
            self._local.pop(node, None)
            if node == SHARED:
                self._shared.clear()
            self._on_change(node)

    def _grant_changed(self, grant: Grant, ceased: bool) -> None:
        nodes: set[str] = set()
        for device in filter(None, map(self.slices.devices.get, grant.devices)):
            nodes = nodes.union((device.node,), *[counter.nodes for counter in device.draws])
        self._changed(sorted(nodes))
        if ceased or grant.shares:
            self._note(EventType.DEVICES if ceased else SHARE_GIVEN)

    def _pool_changed(self, published: list[Published]) -> None:
        self._changed(dict.fromkeys(each.node for each in published))
        self._note(EventType.DEVICES)
        if self.on_cost_change:
            holders = (self.grants.on.get(device.id, ()) for each in published for device in each.devices)
            self.on_cost_change(
                sorted({uid for each in holders for grant in each for uid in grant.consumers})
            )

    def _set_claim(self, key: str, claim: ResourceClaim | None) -> None:
        old = self.claims.pop(key, None)
        self.extended.remove(key)
        if claim:
            self.claims[key] = claim
            if claim.extended_for:
                self.extended.put(key, claim.extended_for, claim)
        consumers, before = self._attest(claim, 1), self._attest(old, -1)
        if before and not set(before) <= set(consumers):
            # A nominee may be waiting for this victim's claims to be seen to.
            self._note(EventType.DEVICES)
        if (consumers or before) and self.on_cost_change:
            self.on_cost_change(dict.fromkeys([*consumers, *before]))

    def _attest(self, claim: ResourceClaim | None, sign: int) -> list[str]:
        """Returns the claim's consumers."""
        if claim is None or claim.status.allocation is None:
            return []
        consumers, pod = [each.uid for each in claim.status.reserved_for], claim.extended_for
        owner = extended_owner(pod) if pod else claim.key
        self.grants.attest(owner, claim.spec.devices.requests, claim.status.allocation, consumers, sign)
        return consumers

    def _class_changed(self, name: str) -> None:
        self._map_resources()
        self.slices.class_changed(name)

    def _map_resources(self) -> None:
        """Of two classes with one name, the newer wins, and then the first by name."""

        def precedence(each: DeviceClass) -> tuple[float, str]:
            created = each.metadata.creation_timestamp
            return -created.timestamp() if created else -math.inf, each.key

        classes = self.classes if self._features.extended_resources else {}
        self.class_for = {IMPLICIT_RESOURCE_PREFIX + name: name for name in classes}
        for each in sorted(classes.values(), key=precedence):
            if each.spec.extended_resource_name:
                self.class_for.setdefault(each.spec.extended_resource_name, each.key)


def _check_claim(claim: ResourceClaim) -> None:
    """Raises InputError for a bad quantity."""
    for request in claim.spec.devices.requests:
        for _, each in request.alternatives:
            if each.capacity:
                named_amounts(each.capacity.requests)
    for result in claim.status.allocation.devices.results if claim.status.allocation else ():
        if result.consumed_capacity:
            named_amounts(result.consumed_capacity)
