"""Writes chosen devices down as a claim's allocation."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from berth.model import api
from berth.model import devices as wire
from berth.model.devices import Allocation, DeviceClaim, DeviceClass
from berth.plugins.dynamic_resources.allocator import Option, refers_to
from berth.state.inventory import Device


def allocation_of(
    claim: DeviceClaim,
    chosen: list[tuple[Option, list[int]]],
    devices: Sequence[Device],
    classes: Mapping[str, DeviceClass],
) -> Allocation:
    options = [option for option, _ in chosen]
    config = [
        replace(
            each,
            source="FromClass",
            requests=tuple(option.name for option in options if option.class_name == name),
        )
        for name in dict.fromkeys(option.class_name for option in options)
        for each in classes[name].spec.config
    ]
    config += [
        replace(each, source="FromClaim")
        for each in claim.config
        if not each.requests or any(refers_to(each.requests, option) for option in options)
    ]
    picks = [(option, devices[position]) for option, positions in chosen for position in positions]
    results = tuple(
        wire.Result(option.name, *device.id, admin_access=option.admin) for option, device in picks
    )
    return Allocation(wire.AllocatedDevices(results, tuple(config)), _where([device for _, device in picks]))


def _where(devices: list[Device]) -> api.NodeSelector | None:
    """The nodes that can reach all the devices."""
    specs = [device.slice.spec for device in devices]
    for spec in specs:
        if spec.node_name:
            named = api.Expression("metadata.name", "In", (spec.node_name,))
            return api.NodeSelector((api.NodeSelectorTerm(match_fields=(named,)),))
    terms = [term for spec in specs if spec.node_selector for term in spec.node_selector.node_selector_terms]
    expressions = tuple(dict.fromkeys(each for term in terms for each in term.match_expressions))
    fields = tuple(dict.fromkeys(each for term in terms for each in term.match_fields))
    return api.NodeSelector((api.NodeSelectorTerm(expressions, fields),)) if terms else None
