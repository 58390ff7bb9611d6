"""Claims, reduced to what decides whether they can be allocated, and what one device can do for them."""

import contextlib
from collections.abc import Sequence
from functools import lru_cache

from berth.framework.plugin import PluginError
from berth.model.base import Value
from berth.model.devices import MAX_ALTERNATIVES, Constraint, DeviceClaim, ExactRequest, Request, Toleration
from berth.state.capacity import ONE, THOUSANDTH, NamedAmounts, named_amounts
from berth.state.cluster import Cluster
from berth.state.inventory import DeviceTaint, Slot, Traits

#: What an allocation consumes of each of a device's limits. Empty for a device that is taken whole.
Share = tuple[int, ...]


class Option(Value):
    """One way to serve a request."""

    name: str
    class_name: str
    #: The class's expressions, then the request's.
    selectors: tuple[str, ...]
    #: None for all matching devices.
    count: int | None
    admin: bool
    capacity: NamedAmounts = ()
    tolerations: tuple[Toleration, ...] = ()
    #: What it adds to a node's score, as an alternative in a prioritized list.
    merit: int = 0
    #: These two depend on the release: the unit of a valid range, and whether "all" skips full devices.
    resolution: int = ONE
    skips_full: bool = True


class Demand(Value):
    requests: tuple[tuple[Option, ...], ...]
    constraints: tuple[Constraint, ...] = ()


def demand_of(claim: DeviceClaim, cluster: Cluster) -> Demand:
    """Its classes must exist."""

    def options(request: Request) -> tuple[Option, ...]:
        return tuple(
            option_of(name, each, cluster, 0 if request.exactly else MAX_ALTERNATIVES - index)
            for index, (name, each) in enumerate(request.alternatives)
        )

    return Demand(tuple(map(options, claim.requests)), claim.constraints)


def option_of(name: str, request: ExactRequest, cluster: Cluster, merit: int = 0) -> Option:
    selectors = (*cluster.devices.classes[request.device_class_name].spec.selectors, *request.selectors)
    return Option(
        name=name,
        class_name=request.device_class_name,
        selectors=tuple([each.cel.expression for each in selectors]),
        count=None if request.allocation_mode == "All" else request.count,
        admin=request.admin_access,
        capacity=named_amounts(request.capacity.requests) if request.capacity else (),
        tolerations=request.tolerations,
        merit=merit,
        resolution=THOUSANDTH if cluster.features.fractional_capacity_range else ONE,
        skips_full=not cluster.features.all_devices_need_room,
    )


def refers_to(names: Sequence[str], option: Option) -> bool:
    """Whether a constraint or configuration with these request names applies. None means all."""
    return not names or option.name in names or option.name.partition("/")[0] in names


@lru_cache(maxsize=16384)
def selects(expressions: tuple[str, ...], device: Traits) -> bool:
    """Raises PluginError if a selector fails."""
    if not expressions:
        return True
    # Imported here, since the CEL library is large and most clusters never need it.
    from berth.plugins.dynamic_resources.selectors import compiled

    return all(compiled(expression).matches(device) for expression in expressions)


def surely_selects(expressions: tuple[str, ...], device: Traits) -> bool:
    with contextlib.suppress(PluginError):
        return selects(expressions, device)
    return False


def consumption(option: Option, device: Traits) -> Share | None:
    """None if the device's capacities rule the option out, even when it is idle."""
    if not (option.capacity or device.multiple):
        return ()
    return _consumption(option.capacity, option.resolution, device)


@lru_cache(maxsize=16384)
def _consumption(capacity: NamedAmounts, resolution: int, device: Traits) -> Share | None:
    asked = dict(capacity)
    amounts = [limit.consumed_by(asked.pop(limit.name, None), resolution) for limit in device.limits]
    share = tuple([amount for amount in amounts if amount is not None])
    if asked or len(share) < len(amounts):
        return None
    return share if device.multiple else ()


def barring(option: Option, slot: Slot) -> list[DeviceTaint]:
    """The device's taints that the option does not tolerate."""
    return [
        each
        for each in slot.taints
        if not any(toleration.tolerates(each.taint) for toleration in option.tolerations)
        and surely_selects(each.where, slot.traits)
    ]


def share_for(option: Option, slot: Slot) -> Share | None:
    """None if the option may not have the device, whoever else uses it."""
    if slot.obstacle or not selects(option.selectors, slot.traits) or (slot.taints and barring(option, slot)):
        return None
    return consumption(option, slot.traits)


def within(share: Share, left: Sequence[int]) -> bool:
    return all(map(int.__le__, share, left))


def can_draw(slot: Slot, counters: Sequence[int]) -> bool:
    return slot.is_drawing or all(amount <= counters[index] for index, amount in slot.draws)
