"""Which nodes can serve some claims. Kept for each distinct need, and patched as devices come and go."""

from collections.abc import Iterator, Sequence

from berth.framework.plugin import PluginError
from berth.model.base import Value
from berth.model.claims import ContainerAsk
from berth.model.devices import DeviceClaim, Request
from berth.plugins.dynamic_resources.allocator import Demand, Option, Outcome, allocate
from berth.plugins.dynamic_resources.extended import extended_requests
from berth.plugins.volume_claims import rows_matching
from berth.state.cluster import Cluster
from berth.state.columns import Cache, Categories
from berth.state.devices import SHARED
from berth.state.inventory import Device, Published, Stock
from berth.state.nodes import NodeInfo


class Need(Value):
    demands: tuple[Demand, ...]
    #: Requests for extended resources that some class serves.
    asks: tuple[ContainerAsk, ...]


class Verdict(Value):
    """Why a node cannot serve a need."""

    remarks: frozenset[str] = frozenset()
    error: str = ""


def demand_of(claim: DeviceClaim, cluster: Cluster) -> Demand:
    def options(request: Request) -> tuple[Option, ...]:
        return tuple(
            Option(
                name=name,
                class_name=each.device_class_name,
                selectors=tuple(
                    s.cel.expression
                    for s in (
                        *cluster.devices.classes[each.device_class_name].spec.selectors,
                        *each.selectors,
                    )
                ),
                count=None if each.allocation_mode == "All" else each.count,
                admin=each.admin_access,
            )
            for name, each in request.alternatives
        )

    return Demand(tuple(map(options, claim.requests)), claim.constraints)


class Availability:
    """Valid until the cluster's revision changes."""

    def __init__(self, need: Need, cluster: Cluster) -> None:
        self._need = need
        self._cluster = cluster
        self._resources = list(dict.fromkeys(ask.resource for ask in need.asks))
        #: No value where the need can be served.
        self.verdicts: Categories[Verdict] = Categories(len(cluster.nodes))
        self._outcomes: Cache[tuple[object, ...], Outcome | str] = Cache(4096)
        self._mark = self._shared_version = -1
        self._shared: list[Published] = []
        self._visible: dict[int, tuple[int, ...]] = {}
        self._shared_stock: dict[tuple[int, ...], tuple[list[Device], Stock]] = {}

    def refresh(self) -> None:
        table = self._cluster.nodes
        changed = table.changed_since(self._mark)
        if self._shared_version != self._cluster.shared_devices_version:
            self._find_shared()
            changed = None
        self._mark = table.mark
        for host in table.by_name.values() if changed is None else {table.hosts[row] for row in changed}:
            outcome = self.on(host)[1]
            if isinstance(outcome, str):
                self.verdicts.assign(host.row, Verdict(error=outcome))
            else:
                self.verdicts.assign(
                    host.row, Verdict(frozenset(outcome.remarks)) if outcome.assignment is None else None
                )

    def delegated(self, host: NodeInfo) -> dict[str, str]:
        """The classes of the extended resources that this node does not count by itself."""
        return {
            each: self._cluster.devices.class_for[each]
            for each in self._resources
            if not host.allocatable(each)
        }

    def on(self, host: NodeInfo) -> tuple[Sequence[Device], Outcome | str]:
        """A node's devices, and the outcome or the error."""
        (near, local), (far, shared) = self._cluster.devices.local_stock(host.name), self._shared_on(host)
        outcome = self._outcomes.find(key := (local, shared, *self.delegated(host)))
        if outcome is None:
            try:
                outcome = allocate(self.demands_on(host), self.stock_on(host)[1])
            except PluginError as error:
                outcome = str(error)
            self._outcomes.keep(key, outcome)
        return near + far if far else near, outcome

    def stock_on(self, host: NodeInfo) -> tuple[list[Device], Stock]:
        (near, local), (far, shared) = self._cluster.devices.local_stock(host.name), self._shared_on(host)
        return near + far, Stock(local.devices + shared.devices, local.incomplete or shared.incomplete)

    def demands_on(self, host: NodeInfo) -> list[Demand]:
        """A claim for extended resources comes last."""
        demands = list(self._need.demands)
        if delegated := self.delegated(host):
            requests, _ = extended_requests(self._need.asks, delegated)
            demands.append(demand_of(DeviceClaim(requests), self._cluster))
        return demands

    def shared_devices(self) -> Iterator[Device]:
        return (device for each in self._shared for device in each.devices)

    def _shared_on(self, host: NodeInfo) -> tuple[list[Device], Stock]:
        visible = self._visible.get(host.row, ())
        if visible not in self._shared_stock:
            self._shared_stock[visible] = self._cluster.devices.stock(
                self._shared[index] for index in visible
            )
        return self._shared_stock[visible]

    def _find_shared(self) -> None:
        self._shared_version = self._cluster.shared_devices_version
        self._shared = list(self._cluster.devices.published.on(SHARED))
        self._shared_stock, self._visible = {}, {}
        for index, each in enumerate(self._shared):
            for row in rows_matching(each.slice.spec.node_selector, self._cluster).tolist():
                self._visible[row] = (*self._visible.get(row, ()), index)
