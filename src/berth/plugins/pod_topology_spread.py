"""Spreads alike pods over the values of a node label."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from berth.framework.plugin import MAX_SCORE, Filter, Lack, Plugin, Reads, Reason, Scorer
from berth.model import api
from berth.model.base import InputError, Setting
from berth.model.node import HOSTNAME, ZONE
from berth.model.selectors import ANY_NODE
from berth.model.shape import Shape, Spread
from berth.plugins.taint_toleration import HARD_EFFECTS, untolerated
from berth.state.cluster import Cluster
from berth.state.columns import Floats, Mask
from berth.state.events import EventType, PodArrived, PodLeft
from berth.state.selection import Selection

_SKEWED = "node(s) didn't match pod topology spread constraints"
_UNLABELLED = Reason(
    f"{_SKEWED} (missing required label)",
    (EventType.NODE_LABELS, EventType.SELECTORS),
    unresolvable=True,
    lack=Lack.TOPOLOGY_LABEL,
)
# Any of these can change which nodes count, and so raise the lowest count.
_DOMAINS_CHANGED = (
    EventType.NODE_ADDED,
    EventType.NODE_REMOVED,
    EventType.NODE_LABELS,
    EventType.NODE_TAINTS,
    EventType.SELECTORS,
)
_SYSTEM_DEFAULTS = (
    api.SpreadConstraint(max_skew=3, topology_key=HOSTNAME, when_unsatisfiable="ScheduleAnyway"),
    api.SpreadConstraint(max_skew=5, topology_key=ZONE, when_unsatisfiable="ScheduleAnyway"),
)


class PodTopologySpreadArgs(Setting):
    default_constraints: tuple[api.SpreadConstraint, ...] = ()
    defaulting_type: Literal["System", "List"] = "System"


def check_constraints(constraints: Sequence[api.SpreadConstraint], field: str) -> None:
    seen = set()
    for index, each in enumerate(constraints):
        policies = {each.node_affinity_policy, each.node_taints_policy}
        faults = {
            "maxSkew must be above 0": each.max_skew <= 0,
            "topologyKey is required": not each.topology_key,
            "whenUnsatisfiable must be DoNotSchedule or ScheduleAnyway": each.when_unsatisfiable
            not in ("DoNotSchedule", "ScheduleAnyway"),
            "a policy must be Honor or Ignore": not policies <= {"Honor", "Ignore"},
            "it repeats an earlier constraint": (each.topology_key, each.when_unsatisfiable) in seen,
        }
        for fault, found in faults.items():
            if found:
                raise InputError(f"{field}[{index}]: {fault}")
        seen.add((each.topology_key, each.when_unsatisfiable))


class PodTopologySpread(Plugin):
    def __init__(self, args: PodTopologySpreadArgs) -> None:
        self._system = args.defaulting_type == "System"
        if self._system and args.default_constraints:
            raise InputError("defaultConstraints: needs defaultingType: List")
        if any(each.label_selector for each in args.default_constraints):
            raise InputError(
                "defaultConstraints: must have no labelSelector, since each pod supplies its own"
            )
        check_constraints(args.default_constraints, "defaultConstraints")
        self._defaults = _SYSTEM_DEFAULTS if self._system else args.default_constraints

    def filters(self, pod: Shape, cluster: Cluster) -> Sequence[Filter]:
        hard = self._constraints(pod, cluster, hard=True)
        return (_WithinSkew(pod, hard),) if hard else ()

    def scorer(self, pod: Shape, cluster: Cluster) -> Scorer | None:
        soft = self._constraints(pod, cluster, hard=False)
        return (
            _LeastCrowded(pod, soft, needs_every_key=bool(pod.spread) or not self._system) if soft else None
        )

    def _constraints(self, pod: Shape, cluster: Cluster, hard: bool) -> tuple[Spread, ...]:
        constraints: Sequence[Spread] = pod.spread
        if not constraints and not (hard and self._system):
            siblings = cluster.selectors.siblings(pod)
            if siblings.requirements:
                constraints = [Spread.of(each, pod.identity.namespace, siblings) for each in self._defaults]
        return tuple([each for each in constraints if each.hard == hard])


def _with_every_key(nodes: Selection, constraints: Sequence[Spread]) -> Mask:
    labelled = nodes.table.present[nodes.rows]
    for constraint in constraints:
        labelled = labelled & (nodes.table.label(constraint.topology_key).codes[nodes.rows] > 0)
    return labelled


def _counted_nodes(cluster: Cluster, pod: Shape, constraint: Spread, among: Mask) -> Mask:
    """The nodes whose pods count, by the constraint's policies."""
    everything = Selection(cluster)
    if constraint.honours_affinity and pod.node_choice is not ANY_NODE:
        among = among & everything.chosen(pod.node_choice)
    if constraint.honours_taints:
        among = among & (untolerated(everything, pod.tolerations, HARD_EFFECTS) == 0)
    return among


def _counts_pods(constraint: Spread) -> bool:
    """An empty selector matches the pod itself, yet counts no others."""
    return bool(constraint.pods.selector.requirements)


def _by_domain(cluster: Cluster, constraint: Spread, counted: Mask) -> Floats:
    domains = cluster.nodes.label(constraint.topology_key)
    if not _counts_pods(constraint):
        return np.zeros(len(domains.values))
    return cluster.census.matching(constraint.pods).by_domain(domains, counted)


