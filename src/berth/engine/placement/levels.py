"""Levels of topology, whether node labels or a network's tiers, and filters that keep a pod within them."""

from collections.abc import Iterator
from dataclasses import dataclass

from berth.framework.plugin import Filter, Reads, Reason
from berth.model.gangs import Network
from berth.model.pod import Pod
from berth.state.cluster import Cluster
from berth.state.columns import Categories, Mask
from berth.state.events import EventType
from berth.state.selection import Selection


def column_of(cluster: Cluster, network: Network | None, level: str) -> Categories[str]:
    """Each row's domain."""
    table = cluster.nodes
    if network is None or level not in network.levels:
        return table.label(level)
    if (column := cluster.gangs.levels.find(key := (network, level, table.version))) is None:
        cluster.gangs.levels.keep(key, column := Categories(len(table)))
        for host in table.hosts:
            column.assign(host.row, network.domain_of(host.node, level) if host.node else None)
    return column


def domain_of(cluster: Cluster, network: Network | None, level: str, pod: Pod) -> str | None:
    """None unless the pod is placed in one."""
    if (host := cluster.placed.get(pod.uid)) is None:
        return None
    column = column_of(cluster, network, level)
    return column.values[int(column.codes[host.row])]


@dataclass(frozen=True)
class InDomain(Filter):
    reads = Reads.CLUSTER
    #: Levels and their domains. None stands for one that no node is in.
    domains: tuple[tuple[str, str | None], ...]
    network: Network | None
    whose: str = "the gang's"

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        for level, name in self.domains:
            where = f"{self.whose} {level}, {name}" if name is not None else f"any {level}"
            column = column_of(nodes.cluster, self.network, level)
            yield _outside(where), ~column.among(() if name is None else (name,), nodes.rows)


@dataclass(frozen=True, eq=False)
class OnRows(Filter):
    """It holds for one attempt, during which no node comes or goes."""

    reads = Reads.CLUSTER
    inside: Mask
    where: str

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        yield _outside(self.where), ~self.inside[nodes.rows]


def _outside(where: str) -> Reason:
    return Reason(f"node(s) were not in {where}", (EventType.NODE_LABELS,), unresolvable=True)
