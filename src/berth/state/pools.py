"""Reads the slices of one pool: which devices it has, where they are, and what they draw on."""

from collections import Counter
from collections.abc import Iterable, Sequence
from fractions import Fraction
from weakref import WeakValueDictionary

import msgspec

from berth.model import api
from berth.model import devices as wire
from berth.model.base import InputError, at
from berth.model.devices import ResourceSlice
from berth.model.features import Features
from berth.state.capacity import Limit, amount_of, is_binary
from berth.state.inventory import SHARED, Device, DeviceTaint, Published, SharedCounter, Traits

#: An obstacle that passes by itself.
UPDATING = "are in a pool that is being updated"
BARRING_EFFECTS = ("NoSchedule", "NoExecute")

#: A rule's taint for a pool, with the name of the one device that it is for, if there is one.
RuleTaint = tuple[str | None, DeviceTaint]
_CounterSet = dict[str, SharedCounter]

_traits: WeakValueDictionary[bytes, Traits] = WeakValueDictionary()


class _InvalidPoolError(Exception):
    """The message follows "a pool that"."""


def check_slice(given: ResourceSlice) -> None:
    """Raises InputError for what the API server would refuse, and `publish` could not bear."""
    for each in given.spec.shared_counters:
        with at(f"counter set {each.name}"):
            _check_counters(each.counters)
    for device in given.spec.devices:
        with at(f"device {device.name}"):
            for name, capacity in device.capacity.items():
                Limit.of(name, capacity)
            for consumption in device.consumes_counters:
                _check_counters(consumption.counters)
            places = sum(map(bool, (device.node_name, device.node_selector, device.all_nodes)))
            if given.spec.per_device_node_selection and places != 1:
                raise InputError("needs exactly one of nodeName, nodeSelector and allNodes")
            if places and not given.spec.per_device_node_selection:
                raise InputError("may choose its nodes only if the slice has perDeviceNodeSelection: true")


def _check_counters(counters: dict[str, wire.Counter]) -> None:
    for counter in counters.values():
        amount_of(counter.value)


def publish(
    slices: Sequence[ResourceSlice], rules: Sequence[RuleTaint], features: Features
) -> list[Published]:
    """Given all the slices of one pool."""
    newest = max([each.spec.pool.generation for each in slices], default=0)
    current = sorted((e for e in slices if e.spec.pool.generation == newest), key=lambda each: each.key)
    incomplete = any(len(current) != each.spec.pool.resource_slice_count for each in current)
    is_late = any(device.binding_conditions for each in current for device in each.spec.devices)
    by_slice = [
        [_device(each, index, is_late, rules, features) for index in range(len(each.spec.devices))]
        for each in current
    ]
    devices, obstacle = [device for each in by_slice for device in each], ""
    try:
        if len({each.id for each in devices}) < len(devices):
            raise _InvalidPoolError("repeats a device's name")
        spans_slices = _link_counters(current, by_slice)
    except _InvalidPoolError as error:
        obstacle, spans_slices = f"are in a pool that {error}", False
    # A slice that is yet to be seen may have devices that draw on these counters, or the missing counters.
    if incomplete and (features.whole_pools_only or spans_slices):
        obstacle = UPDATING
    for device in devices if obstacle else ():
        device.obstacle = obstacle
    invalid = features.whole_pools_only and obstacle not in ("", UPDATING)
    published = []
    for source, own in zip(current, by_slice, strict=True):
        groups: dict[tuple[str, api.NodeSelector | None], list[Device]] = {}
        for device in own:
            groups.setdefault((device.node, device.selector), []).append(device)
        if not (own or source.spec.per_device_node_selection) and (incomplete or invalid):
            groups[source.spec.node_name, source.spec.node_selector] = []
        published += [Published(*where, each, incomplete, invalid) for where, each in groups.items()]
    return published


def _device(
    source: ResourceSlice, index: int, is_late: bool, rules: Sequence[RuleTaint], features: Features
) -> Device:
    spec = source.spec
    device = spec.devices[index]
    where = device if spec.per_device_node_selection else spec
    order = (spec.driver, spec.pool.name) if features.ordered_pools else (where.node_name == SHARED,)
    taints = [DeviceTaint(each) for each in device.taints if each.effect in BARRING_EFFECTS]
    taints += [taint for name, taint in rules if name in (None, device.name)]
    return Device(
        id=(spec.driver, spec.pool.name, device.name),
        traits=_traits_of(spec.driver, device, features),
        spec=device,
        slice=source,
        node=where.node_name,
        selector=None if where.node_name else where.node_selector,
        rank=(is_late, *order, source.key, index),
        taints=tuple(taints) if features.device_taints else (),
        draws={},
        obstacle=_disabled(source, device, features),
    )


