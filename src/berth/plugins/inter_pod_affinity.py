"""Keeps pods near, or away from, other pods."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Annotated

import numpy as np
from msgspec import Meta

from berth.framework.plugin import MAX_SCORE, Filter, Lack, Plugin, Reads, Reason, Scorer
from berth.model.base import Setting
from berth.model.pod import Pod
from berth.model.selectors import Identity, PodQuery
from berth.model.shape import PodPreference, PodTerm, Shape
from berth.state.cluster import Cluster
from berth.state.columns import Floats, Mask, Tally
from berth.state.events import EventType, PodArrived, PodLeft, RepellerLeft, Topic
from berth.state.selection import Selection

# Any of these can move pods into or out of a domain, or a term's reach.
_REGROUPED = (EventType.NODE_ADDED, EventType.NODE_REMOVED, EventType.NODE_LABELS, EventType.NAMESPACE_LABELS)


class InterPodAffinityArgs(Setting):
    hard_pod_affinity_weight: Annotated[int, Meta(ge=0, le=100)] = 1
    ignore_preferred_terms_of_existing_pods: bool = False


class InterPodAffinity(Plugin):
    def __init__(self, args: InterPodAffinityArgs) -> None:
        self._args = args

    def filters(self, pod: Shape, cluster: Cluster) -> Sequence[Filter]:
        rules: list[Filter] = []
        if pod.affinity:
            partners = reduce(PodQuery.__and__, [term.pods for term in pod.affinity])
            rules.append(_Near(pod.identity, partners, tuple({term.topology_key for term in pod.affinity})))
        if pod.anti_affinity:
            rules.append(_Apart(pod.anti_affinity))
        return [*rules, _NotRepelled(pod.identity)]

    def scorer(self, pod: Shape, cluster: Cluster) -> Scorer | None:
        if self._args.ignore_preferred_terms_of_existing_pods and not pod.pod_preferences:
            return None
        return _Attraction(pod.identity, pod.pod_preferences, self._args.hard_pod_affinity_weight)


def _in_domain(nodes: Selection, pods: Tally, topology_key: str) -> Floats:
    """How many of some pods share each node's value of a label."""
    domains = nodes.table.label(topology_key)
    counts = pods.by_domain(domains)
    counts[0] = 0
    return counts.take(domains.codes[nodes.rows])


def _has_key(nodes: Selection, topology_key: str) -> Mask:
    return nodes.table.label(topology_key).codes[nodes.rows] > 0


def _matches_in_domain(nodes: Selection, query: PodQuery, topology_key: str) -> Floats:
    counts = _in_domain(nodes, nodes.cluster.census.matching(query), topology_key)
    supposed = nodes.supposed_matches(query)
    return counts if supposed is None else counts + supposed * _has_key(nodes, topology_key)


@dataclass(frozen=True)
class _Near(Filter):
    reads = Reads.CLUSTER
    pod: Identity
    #: A placed pod counts only if it matches every term.
    partners: PodQuery
    topology_keys: tuple[str, ...]

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        near = np.all(
            [_matches_in_domain(nodes, self.partners, key) > 0 for key in self.topology_keys], axis=0
        )
        if self.partners.matches(self.pod, nodes.cluster.namespaces):
            near |= self._would_be_first(nodes)
        helped_by = (PodArrived(self.partners), PodLeft(self.partners), *_REGROUPED)
        text = "node(s) didn't match pod affinity rules"
        yield Reason(text, helped_by, unresolvable=True, lack=Lack.POD_AFFINITY), ~near

    def _would_be_first(self, nodes: Selection) -> Mask:
        """The first of a set of pods that want each other may start wherever every key is present."""
        placed = nodes.cluster.census.matching(self.partners)
        in_a_domain = np.any(
            [_has_key(Selection(nodes.cluster, placed.rows), key) for key in self.topology_keys], 0
        )
        supposed = nodes.supposed_matches(self.partners)
        partners = placed.counts[in_a_domain].sum() + (0 if supposed is None else supposed)
        first: Mask = np.all([_has_key(nodes, key) for key in self.topology_keys], axis=0) & (partners == 0)
        return first


@dataclass(frozen=True)
class _Apart(Filter):
    reads = Reads.CLUSTER
    terms: tuple[PodTerm, ...]

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        crowded = [_matches_in_domain(nodes, term.pods, term.topology_key) > 0 for term in self.terms]
        helped_by: tuple[Topic, ...] = (*[PodLeft(term.pods) for term in self.terms], *_REGROUPED)
        yield (
            Reason("node(s) didn't match pod anti-affinity rules", helped_by),
            reduce(np.logical_or, crowded),
        )


@dataclass(frozen=True)
class _NotRepelled(Filter):
    reads = Reads.CLUSTER
    pod: Identity

    def is_idle(self, cluster: Cluster) -> bool:
        return not (cluster.held_repellers or cluster.census.repelling.about(self.pod))

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        repellers = [
            _in_domain(nodes, carriers, carried.term.topology_key)
            for carried, carriers in nodes.cluster.census.repelling.about(self.pod)
        ]
        if not (repellers or nodes.cluster.held_repellers):
            return
        if (
            supposed := nodes.supposed(self, lambda other: self._repulsions(nodes.cluster, other))
        ) is not None:
            repellers.append(supposed.astype(np.float64))
        if repellers:
            helped_by = (RepellerLeft(self.pod), *_REGROUPED)
            reason = Reason("node(s) didn't satisfy existing pods anti-affinity rules", helped_by)
            yield reason, reduce(np.add, repellers) > 0

    def _repulsions(self, cluster: Cluster, other: Pod) -> int:
        if not other.shape.anti_affinity:
            return 0
        node = (cluster.placed.get(other.uid) or cluster.holds[other.uid].host).node
        return sum(
            node is not None
            and term.topology_key in node.labels
            and term.pods.matches(self.pod, cluster.namespaces)
            for term in other.shape.anti_affinity
        )


@dataclass(frozen=True)
class _Attraction(Scorer):
    reads = Reads.CLUSTER
    pod: Identity
    preferences: tuple[PodPreference, ...]
    #: The weight of a placed pod's required affinity for this one.
    required_weight: int

    def is_idle(self, cluster: Cluster) -> bool:
        return not (self.preferences or cluster.census.leaning.about(self.pod))

    def scores(self, nodes: Selection) -> Floats | None:
        census = nodes.cluster.census
        pulls = [(each.weight, census.matching(each.term.pods), each.term) for each in self.preferences]
        for carried, carriers in census.leaning.about(self.pod):
            pulls.append(
                (self.required_weight if carried.weight is None else carried.weight, carriers, carried.term)
            )
        if not pulls:
            return None
        raw = reduce(
            np.add, [weight * _in_domain(nodes, pods, term.topology_key) for weight, pods, term in pulls]
        )
        lowest, highest = raw.min(), raw.max()
        return np.floor(MAX_SCORE * ((raw - lowest) / (highest - lowest))) if highest > lowest else None
