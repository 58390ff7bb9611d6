"""Writes chosen devices down as a claim's allocation."""

import uuid
from collections.abc import Sequence

from msgspec.structs import replace

from berth.model import api
from berth.model import devices as wire
from berth.model.devices import Allocation, DeviceClaim, DeviceConfig
from berth.plugins.dynamic_resources.demands import Option, consumption, refers_to
from berth.state.capacity import spelled
from berth.state.cluster import Cluster
from berth.state.inventory import Device

#: Each request's option, with its devices.
Chosen = list[tuple[Option, list[Device]]]


def named(chosen: list[tuple[Option, list[int]]], devices: Sequence[Device]) -> Chosen:
    return [(option, [devices[position] for position in positions]) for option, positions in chosen]


def allocation_of(
    claim: DeviceClaim, chosen: Chosen, node: str, occasion: str, cluster: Cluster
) -> Allocation:
    """`occasion` tells this allocation from all others, of any claim."""
    results = tuple([_result(option, device, occasion) for option, devices in chosen for device in devices])
    config = _config(claim, [option for option, _ in chosen], cluster)
    where = _where([device for _, devices in chosen for device in devices], node)
    return Allocation(wire.AllocatedDevices(results, config), where)


def _result(option: Option, device: Device, occasion: str) -> wire.Result:
    result = wire.Result(
        option.name,
        *device.id,
        admin_access=option.admin,
        tolerations=option.tolerations,
        binding_conditions=device.spec.binding_conditions,
        binding_failure_conditions=device.spec.binding_failure_conditions,
    )
    if not device.traits.multiple:
        return result
    amounts = zip(device.traits.limits, consumption(option, device.traits) or (), strict=True)
    return replace(
        result,
        # Derived and not drawn, so that a simulation can be repeated.
        share_id=str(uuid.uuid5(uuid.NAMESPACE_URL, "/".join((occasion, option.name, *device.id)))),
        consumed_capacity={limit.name: spelled(amount, limit.binary) for limit, amount in amounts},
    )


def _config(claim: DeviceClaim, options: list[Option], cluster: Cluster) -> tuple[DeviceConfig, ...]:
    config = [
        replace(each, source="FromClass", requests=tuple(o.name for o in options if o.class_name == name))
        for name in dict.fromkeys(option.class_name for option in options)
        for each in cluster.devices.classes[name].spec.config
    ]
    config += [
        replace(each, source="FromClaim")
        for each in claim.config
        if not each.requests or any(refers_to(each.requests, option) for option in options)
    ]
    if cluster.features.compact_device_config:
        covers_all = [all(refers_to(each.requests, option) for option in options) for each in config]
        config = [
            replace(e, requests=()) if covers else e for e, covers in zip(config, covers_all, strict=True)
        ]
    return tuple(config)


def _where(devices: list[Device], node: str) -> api.NodeSelector | None:
    """The nodes that can reach all the devices."""
    if any(device.node or device.spec.binds_to_node for device in devices):
        by_name = api.Expression("metadata.name", "In", (node,))
        return api.NodeSelector((api.NodeSelectorTerm(match_fields=(by_name,)),))
    terms = [term for device in devices if device.selector for term in device.selector.node_selector_terms]
    expressions = tuple(dict.fromkeys(each for term in terms for each in term.match_expressions))
    fields = tuple(dict.fromkeys(each for term in terms for each in term.match_fields))
    return api.NodeSelector((api.NodeSelectorTerm(expressions, fields),)) if terms else None
