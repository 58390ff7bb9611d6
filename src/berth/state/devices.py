"""The ledger of devices: which exist, and which are taken."""

import math
from collections.abc import Callable, Iterable

from berth.model.base import ApiObject
from berth.model.devices import (
    IMPLICIT_RESOURCE_PREFIX,
    Allocation,
    DeviceClass,
    DeviceId,
    ResourceClaim,
    ResourceSlice,
)
from berth.state.inventory import Device, Published, Stock, check_slice, publish
from berth.state.steps import CreateClaim, ReserveClaim
from berth.state.storage import Shelves

#: Stands for the node of slices that are not for one node.
SHARED = ""
_NOTHING: tuple[list[Device], Stock] = ([], Stock())


class Devices:
    KINDS = (ResourceClaim, ResourceSlice, DeviceClass)

    def __init__(self, on_change: Callable[[str, bool], None]) -> None:
        """`on_change` is given a node whose stock changed, and whether it may have gained."""
        self.claims: dict[str, ResourceClaim] = {}
        self.classes: dict[str, DeviceClass] = {}
        #: The class that serves each extended resource.
        self.class_for: dict[str, str] = {}
        #: By node name, or SHARED.
        self.published: Shelves[Published] = Shelves()
        #: Claims made for extended resources, by the UID of their pod.
        self.extended: Shelves[ResourceClaim] = Shelves()
        #: How many claims and assumed steps name each device.
        self.taken: dict[DeviceId, int] = {}
        self._slices: dict[str, ResourceSlice] = {}
        self._pools: Shelves[ResourceSlice] = Shelves()
        self._assumed: dict[str, list[ReserveClaim]] = {}
        self._local_stock: dict[str, tuple[list[Device], Stock]] = {}
        self._on_change = on_change

    def keys(self, kind: type[ApiObject]) -> list[str]:
        return list(
            self.claims if kind is ResourceClaim else self.classes if kind is DeviceClass else self._slices
        )

    def update(self, changed: ApiObject) -> None:
        match changed:
            case ResourceClaim():
                self._set_claim(changed.key, changed)
            case ResourceSlice():
                check_slice(changed)
                self._set_slice(changed.key, changed)
            case DeviceClass():
                self.classes[changed.key] = changed
                self._map_resources()

    def delete(self, kind: type[ApiObject], key: str) -> None:
        if kind is ResourceClaim:
            self._set_claim(key, None)
        elif kind is ResourceSlice:
            self._set_slice(key, None)
        elif self.classes.pop(key, None):
            self._map_resources()

    def assume(self, step: ReserveClaim | CreateClaim, sign: int) -> None:
        self._take(step.allocation, sign)
        if isinstance(step, ReserveClaim):
            assumed = self._assumed.setdefault(step.claim.metadata.uid, [])
            if sign > 0:
                assumed.append(step)
            else:
                assumed.remove(step)
            if not assumed:
                del self._assumed[step.claim.metadata.uid]

    def allocation(self, claim: ResourceClaim) -> Allocation | None:
        assumed = (each.allocation for each in self._assumed.get(claim.metadata.uid, ()))
        return claim.status.allocation or next(assumed, None)

    def consumers(self, claim: ResourceClaim) -> set[str]:
        """By UID."""
        assumed = [each.pod_uid for each in self._assumed.get(claim.metadata.uid, ())]
        return {each.uid for each in claim.status.reserved_for}.union(assumed)

    def stock(self, slices: Iterable[Published]) -> tuple[list[Device], Stock]:
        slices = sorted(slices, key=lambda each: each.slice.key)
        devices = [device for each in slices for device in each.devices]
        states = tuple([(each.traits, each.id not in self.taken, each.obstacle) for each in devices])
        return devices, Stock(states, any(each.incomplete for each in slices))

    def local_stock(self, node: str) -> tuple[list[Device], Stock]:
        if node not in self.published.shelves:
            return _NOTHING
        if node not in self._local_stock:
            self._local_stock[node] = self.stock(self.published.on(node))
        return self._local_stock[node]

    def _changed(self, node: str, gained: bool) -> None:
        self._local_stock.pop(node, None)
        self._on_change(node, gained)

    def _set_claim(self, key: str, claim: ResourceClaim | None) -> None:
        old = self.claims.pop(key, None)
        self.extended.remove(key)
        if claim:
            self.claims[key] = claim
            self._take(claim.status.allocation, 1)
            if claim.extended_for:
                self.extended.put(key, claim.extended_for, claim)
        if old:
            self._take(old.status.allocation, -1)

    def _take(self, allocation: Allocation | None, sign: int) -> None:
        for device in allocation.taken if allocation else ():
            before = self.taken.pop(device, 0)
            if before + sign:
                self.taken[device] = before + sign
            if not (before and before + sign):
                for node in {each.spec.node_name for each in self._pools.on(_pool_key(*device[:2]))}:
                    self._changed(node, sign < 0)

    def _set_slice(self, key: str, given: ResourceSlice | None) -> None:
        old = self._slices.pop(key, None)
        self._pools.remove(key)
        self.published.remove(key)
        if given:
            self._slices[key] = given
            self._pools.put(key, _pool_key(given.spec.driver, given.spec.pool.name), given)
        for spec in [each.spec for each in (old, given) if each]:
            pool = list(self._pools.on(_pool_key(spec.driver, spec.pool.name)))
            for each in pool:
                self.published.remove(each.key)
            for current in publish(pool):
                self.published.put(current.slice.key, current.slice.spec.node_name, current)
            for node in {spec.node_name, *[each.spec.node_name for each in pool]}:
                self._changed(node, True)

    def _map_resources(self) -> None:
        """Of two classes with one name, the newer wins, and then the first by name."""

        def precedence(each: DeviceClass) -> tuple[float, str]:
            created = each.metadata.creation_timestamp
            return -created.timestamp() if created else -math.inf, each.key

        self.class_for = {IMPLICIT_RESOURCE_PREFIX + name: name for name in self.classes}
        for each in sorted(self.classes.values(), key=precedence):
            if each.spec.extended_resource_name:
                self.class_for.setdefault(each.spec.extended_resource_name, each.key)


def _pool_key(driver: str, pool: str) -> str:
    return f"{driver}/{pool}"
