"""Which nodes can serve some claims. Kept for each distinct need, and patched as devices come and go."""

from collections.abc import Hashable, Sequence, Set

import numpy as np
from msgspec.structs import replace

from berth.framework.plugin import PluginError
from berth.model.base import Value
from berth.model.claims import ContainerAsk
from berth.model.devices import DeviceClaim, DeviceId
from berth.plugins.dynamic_resources.allocation import Chosen, named
from berth.plugins.dynamic_resources.allocator import Choices, allocate
from berth.plugins.dynamic_resources.demands import Demand, demand_of
from berth.plugins.dynamic_resources.extended import extended_requests
from berth.state.cluster import Cluster
from berth.state.columns import Cache, Categories, Floats
from berth.state.grants import Grant
from berth.state.inventory import Stock
from berth.state.nodes import NodeInfo
from berth.state.supply_watch import SupplyWatch


class Wish(Value):
    """All that a pod wants allocated."""

    demands: tuple[Demand, ...]
    #: Requests for extended resources that some class serves.
    asks: tuple[ContainerAsk, ...]


class Verdict(Value):
    """Why a node cannot serve a wish."""

    remarks: frozenset[str] = frozenset()
    error: str = ""
    #: It reaches an invalid pool.
    invalid: bool = False
    #: Some of its devices are in use, so that it might do without their pods.
    busy: bool = False


class Availability:
    """Valid until the cluster's revision changes."""

    def __init__(self, wish: Wish, cluster: Cluster) -> None:
        self._wish = wish
        self._cluster = cluster
        self._resources = list(dict.fromkeys(ask.resource for ask in wish.asks))
        options = [option for demand in wish.demands for each in demand.requests for option in each]
        self._has_lists = any(option.merit for option in options)
        #: Then a device that was in its way may cease to be, by filling up.
        self.skips_full_devices = any(option.count is None and option.skips_full for option in options)
        #: No value where the wish can be served.
        self.verdicts: Categories[Verdict] = Categories(len(cluster.nodes))
        #: Where it can, the sum of the merits of the alternatives that serve it.
        self.merits: Floats = np.zeros(len(cluster.nodes))
        self._outcomes: Cache[Hashable, Choices | Verdict] = Cache(4096)
        self._demands: dict[tuple[str, ...], list[Demand]] = {(): list(wish.demands)}
        self._watch = SupplyWatch(cluster)

    def refresh(self) -> None:
        for host in self._watch.changed():
            outcome = self._on(host)
            self.verdicts.assign(host.row, outcome if isinstance(outcome, Verdict) else None)
            if self._has_lists and not isinstance(outcome, Verdict):
                self.merits[host.row] = sum(option.merit for claim in outcome for option, _ in claim)

    def delegated(self, host: NodeInfo) -> dict[str, str]:
        """The classes of the extended resources that this node does not count by itself."""
        class_for = self._cluster.devices.class_for
        return {each: class_for[each] for each in self._resources if not host.allocatable(each)}

    def demands_on(self, host: NodeInfo) -> list[Demand]:
        """A claim for extended resources comes last."""
        delegated = self.delegated(host)
        if (key := tuple(delegated)) not in self._demands:
            requests, _ = extended_requests(self._wish.asks, delegated)
            self._demands[key] = [*self._wish.demands, demand_of(DeviceClaim(requests), self._cluster)]
        return self._demands[key]

    def serves_without(self, host: NodeInfo, grants: Set[Grant]) -> bool:
        stock = self._cluster.devices.supply(host, grants).stock
        return not isinstance(self._on(host, stock), Verdict)

    def choose(self, host: NodeInfo, prefer: Sequence[DeviceId]) -> list[Chosen]:
        """The devices for each demand, on a node that can serve them. Those to `prefer` are tried first."""
        outcome, (devices, stock, _) = self._on(host), self._cluster.devices.supply(host)
        assert not isinstance(outcome, Verdict)
        if prefer:
            rank = {device: index for index, device in enumerate(prefer)}
            order = sorted(range(len(devices)), key=lambda each: rank.get(devices[each].id, len(rank)))
            # The node was scored for these alternatives, so they stay.
            demands = [
                replace(demand, requests=tuple([(option,) for option, _ in chosen]))
                for demand, chosen in zip(self.demands_on(host), outcome, strict=True)
            ]
            reordered = replace(stock, slots=tuple([stock.slots[each] for each in order]))
            if preferred := allocate(demands, reordered).assignment:
                outcome, devices = preferred, [devices[each] for each in order]
        return [named(chosen, devices) for chosen in outcome]

    def _on(self, host: NodeInfo, supposed: Stock | None = None) -> Choices | Verdict:
        ledger = self._cluster.devices
        key = supposed or ledger.fingerprint(host)
        if self._resources:
            key = key, *self.delegated(host)
        outcome = self._outcomes.find(key)
        if outcome is None:
            outcome = _judge(self.demands_on(host), supposed or ledger.supply(host).stock)
            self._outcomes.keep(key, outcome)
        return outcome


def _judge(demands: Sequence[Demand], stock: Stock) -> Choices | Verdict:
    try:
        outcome = allocate(demands, stock)
    except PluginError as error:
        return Verdict(error=str(error))
    if outcome.assignment is not None:
        return outcome.assignment
    busy = bool(stock.counters) or any(slot.in_use for slot in stock.slots)
    return Verdict(frozenset(outcome.remarks), invalid=stock.invalid, busy=busy)
