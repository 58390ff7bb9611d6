"""Chooses again for a gang's earlier members, where their choice of devices leaves a later one with none."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from berth.framework.plugin import PluginError
from berth.model.devices import DeviceClaim
from berth.plugins.dynamic_resources.allocation import allocation_of, named
from berth.plugins.dynamic_resources.allocator import TIMED_OUT, Choices, allocate
from berth.plugins.dynamic_resources.availability import Availability
from berth.plugins.dynamic_resources.demands import Demand, demand_of
from berth.state.assignments import Assignment
from berth.state.cluster import Cluster
from berth.state.grants import Grant
from berth.state.inventory import SHARED, Published, Reach, Stock, Supply
from berth.state.nodes import NodeInfo
from berth.state.steps import CreateClaim, ReserveClaim, Step

#: So many claims are chosen for together, on so many nodes that differ.
MAX_CLAIMS, MAX_NODES = 32, 16


@dataclass(eq=False)
class _Movable:
    """A claim whose devices were chosen in this trial, with the steps and nodes of the pods that use it."""

    grant: Grant
    claim: DeviceClaim
    occasion: str
    steps: list[ReserveClaim | CreateClaim] = field(default_factory=list)
    hosts: dict[NodeInfo, None] = field(default_factory=dict)

    def is_stuck_on(self, host: NodeInfo) -> bool:
        """Whether it needs as many of that node's devices, whole, however it chooses."""
        return host in self.hosts and not self.grant.shares and all(e.exactly for e in self.claim.requests)


def ways_for(
    cluster: Cluster, availability: Availability, earlier: Sequence[Assignment]
) -> Iterator[Mapping[Step, Step]]:
    """Each leaves some node able to serve the wish that `availability` is for."""
    ledger, movable = cluster.devices, _movable(cluster, earlier)
    order = {grant: index for index, grant in enumerate(movable)}
    hosts = list(dict.fromkeys(host for each in movable.values() for host in each.hosts))
    held = filter(None, (ledger.slices.devices.get(each) for grant in movable for each in grant.devices))
    if any(each.node == SHARED or any(len(c.nodes) > 1 for c in each.draws) for each in held):
        hosts += [host for host in cluster.nodes.by_name.values() if host.node]
    tried: set[Hashable] = set()
    for host in dict.fromkeys(hosts):
        own = ledger.supply(host)
        in_the_way = {each.id for each in own.devices}.union(*[each.drawers for each in own.counters])
        grants = {grant for each in in_the_way for grant in ledger.grants.on.get(each, ()) if grant in order}
        rivals = [movable[each] for each in sorted(grants, key=order.__getitem__)[:MAX_CLAIMS]]
        is_full = not any(slot.free or slot.traits.multiple for slot in own.stock.slots)
        if not rivals or (is_full and all(each.is_stuck_on(host) for each in rivals)):
            continue
        demands = [*[demand_of(each.claim, cluster) for each in rivals], *availability.demands_on(host)]
        (devices, stock, _), reach = _pooled(cluster, rivals, host)
        problem = tuple(demands), stock, (*reach, *reach[-1:] * len(demands))
        if problem not in tried:
            tried.add(problem)
            if choices := _solve(*problem):
                way: dict[Step, Step] = {}
                for each, chosen in zip(rivals, choices, strict=False):
                    node = next(iter(each.hosts)).name
                    allocation = allocation_of(
                        each.claim, named(chosen, devices), node, each.occasion, cluster
                    )
                    way |= {step: replace(step, allocation=allocation) for step in each.steps}
                yield way
            if len(tried) == MAX_NODES:
                return


def _movable(cluster: Cluster, earlier: Sequence[Assignment]) -> dict[Grant, _Movable]:
    """Not the claims that an object, or a step outside this trial, also has devices for."""
    found: dict[Grant, _Movable] = {}
    for each in earlier:
        for step in [step for step in each.steps if isinstance(step, ReserveClaim | CreateClaim)]:
            grant = cluster.devices.grants.find(step.owner, step.allocation)
            assert grant
            if isinstance(step, ReserveClaim):
                found.setdefault(grant, _Movable(grant, step.claim.spec.devices, step.claim.version))
            else:
                found[grant] = _Movable(grant, DeviceClaim(step.requests), step.pod_uid)
            found[grant].steps.append(step)
            found[grant].hosts[each.host] = None
    return {grant: each for grant, each in found.items() if grant.attested == len(each.steps)}


def _pooled(
    cluster: Cluster, rivals: Sequence[_Movable], host: NodeInfo
) -> tuple[Supply, list[frozenset[int]]]:
    """The devices of all their nodes as if the rivals had none, and the positions that each could use."""
    ledger, groups = cluster.devices, [*[list(each.hosts) for each in rivals], [host]]
    published: dict[NodeInfo, list[Published]] = {}
    for each in dict.fromkeys(each for group in groups for each in group):
        far = ledger.slices.shared(each.row)
        published[each] = [*ledger.published.on(each.name), *(far.published if far else ())]
    everything = Reach(dict.fromkeys(each for own in published.values() for each in own))
    supply = everything.supply(ledger.grants, ledger.grants.freed | {each.grant for each in rivals})
    position = {device: index for index, device in enumerate(supply.devices)}
    reached = {each: {position[d] for p in own for d in p.devices} for each, own in published.items()}
    bound = {index for device, index in position.items() if device.spec.binds_to_node}
    common = [set.intersection(*[reached[each] for each in group]) for group in groups]
    return supply, [frozenset(c - bound if len(g) > 1 else c) for c, g in zip(common, groups, strict=True)]


def _solve(demands: Sequence[Demand], stock: Stock, reach: Sequence[frozenset[int]]) -> Choices | None:
    requests = [options for demand in demands for options in demand.requests]
    fewest = sum(min(0 if each.admin else each.count or 1 for each in options) for options in requests)
    if fewest > sum(len(requests) if slot.traits.multiple else 1 for slot in stock.slots if slot.free):
        return None
    try:
        outcome = allocate(demands, stock, reach)
        if TIMED_OUT in outcome.remarks and any(len(options) > 1 for options in requests):
            # Too many first choices would have to give way, and last choices tend to ask the least.
            humble = [Demand(tuple([each[::-1] for each in d.requests]), d.constraints) for d in demands]
            outcome = allocate(humble, stock, reach)
    except PluginError:
        return None
    return outcome.assignment
