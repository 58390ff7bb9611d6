"""What a pod's claims cost, in devices of each class. A share or a partition is its fraction of one."""

from collections.abc import Hashable, Mapping, Sequence
from fractions import Fraction

from berth.model.devices import Allocation, ExactRequest, Request, Result
from berth.model.pod import Pod
from berth.plugins.dynamic_resources.demands import Option, consumption, option_of, surely_selects
from berth.plugins.dynamic_resources.extended import extended_requests
from berth.state.capacity import amount_of
from berth.state.cluster import Cluster
from berth.state.columns import Cache
from berth.state.grants import extended_owner
from berth.state.inventory import Device
from berth.state.steps import CreateClaim, ReserveClaim, Step

#: By the name of the class.
Cost = dict[str, Fraction]

_WHOLE = Fraction(1)


def claim_costs(cluster: Cluster, pod: Pod, steps: Sequence[Step] = ()) -> dict[str, Cost]:
    """By the claim's key, so that one which several pods share can be counted once.

    A claim that is allocated, assumed or in `steps` costs what it was given, and any other the least that it
    could. The claim for the pod's extended resources is under `extended_owner`; until it has devices, the
    least is what it would cost on a node that counts none of those resources by itself.
    """
    ledger, costs = cluster.devices, dict[str, Cost]()
    planned = {each.owner: each for each in steps if isinstance(each, ReserveClaim | CreateClaim)}
    for name in pod.shape.claims.devices:
        if claim := ledger.claims.get(name.key):
            step, requests = planned.get(name.key), claim.spec.devices.requests
            allocation = ledger.allocation(claim) or (step.allocation if step else None)
            costs[name.key] = (
                _given(cluster, requests, allocation) if allocation else _least(cluster, requests)
            )
    owner = extended_owner(pod.uid)
    grants = (each for each in ledger.grants.of_consumer.get(pod.uid, ()) if each.owner == owner)
    if extended := planned.get(owner) or next(grants, None):
        costs[owner] = _given(cluster, extended.requests, extended.allocation)
    elif asks := [ask for ask in pod.shape.container_asks if ask.resource in ledger.class_for]:
        classes = {ask.resource: ledger.class_for[ask.resource] for ask in asks}
        costs[owner] = _least(cluster, extended_requests(asks, classes)[0])
    return costs


def least_cost(cluster: Cluster, request: ExactRequest) -> Fraction:
    return cluster.derive(_Prices, lambda: _Prices(cluster)).least(request)


def fraction_of(device: Device, consumed: Mapping[str, int] | None) -> Fraction:
    """A share is as large as its largest part of any capacity. None stands for the whole device."""
    if consumed is None:
        return device.fraction
    parts = [Fraction(consumed.get(each.name, 0), each.total) for each in device.traits.limits if each.total]
    return device.fraction * min(max(parts, default=_WHOLE), _WHOLE)


def _given(cluster: Cluster, requests: Sequence[Request], allocation: Allocation) -> Cost:
    classes = {name: each.device_class_name for request in requests for name, each in request.alternatives}
    cost: Cost = {}
    for result in allocation.devices.results:
        if not result.admin_access and (name := classes.get(result.request)):
            cost[name] = cost.get(name, 0) + _fraction_given(cluster, result)
    return cost


def _fraction_given(cluster: Cluster, result: Result) -> Fraction:
    if (device := cluster.devices.slices.devices.get(result.id)) is None:
        return _WHOLE
    consumed = {name: amount_of(quantity) for name, quantity in result.consumed_capacity.items()}
    return fraction_of(device, consumed if result.share_id else None)


def _least(cluster: Cluster, requests: Sequence[Request]) -> Cost:
    """A request whose alternatives differ in class need not cost anything of either."""
    cost = Cost()
    for request in requests:
        alternatives = [each for _, each in request.alternatives]
        if len({each.device_class_name for each in alternatives}) == 1 and not alternatives[0].admin_access:
            name = alternatives[0].device_class_name
            cost[name] = cost.get(name, 0) + min(least_cost(cluster, each) for each in alternatives)
    return cost


class _Prices:
    """The least that requests can cost, on any device that is published."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._version = -1
        #: Shared and partitioned devices, grouped so that a request costs the same on all in a group.
        self._groups: dict[Hashable, list[Device]] = {}
        self._known: Cache[Option, Fraction] = Cache(1024)

    def least(self, request: ExactRequest) -> Fraction:
        count = 1 if request.allocation_mode == "All" else request.count
        self._catch_up()
        if not (self._groups and request.device_class_name in self._cluster.devices.classes):
            return Fraction(count)
        option = option_of("", request, self._cluster)
        if (price := self._known.find(option)) is None:
            self._known.keep(option, price := self._cheapest(option))
        return count * price

    def _catch_up(self) -> None:
        slices = self._cluster.devices.slices
        if self._version != slices.version:
            self._version, self._groups = slices.version, {}
            self._known.clear()
            for device in slices.devices.values():
                if device.traits.multiple or device.draws:
                    key = device.fraction, device.traits.multiple, device.traits.limits
                    self._groups.setdefault(key, []).append(device)

    def _cheapest(self, option: Option) -> Fraction:
        least = _WHOLE
        for devices in self._groups.values():
            traits = devices[0].traits
            if (share := consumption(option, traits)) is not None:
                consumed = dict(zip([each.name for each in traits.limits], share, strict=False))
                price = fraction_of(devices[0], consumed if traits.multiple else None)
                if price < least and any(surely_selects(option.selectors, each.traits) for each in devices):
                    least = price
        return least
