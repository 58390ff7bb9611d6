"""Holds back pods that ask for something Berth cannot honour. Every profile has this plugin."""

from collections.abc import Sequence, Set

from berth.framework.plugin import UNSUPPORTED, Filter, Plugin, Reason, Veto
from berth.model.shape import Shape
from berth.state.cluster import Cluster


class UnsupportedFields(Plugin):
    def __init__(self, left_to_extenders: Set[str]) -> None:
        self._left_to_extenders = left_to_extenders

    def filters(self, pod: Shape, cluster: Cluster) -> Sequence[Filter]:
        # An extender answers for one pod, and cannot say how many members a node has room for.
        uncounted = [name for name in self._left_to_extenders if pod.gang and pod.requests.amount(name)]
        if not uncounted:
            return ()
        text = f"Berth cannot place a gang that asks for {min(uncounted)}, which only an extender counts"
        return (Veto(Reason(text, (), unresolvable=True, condition=UNSUPPORTED)),)
