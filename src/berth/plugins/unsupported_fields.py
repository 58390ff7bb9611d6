"""Holds back pods that ask for something Berth cannot honour. Every profile has this plugin."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from berth.framework.plugin import Filter, Plugin, Reads, Reason
from berth.model.shape import Shape
from berth.state.cluster import Cluster
from berth.state.columns import Mask
from berth.state.selection import Selection


class UnsupportedFields(Plugin):
    def filters(self, pod: Shape, cluster: Cluster) -> Sequence[Filter]:
        return (_Refused(pod.unsupported),) if pod.unsupported else ()


@dataclass(frozen=True)
class _Refused(Filter):
    reads = Reads.NODE
    field: str

    def veto(self, cluster: Cluster) -> Reason:
        text = f"Berth does not support {self.field}, and will not bind the pod without honouring it"
        return Reason(text, (), unresolvable=True, condition="Unsupported")

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        yield self.veto(nodes.cluster), nodes.table.present[nodes.rows]
