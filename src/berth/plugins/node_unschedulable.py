"""Keeps pods off cordoned nodes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from berth.framework.plugin import Filter, Plugin, Reads, Reason
from berth.model.api import Taint
from berth.model.shape import Shape
from berth.state.cluster import Cluster
from berth.state.columns import Mask
from berth.state.events import EventType
from berth.state.selection import Selection

_CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")
_CORDONED = Reason("node(s) were unschedulable", (EventType.NODE_TAINTS,), unresolvable=True)


class NodeUnschedulable(Plugin):
    def filters(self, pod: Shape, cluster: Cluster) -> Sequence[Filter]:
        if not cluster.nodes.cordons or any(each.tolerates(_CORDON) for each in pod.tolerations):
            return ()
        return (_NotCordoned(),)


@dataclass(frozen=True)
class _NotCordoned(Filter):
    reads = Reads.NODE

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        yield _CORDONED, nodes.table.cordoned[nodes.rows]
