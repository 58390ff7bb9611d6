"""Holds back pods that ask for something Berth cannot honour. Every profile has this plugin."""

from collections.abc import Sequence

from berth.framework.plugin import UNSUPPORTED, Filter, Plugin, Reason, Veto
from berth.model.shape import Shape
from berth.state.cluster import Cluster


class UnsupportedFields(Plugin):
    def filters(self, pod: Shape, cluster: Cluster) -> Sequence[Filter]:
        if not pod.unsupported:
            return ()
        text = f"Berth does not support {pod.unsupported}, and will not bind the pod without honouring it"
        return (Veto(Reason(text, (), unresolvable=True, condition=UNSUPPORTED)),)
