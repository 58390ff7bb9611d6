"""Node selectors and node affinity, the pod's own and those that a profile adds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from berth.framework.plugin import Filter, Lack, Plugin, PluginError, Reads, Reason, Scorer
from berth.framework.scaling import share_of_highest
from berth.model import api
from berth.model.base import InputError, Setting
from berth.model.selectors import ANY_NODE, NodeChoice, NodePreference, node_preferences
from berth.model.shape import Shape
from berth.state.cluster import Cluster
from berth.state.columns import Floats, Mask
from berth.state.events import EventType
from berth.state.selection import Selection

_RELABELLED = (EventType.NODE_LABELS,)
_MISMATCH = Reason("node(s) didn't match Pod's node affinity/selector", _RELABELLED, unresolvable=True)
_ENFORCED = Reason(
    "node(s) didn't match scheduler-enforced node affinity",
    _RELABELLED,
    unresolvable=True,
    lack=Lack.PROFILE_AFFINITY,
)
_NOT_NAMED = Reason("node(s) didn't satisfy plugin(s) [NodeAffinity]", (), unresolvable=True)
_CONFLICT = Reason("pod affinity terms conflict", (), unresolvable=True)


class NodeAffinityArgs(Setting):
    added_affinity: api.NodeAffinity = api.NodeAffinity()


class NodeAffinity(Plugin):
    def __init__(self, args: NodeAffinityArgs) -> None:
        self._enforced = NodeChoice.of({}, args.added_affinity.required)
        self._preferences = node_preferences(args.added_affinity)
        for term in (*(self._enforced.terms or ()), *(each.term for each in self._preferences)):
            if term.fault:
                raise InputError(f"addedAffinity: {term.fault}")

    def filters(self, pod: Shape, cluster: Cluster) -> Sequence[Filter]:
        rules: list[Filter] = []
        if (names := _named_nodes(pod.node_choice)) is not None:
            rules.append(_Named(names))
        for choice, reason in ((self._enforced, _ENFORCED), (pod.node_choice, _MISMATCH)):
            if choice is not ANY_NODE:
                rules.append(_Chosen(choice, reason))
        return rules

    def scorer(self, pod: Shape, cluster: Cluster) -> Scorer | None:
        preferences = self._preferences + pod.node_preferences
        return _Preferred(preferences) if preferences else None


def _named_nodes(choice: NodeChoice) -> frozenset[str] | None:
    """The only nodes that can match, if every term names some, as a DaemonSet pod's does."""
    if not choice.terms:
        return None
    names: frozenset[str] = frozenset()
    for term in choice.terms:
        listed = [each.values for each in term.names if each.operator == "In"]
        if not listed:
            return None
        names |= frozenset.intersection(*listed)
    return names


@dataclass(frozen=True)
class _Named(Filter):
    reads = Reads.NODE
    early = True
    names: frozenset[str]

    def veto(self, cluster: Cluster) -> Reason | None:
        return None if self.names else _CONFLICT

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        yield _NOT_NAMED, ~nodes.table.names.among(self.names, nodes.rows)


@dataclass(frozen=True)
class _Chosen(Filter):
    reads = Reads.NODE
    choice: NodeChoice
    reason: Reason

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        yield self.reason, ~nodes.chosen(self.choice)


@dataclass(frozen=True)
class _Preferred(Scorer):
    reads = Reads.CLUSTER
    preferences: tuple[NodePreference, ...]

    def scores(self, nodes: Selection) -> Floats:
        raw = np.zeros(len(nodes))
        for preference in self.preferences:
            if preference.term.fault:
                raise PluginError(f"preferred node affinity: {preference.term.fault}")
            raw += preference.weight * nodes.matching(preference.term)
        return share_of_highest(raw)
