"""The devices that drivers publish, and what is left of them."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from fractions import Fraction
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from berth.model import api
from berth.model import devices as wire
from berth.model.base import Value
from berth.model.devices import DeviceId, ResourceSlice
from berth.state.capacity import Limit
from berth.state.grants import Grant, Grants

#: Stands for the node of devices that are not for one node.
SHARED = ""


@dataclass(frozen=True, eq=False)
class Traits:
    """All that a selector or a constraint can see of a device. Interned, so compared by address."""

    driver: str
    #: By names that include their domain.
    attributes: dict[str, wire.Attribute]
    capacity: dict[str, wire.Capacity]
    #: It allows multiple allocations, each a share of its `limits`.
    multiple: bool = False
    limits: tuple[Limit, ...] = ()


class DeviceTaint(Value):
    """One that bars allocation."""

    taint: api.Taint
    #: The DeviceTaintRule that adds it, if one does, and the selectors that the device must match for that.
    rule: str = ""
    where: tuple[str, ...] = ()


@dataclass(eq=False, slots=True)
class SharedCounter:
    counter_set: str
    name: str
    total: int
    binary: bool
    #: What each device draws from it while it is in use, and the nodes of those devices.
    drawers: dict[DeviceId, int] = field(default_factory=dict)
    nodes: set[str] = field(default_factory=set)


@dataclass(eq=False, slots=True)
class Device:
    id: DeviceId
    traits: Traits
    spec: wire.Device
    slice: ResourceSlice
    #: A node's name, or SHARED. With neither a name nor a selector, every node reaches it.
    node: str
    selector: api.NodeSelector | None
    #: Devices are tried in this order, and then as their slice lists them.
    rank: tuple[bool | str | int, ...]
    taints: tuple[DeviceTaint, ...]
    draws: dict[SharedCounter, int]
    #: Why it is never allocated, if it is not.
    obstacle: str = ""
    #: For a partition, its part of the whole.
    fraction: Fraction = Fraction(1)

    @property
    def counter_sets(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each.counter_set for each in self.draws))


@dataclass(frozen=True, eq=False, slots=True)
class Published:
    """The devices of one slice, in its pool's newest generation, that the same nodes reach."""

    node: str
    selector: api.NodeSelector | None
    devices: list[Device]
    #: These are about the pool.
    incomplete: bool
    invalid: bool


class Slot(Value):
    """A device as it stands, without its name."""

    traits: Traits
    taints: tuple[DeviceTaint, ...]
    obstacle: str
    #: Positions among the stock's counters, with amounts.
    draws: tuple[tuple[int, int], ...]
    #: For a device that is shared, what is left of each of its limits.
    left: tuple[int, ...]
    #: Some claim has it, or a share of it.
    in_use: bool = False
    #: No claim has it whole.
    free: bool = True

    @property
    def is_drawing(self) -> bool:
        """A shared device draws on its counters once, for all its shares."""
        return self.in_use and self.traits.multiple


class Stock(Value):
    """What decides whether some devices can serve a claim. Alike nodes have equal stock."""

    slots: tuple[Slot, ...] = ()
    #: What is left of each counter that they draw on.
    counters: tuple[int, ...] = ()
    #: Some pool has slices that are yet to be seen, or contradicts itself.
    incomplete: bool = False
    invalid: bool = False


class Supply(NamedTuple):
    """A stock, with the device of each slot and the counter of each amount."""

    devices: list[Device]
    stock: Stock
    counters: list[SharedCounter]


class Reach:
    """Some published devices, in the order in which they are tried. Valid until their pools change."""

    def __init__(self, published: Iterable[Published]) -> None:
        self.published = list(published)
        self.devices = sorted([d for each in self.published for d in each.devices], key=attrgetter("rank"))
        self._incomplete = any(each.incomplete for each in self.published)
        self._invalid = any(each.invalid for each in self.published)
        self.counters: dict[SharedCounter, int] = {}
        self._idle = [self._idle_slot(device) for device in self.devices]
        self._taken = [replace(slot, in_use=True, free=False) for slot in self._idle]

    def supply(self, grants: Grants, freed: Set[Grant]) -> Supply:
        """As it would be without the `freed` grants."""
        holders, slots = grants.on, self._idle.copy()

        def is_in_use(device: DeviceId) -> bool:
            return device in holders and not (freed and holders[device] <= freed)

        for position, device in enumerate(self.devices):
            if device.id in holders and is_in_use(device.id):
                slots[position] = self._used_slot(position, holders[device.id] - freed)
        counters = [
            each.total - sum([amount for device, amount in each.drawers.items() if is_in_use(device)])
            for each in self.counters
        ]
        stock = Stock(tuple(slots), tuple(counters), self._incomplete, self._invalid)
        return Supply(self.devices, stock, list(self.counters))

    def _idle_slot(self, device: Device) -> Slot:
        traits, index = device.traits, self.counters
        draws = [(index.setdefault(each, len(index)), amount) for each, amount in device.draws.items()]
        left = [each.total for each in traits.limits] if traits.multiple else []
        return Slot(traits, device.taints, device.obstacle, tuple(draws), tuple(left))

    def _used_slot(self, position: int, grants: Set[Grant]) -> Slot:
        device = self.devices[position]
        if not device.traits.multiple or any(device.id in each.whole for each in grants):
            return self._taken[position]
        shares = [each.shares[device.id] for each in grants]
        left = [each.total - sum([s.get(each.name, 0) for s in shares]) for each in device.traits.limits]
        return replace(self._idle[position], left=tuple(left), in_use=True)
