"""Keeps pods off nodes with taints that they do not tolerate, and away from PreferNoSchedule ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from berth.framework.plugin import MAX_SCORE, Filter, Plugin, Reads, Reason, Scorer
from berth.framework.scaling import share_of_highest
from berth.model.api import Taint, Toleration
from berth.model.shape import Shape
from berth.state.cluster import Cluster
from berth.state.columns import Floats, Ints, Mask
from berth.state.events import EventType
from berth.state.selection import Selection

HARD_EFFECTS = ("NoSchedule", "NoExecute")
_SOFT_EFFECTS = ("PreferNoSchedule",)
_TAINTED = Reason("node(s) had untolerated taint(s)", (EventType.NODE_TAINTS,), unresolvable=True)


def untolerated(nodes: Selection, tolerations: tuple[Toleration, ...], effects: tuple[str, ...]) -> Ints:
    def count(taints: tuple[Taint, ...]) -> int:
        return sum(t.effect in effects and not any(each.tolerates(t) for each in tolerations) for t in taints)

    return nodes.table.taints.measure((tolerations, effects), count, nodes.rows)


class TaintToleration(Plugin):
    def filters(self, pod: Shape, cluster: Cluster) -> Sequence[Filter]:
        return (
            ()
            if cluster.nodes.taint_effects.keys().isdisjoint(HARD_EFFECTS)
            else (_Tolerated(pod.tolerations),)
        )

    def scorer(self, pod: Shape, cluster: Cluster) -> Scorer | None:
        if cluster.nodes.taint_effects.keys().isdisjoint(_SOFT_EFFECTS):
            return None
        return _FewestTaints(pod.tolerations)


@dataclass(frozen=True)
class _Tolerated(Filter):
    reads = Reads.NODE
    tolerations: tuple[Toleration, ...]

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        yield _TAINTED, untolerated(nodes, self.tolerations, HARD_EFFECTS) > 0


@dataclass(frozen=True)
class _FewestTaints(Scorer):
    reads = Reads.CLUSTER
    tolerations: tuple[Toleration, ...]

    def scores(self, nodes: Selection) -> Floats:
        return MAX_SCORE - share_of_highest(
            untolerated(nodes, self.tolerations, _SOFT_EFFECTS).astype(np.float64)
        )