def _disabled(source: ResourceSlice, device: wire.Device, features: Features) -> str:
    if not features.partitionable_devices and (
        device.consumes_counters or source.spec.per_device_node_selection
    ):
        return "are partitionable, which a feature gate turns off"
    if not features.binding_conditions and device.binding_conditions:
        return "have binding conditions, which a feature gate turns off"
    return ""


def _traits_of(driver: str, device: wire.Device, features: Features) -> Traits:
    def qualified(name: str) -> str:
        return name if "/" in name else f"{driver}/{name}"

    multiple = device.allow_multiple_allocations and features.consumable_capacity
    key = msgspec.msgpack.encode((driver, device.attributes, device.capacity, multiple))
    traits = _traits.get(key)
    if traits is None:
        attributes = {qualified(name): value for name, value in device.attributes.items()}
        capacity = {qualified(name): value for name, value in device.capacity.items()}
        limits = tuple([Limit.of(name, device.capacity[name]) for name in sorted(device.capacity)])
        traits = _traits[key] = Traits(driver, attributes, capacity, multiple, limits)
    return traits


def _link_counters(slices: Sequence[ResourceSlice], by_slice: Sequence[Sequence[Device]]) -> bool:
    """Returns whether any device draws on another slice's counters.

    In 1.34 a set's name belongs to its slice. Later sets have slices of their own, and names span the pool.
    """
    own_sets = [_counter_sets(each.spec.shared_counters) for each in slices]
    names = Counter(name for each in own_sets for name in each)
    apart = [name for each, devices in zip(own_sets, by_slice, strict=True) if not devices for name in each]
    if repeated := next((name for name in apart if names[name] > 1), None):
        raise _InvalidPoolError(f"repeats the counter set {repeated}")
    pooled = {name: counters for each in own_sets for name, counters in each.items() if names[name] == 1}
    spans_slices, drawing = False, list[tuple[Device, _CounterSet]]()
    for own, devices in zip(own_sets, by_slice, strict=True):
        for device in devices:
            for consumption in device.spec.consumes_counters:
                name = consumption.counter_set
                if (counters := own.get(name, pooled.get(name))) is None:
                    raise _InvalidPoolError(f"lacks the counter set {name}")
                spans_slices |= name not in own
                _draw(device, consumption, counters)
                drawing.append((device, counters))
    _measure(drawing)
    return spans_slices


def _counter_sets(given: Iterable[wire.CounterSet]) -> dict[str, _CounterSet]:
    sets: dict[str, _CounterSet] = {}
    for each in given:
        if each.name in sets:
            raise _InvalidPoolError(f"repeats the counter set {each.name}")
        sets[each.name] = {
            name: SharedCounter(each.name, name, amount_of(counter.value), is_binary(counter.value))
            for name, counter in each.counters.items()
        }
    return sets


def _draw(device: Device, consumption: wire.CounterConsumption, counters: _CounterSet) -> None:
    for name, drawn in sorted(consumption.counters.items()):
        if (counter := counters.get(name)) is None:
            raise _InvalidPoolError(f"lacks the counter {name} in the set {consumption.counter_set}")
        if amount := amount_of(drawn.value):
            device.draws[counter] = counter.drawers[device.id] = device.draws.get(counter, 0) + amount
            counter.nodes.add(device.node)


def _measure(drawing: Sequence[tuple[Device, _CounterSet]]) -> None:
    """A partition is its largest part of any counter that can be divided, such as memory.

    A counter that is only ever taken whole marks a place, as MIG's memory slices do. A device that draws on
    nothing else is its part of all the places.
    """
    everything = {counter for _, counters in drawing for counter in counters.values()}
    divided = {each for each in everything if any(n < each.total for n in each.drawers.values())}
    fractions: dict[Device, Fraction] = {}
    for device, counters in drawing:
        drawn = [each for each in counters.values() if each in device.draws]
        parts = [Fraction(device.draws[each], each.total) for each in drawn if each in divided]
        if drawn:
            places = sum(bool(each.drawers) and each not in divided for each in counters.values())
            part = max(parts) if parts else Fraction(len(drawn), places)
            fractions[device] = max(fractions.get(device, part), part)
    for device, fraction in fractions.items():
        device.fraction = min(fraction, Fraction(1))