class _Layout(NamedTuple):
    """What a constraint needs to know of nodes alone. Pods of any service share it."""

    #: The nodes that lack the label of any of the pod's constraints, and those whose pods count.
    unlabelled: Mask
    counted: Mask
    #: By the label's code: the domains that have such nodes.
    eligible: Mask


@dataclass(frozen=True)
class _WithinSkew(Filter):
    reads = Reads.CLUSTER
    pod: Shape
    constraints: tuple[Spread, ...]

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        # A node gives only its first reason.
        open_ = np.ones(len(nodes), np.bool_)
        for constraint in self.constraints:
            unlabelled = nodes.table.label(constraint.topology_key).codes[nodes.rows] == 0
            yield _UNLABELLED, open_ & unlabelled
            open_ &= ~unlabelled
            skewed = self._skewed(nodes, constraint, self._layout(nodes.cluster, constraint))
            helped_by = (PodArrived(constraint.pods), PodLeft(constraint.pods), *_DOMAINS_CHANGED)
            yield Reason(_SKEWED, helped_by), open_ & skewed
            open_ &= ~skewed

    def refused(self, nodes: Selection) -> Mask | None:
        refused = None
        for constraint in self.constraints:
            layout = self._layout(nodes.cluster, constraint)
            so_far = layout.unlabelled[nodes.rows] if refused is None else refused
            refused = so_far | self._skewed(nodes, constraint, layout)
        return refused

    def _layout(self, cluster: Cluster, constraint: Spread) -> _Layout:
        def lay_out() -> _Layout:
            labelled = _with_every_key(Selection(cluster), self.constraints)
            counted = _counted_nodes(cluster, self.pod, constraint, labelled)
            domains = cluster.nodes.label(constraint.topology_key)
            eligible = np.zeros(len(domains.values), np.bool_)
            eligible[domains.codes[counted]] = True
            return _Layout(~labelled, counted, eligible)

        choice = self.pod.node_choice if constraint.honours_affinity else None
        tolerations = self.pod.tolerations if constraint.honours_taints else None
        keys = [each.topology_key for each in self.constraints]
        return cluster.derive((_Layout, constraint.topology_key, choice, tolerations, *keys), lay_out)

    def _skewed(self, nodes: Selection, constraint: Spread, layout: _Layout) -> Mask:
        cluster, domains = nodes.cluster, nodes.table.label(constraint.topology_key)
        _, counted, eligible = layout
        counts = _by_domain(cluster, constraint, counted)
        among = np.where(eligible, counts, np.inf)
        # Each domain is held against the lowest of the others, which pods supposed in it cannot change.
        lowest = np.zeros(len(counts))
        if np.count_nonzero(eligible) >= constraint.min_domains:
            emptiest = among.argmin()
            lowest[:] = among[emptiest]
            among[emptiest] = np.inf
            lowest[emptiest] = among.min()
        allowed = constraint.max_skew - constraint.pods.matches(self.pod.identity, cluster.namespaces)
        excess, codes = counts - lowest - allowed, domains.codes[nodes.rows]
        supposed = nodes.supposed_matches(constraint.pods) if _counts_pods(constraint) else None
        if supposed is None:
            return (excess > 0).take(codes)
        return excess[codes] + supposed * counted[nodes.rows] > 0


@dataclass(frozen=True)
class _LeastCrowded(Scorer):
    reads = Reads.CLUSTER
    pod: Shape
    constraints: tuple[Spread, ...]
    #: False for the system defaults, so that nodes without a zone still spread by host.
    needs_every_key: bool

    def scores(self, nodes: Selection) -> Floats | None:
        cluster = nodes.cluster
        labelled = _with_every_key(Selection(cluster), self.constraints if self.needs_every_key else ())
        ranked = labelled[nodes.rows]
        if not ranked.any():
            return None
        raw = np.zeros(len(ranked))
        for constraint in self.constraints:
            codes = nodes.table.label(constraint.topology_key).codes[nodes.rows]
            if constraint.topology_key == HOSTNAME:
                domains = int(np.count_nonzero(ranked))
                counts = cluster.census.matching(constraint.pods).column(len(nodes.table))[nodes.rows]
                counts *= _counts_pods(constraint)
            else:
                counts, domains = self._in_domains(nodes, constraint, labelled)
            raw += (counts * math.log(domains + 2) + (constraint.max_skew - 1)) * (codes > 0)
        raw = np.floor(raw + 0.5)
        lowest, highest = raw[ranked].min(), raw[ranked].max()
        if not highest:
            return np.where(ranked, float(MAX_SCORE), 0)
        scores: Floats = np.floor(MAX_SCORE * (highest + lowest - raw) / highest) * ranked
        return scores

    def _in_domains(self, nodes: Selection, constraint: Spread, labelled: Mask) -> tuple[Floats, int]:
        """The count in each node's domain, and how many domains the ranked nodes span."""
        domains = nodes.table.label(constraint.topology_key)
        counts = _by_domain(
            nodes.cluster, constraint, _counted_nodes(nodes.cluster, self.pod, constraint, labelled)
        )
        codes = domains.codes[nodes.rows]
        # Nodes without the label share a domain with those whose value is empty.
        if empty := domains.code_of.get(""):
            counts[empty] += counts[0]
            codes = np.where(codes == 0, empty, codes)
        spanned = np.zeros(len(counts), np.bool_)
        spanned[codes[labelled[nodes.rows]]] = True
        return counts[codes], int(np.count_nonzero(spanned))
