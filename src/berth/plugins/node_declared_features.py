"""Keeps pods off the nodes whose kubelets do not declare the features that the pods use."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from berth.framework.plugin import Filter, Plugin, Reads, Reason
from berth.model.shape import Shape
from berth.state.cluster import Cluster
from berth.state.columns import Mask
from berth.state.events import EventType
from berth.state.selection import Selection

_UNDECLARED = Reason(
    "node(s) didn't match Pod's required features", (EventType.NODE_TAINTS,), unresolvable=True
)


class NodeDeclaredFeatures(Plugin):
    def filters(self, pod: Shape, cluster: Cluster) -> Sequence[Filter]:
        if not (pod.node_features and cluster.features.declared_features):
            return ()
        in_use = cluster.features.declared_features_always or cluster.nodes.declared_features.code_of
        return (_Declares(pod.node_features),) if in_use else ()


@dataclass(frozen=True)
class _Declares(Filter):
    reads = Reads.NODE
    needed: frozenset[str]

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        column = nodes.table.declared_features
        yield _UNDECLARED, column.measure(self.needed, self.needed.issubset, nodes.rows) == 0
