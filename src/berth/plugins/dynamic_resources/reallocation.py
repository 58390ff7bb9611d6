"""Chooses again for a gang's earlier members, where their choice of devices leaves a later one with none."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from berth.framework.plugin import PluginError
from berth.model.devices import DeviceClaim
from berth.plugins.dynamic_resources.allocation import allocation_of
from berth.plugins.dynamic_resources.allocator import TIMED_OUT, Choices, Demand, allocate
from berth.plugins.dynamic_resources.availability import Availability, demand_of
from berth.state.assignments import Assignment
from berth.state.cluster import Cluster
from berth.state.inventory import Device, Stock
from berth.state.nodes import NodeInfo
from berth.state.steps import CreateClaim, ReserveClaim, Step

#: So many claims are chosen for together, on so many nodes that differ.
MAX_CLAIMS, MAX_NODES = 32, 16


@dataclass(eq=False)
class _Chosen:
    """A claim whose devices were chosen in this trial, with the steps and nodes of the pods that use it."""

    claim: DeviceClaim
    steps: list[ReserveClaim | CreateClaim] = field(default_factory=list)
    hosts: list[NodeInfo] = field(default_factory=list)


def ways_for(
    cluster: Cluster, availability: Availability, earlier: Sequence[Assignment]
) -> Iterator[Mapping[Step, Step]]:
    """Each leaves some node able to serve the need that `availability` is for."""
    by_device = {
        device: each for each in _movable(cluster, earlier) for device in each.steps[0].allocation.taken
    }
    availability.refresh()
    hosts = list(dict.fromkeys(host for each in by_device.values() for host in each.hosts))
    if any(device.id in by_device for device in availability.shared_devices()):
        hosts += [host for host in cluster.nodes.by_name.values() if host.node]
    tried: set[Hashable] = set()
    for host in hosts:
        own, _ = availability.stock_on(host)
        rivals = list(dict.fromkeys(by_device[each.id] for each in own if each.id in by_device))[:MAX_CLAIMS]
        demands = [*[demand_of(each.claim, cluster) for each in rivals], *availability.demands_on(host)]
        devices, stock, reach = _pooled(availability, [*[each.hosts for each in rivals], [host]])
        freed = {device for each in rivals for device in each.steps[0].allocation.taken}
        states = [
            (t, free or d.id in freed, why) for d, (t, free, why) in zip(devices, stock.devices, strict=True)
        ]
        problem = tuple(demands), Stock(tuple(states), stock.incomplete), (*reach, *reach[-1:] * len(demands))
        if rivals and problem not in tried and len(tried) < MAX_NODES:
            tried.add(problem)
            if choices := _solve(*problem):
                classes = cluster.devices.classes
                yield {
                    step: replace(step, allocation=allocation_of(each.claim, chosen, devices, classes))
                    for each, chosen in zip(rivals, choices, strict=False)
                    for step in each.steps
                }


def _movable(cluster: Cluster, earlier: Sequence[Assignment]) -> list[_Chosen]:
    """Not the claims that an object, or a step outside this trial, also has devices for."""
    found: dict[Hashable, _Chosen] = {}
    for each in earlier:
        for step in each.steps:
            if isinstance(step, CreateClaim):
                found[step] = _Chosen(DeviceClaim(step.requests), [step], [each.host])
            elif isinstance(step, ReserveClaim):
                chosen = found.setdefault(step.claim.key, _Chosen(step.claim.spec.devices))
                chosen.steps.append(step)
                chosen.hosts.append(each.host)
    taken = cluster.devices.taken
    return [e for e in found.values() if all(taken[d] == len(e.steps) for d in e.steps[0].allocation.taken)]


def _pooled(
    availability: Availability, groups: Sequence[Sequence[NodeInfo]]
) -> tuple[list[Device], Stock, list[frozenset[int]]]:
    """The devices of all the nodes, and for each group the positions of those that all its nodes reach."""
    stocks = {host: availability.stock_on(host) for hosts in groups for host in hosts}
    states = {d: state for own, stock in stocks.values() for d, state in zip(own, stock.devices, strict=True)}
    position = {device: index for index, device in enumerate(states)}
    reached = {host: frozenset(position[device] for device in own) for host, (own, _) in stocks.items()}
    reach = [frozenset.intersection(*[reached[host] for host in hosts]) for hosts in groups]
    return list(states), Stock(tuple(states.values()), any(s.incomplete for _, s in stocks.values())), reach


def _solve(demands: Sequence[Demand], stock: Stock, reach: Sequence[frozenset[int]]) -> Choices | None:
    requests = [options for demand in demands for options in demand.requests]
    fewest = sum(min(0 if each.admin else each.count or 1 for each in options) for options in requests)
    if fewest > sum(free for _, free, _ in stock.devices):
        return None
    try:
        outcome = allocate(demands, stock, reach)
        if TIMED_OUT in outcome.remarks:
            # Too many first choices would have to give way, and last choices tend to ask the least.
            humble = [Demand(tuple([each[::-1] for each in d.requests]), d.constraints) for d in demands]
            outcome = allocate(humble, stock, reach)
    except PluginError:
        return None
    return outcome.assignment
