"""The devices that drivers publish, by the nodes that can reach them."""

from collections import Counter
from dataclasses import dataclass
from weakref import WeakValueDictionary

import msgspec

from berth.model import devices as wire
from berth.model.base import Value
from berth.model.devices import DeviceId, ResourceSlice
from berth.model.quantity import parse_quantity


@dataclass(frozen=True, eq=False)
class Traits:
    """All that a selector or a constraint can see of a device. Interned, so compared by address."""

    driver: str
    #: By names that include their domain.
    attributes: dict[str, wire.Attribute]
    capacity: dict[str, wire.Capacity]


@dataclass(frozen=True, eq=False, slots=True)
class Device:
    id: DeviceId
    traits: Traits
    slice: ResourceSlice
    #: Why it is never allocated, if it is not.
    obstacle: str


class Stock(Value):
    """What decides whether some devices can serve a claim. Alike nodes have equal stock."""

    #: Each device's traits, whether it is free, and its obstacle.
    devices: tuple[tuple[Traits, bool, str], ...] = ()
    #: Some pool has slices that are yet to be seen.
    incomplete: bool = False


@dataclass(frozen=True, slots=True)
class Published:
    """One slice of a pool's newest generation."""

    slice: ResourceSlice
    devices: tuple[Device, ...]
    incomplete: bool


_traits: WeakValueDictionary[bytes, Traits] = WeakValueDictionary()


def check_slice(given: ResourceSlice) -> None:
    for device in given.spec.devices:
        for capacity in device.capacity.values():
            parse_quantity(capacity.value)


def publish(slices: list[ResourceSlice]) -> list[Published]:
    """Given all the slices of one pool."""
    newest = max([each.spec.pool.generation for each in slices], default=0)
    current = sorted(
        (each for each in slices if each.spec.pool.generation == newest), key=lambda each: each.key
    )
    names = Counter(device.name for each in current for device in each.spec.devices)
    ambiguous = names.total() > len(names)
    return [
        Published(
            each,
            tuple([_device(each, device, ambiguous) for device in each.spec.devices]),
            incomplete=len(current) != each.spec.pool.resource_slice_count,
        )
        for each in current
    ]


def _device(source: ResourceSlice, device: wire.Device, ambiguous: bool) -> Device:
    driver = source.spec.driver

    def qualified(name: str) -> str:
        return name if "/" in name else f"{driver}/{name}"

    key = msgspec.msgpack.encode((driver, device.attributes, device.capacity))
    traits = _traits.get(key)
    if traits is None:
        attributes = {qualified(name): value for name, value in device.attributes.items()}
        capacity = {qualified(name): value for name, value in device.capacity.items()}
        traits = _traits[key] = Traits(driver, attributes, capacity)
    feature = (
        "per-device node selection" if source.spec.per_device_node_selection else device.unsupported_feature
    )
    obstacle = f"use {feature}, which Berth does not support" if feature else ""
    if ambiguous:
        obstacle = "are in a pool that repeats a device's name"
    return Device((driver, source.spec.pool.name, device.name), traits, source, obstacle)
