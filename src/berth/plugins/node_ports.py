"""Keeps two pods from using one host port."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from berth.framework.plugin import Filter, Plugin, Reads, Reason
from berth.model.pod import Pod
from berth.model.shape import HostPort, Shape
from berth.state.cluster import Cluster
from berth.state.columns import Mask
from berth.state.events import EventType
from berth.state.selection import Selection

_TAKEN = Reason("node(s) didn't have free ports for the requested pod ports", (EventType.ROOM_FREED,))


class NodePorts(Plugin):
    def filters(self, pod: Shape, cluster: Cluster) -> Sequence[Filter]:
        return (_PortsFree(pod.ports),) if pod.ports else ()


@dataclass(frozen=True)
class _PortsFree(Filter):
    reads = Reads.USAGE
    ports: tuple[HostPort, ...]

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        clashes = np.zeros(len(nodes.table))
        for port in self.ports:
            for users in nodes.cluster.census.clashing(port):
                clashes[users.rows] += users.counts
        supposed = nodes.supposed(self, self._clashes)
        yield _TAKEN, (clashes[nodes.rows] if supposed is None else clashes[nodes.rows] + supposed) > 0

    def _clashes(self, other: Pod) -> int:
        return sum(used.clashes_with(port) for used in other.shape.ports for port in self.ports)
