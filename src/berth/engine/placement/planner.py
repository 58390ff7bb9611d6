"""Prepares the rules for a shape, and keeps what node-local rules have said.

Rules that read one node at a time are run over whole columns once, and then only over the rows that
have changed. Shapes with equal local rules share those results.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from random import Random

import numpy as np

from berth.engine.placement.top_rows import TopScoreRows
from berth.framework.plugin import WAITING_FOR_CLAIM, Filter, Packer, Reads, Reason, Scorer, Veto
from berth.framework.profile import Profile
from berth.model.claims import NO_CLAIMS
from berth.model.devices import ResourceClaim
from berth.model.pod import Pod
from berth.model.resources import Amounts
from berth.model.shape import Shape
from berth.model.storage import PersistentVolumeClaim
from berth.state.cluster import Cluster
from berth.state.columns import Cache, Floats, Mask, Rows
from berth.state.events import EventType, ObjectChanged
from berth.state.selection import ALL, Selection

#: These stand in for the names of plugins.
EXTENDERS, HELD_ROOM = "extenders", "HeldRoom"
_KEPT_PLANS, _KEPT_RESULTS = 8192, 128

Weighted = tuple[Scorer, int]
#: Filters in order, each with the name of its plugin.
NamedFilters = list[tuple[str, Filter]]
_LocalRules = tuple[tuple[Filter, ...], tuple[Weighted, ...]]


class _Fixed:
    """What the rules that read nodes alone say. Pods of any size share it."""

    def __init__(self, cluster: Cluster, filters: Iterable[Filter], scorers: list[Weighted]) -> None:
        nodes = Selection(cluster)
        self.admitted = admitted_by(filters, nodes, cluster.nodes.present)
        self.scores = total_score(scorers, nodes, np.zeros(len(cluster.nodes)))
        # The other rows are never admitted, and their scores are never read.
        narrow = 2 * np.count_nonzero(self.admitted) < len(cluster.nodes)
        self.possible: Rows = self.admitted.nonzero()[0] if narrow else ALL


class LocalResults:
    """Which nodes some node-local filters admit, and the sum of some node-local scores."""

    def __init__(self, cluster: Cluster, rules: _LocalRules, fixed: _Fixed) -> None:
        filters, scorers = rules
        self._cluster = cluster
        self._filters = [each for each in filters if each.reads is Reads.USAGE]
        self._scorers = [each for each in scorers if each[0].reads is Reads.USAGE]
        self._fixed = fixed
        self.admitted: Mask = np.zeros(len(cluster.nodes), np.bool_)
        self.scores: Floats = np.zeros(len(cluster.nodes))
        self._mark = -1
        self._top_rows: TopScoreRows | None = None

    def refresh(self) -> None:
        table = self._cluster.nodes
        changed = table.changed_since(self._mark)
        self._mark = table.mark
        rows: Rows
        if changed is None or len(changed) > 16 + len(table) // 8:
            rows, self._top_rows = self._fixed.possible, None
        elif changed:
            rows = slice(changed[0], changed[0] + 1) if len(changed) == 1 else np.array(changed)
        else:
            return
        nodes = Selection(self._cluster, rows)
        self.admitted[rows] = admitted_by(self._filters, nodes, self._fixed.admitted[rows])
        self.scores[rows] = total_score(self._scorers, nodes, self._fixed.scores[rows])
        if self._top_rows and changed and not self._top_rows.take_in(changed):
            self._top_rows = None

    def best(self, random: Random) -> int | None:
        """An admitted row with the top score. Ties are broken at random."""
        row = self._top_rows.draw(random) if self._top_rows else None
        if row is None:
            self._top_rows = TopScoreRows(self.admitted, self.scores)
            row = self._top_rows.draw(random)
        return row


def admitted_by(filters: Iterable[Filter], nodes: Selection, among: Mask) -> Mask:
    for rule in filters:
        refused = rule.refused(nodes)
        if refused is not None:
            among = among & ~refused
    return among


def total_score(scorers: list[Weighted], nodes: Selection, total: Floats) -> Floats:
    for rule, weight in scorers:
        scores = rule.scores(nodes)
        if scores is not None:
            total = total + (scores if weight == 1 else weight * scores)
    return total


@dataclass(slots=True)
class Plan:
    profile: Profile
    named_filters: NamedFilters
    filters: list[Filter]
    cluster_filters: list[Filter]
    cluster_scorers: list[Weighted]
    local_rules: "_Key"
    packer: Packer | None

    def is_local(self, cluster: Cluster) -> bool:
        """Whether its node-local rules alone have anything to say, as things stand."""
        return all(rule.is_idle(cluster) for rule in self.cluster_filters) and all(
            rule.is_idle(cluster) for rule, _ in self.cluster_scorers
        )

    def with_filter(self, name: str, rule: Filter, first: bool) -> "Plan":
        """For one more rule that reads the cluster."""
        named = [(name, rule), *self.named_filters] if first else [*self.named_filters, (name, rule)]
        filters = [each for _, each in named]
        wide = [each for each in filters if each.reads is Reads.CLUSTER]
        return replace(self, named_filters=named, filters=filters, cluster_filters=wide)

    @property
    def node_filters(self) -> tuple[Filter, ...]:
        return tuple([each for each in self.filters if each.reads is Reads.NODE])

    @property
    def takes(self) -> Amounts:
        return next(filter(None, (rule.takes() for rule in self.filters)), ())


class _Key:
    """Local rules, hashed once."""

    __slots__ = ("_hash", "rules")

    def __init__(self, rules: _LocalRules) -> None:
        self.rules = rules
        self._hash = hash(rules)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and self.rules == other.rules


class Planner:
    def __init__(self, cluster: Cluster, profiles: dict[str, Profile]) -> None:
        self._cluster = cluster
        self.profiles = profiles
        #: During one attempt, the further rules that extenders' answers make for some shapes.
        self.advised: Mapping[Shape, tuple[Filter, Scorer]] = {}
        #: Adds the rules that depend on more than a pod's shape.
        self.amend: Callable[[Pod, Plan], Plan] | None = None
        self._revision = cluster.revision
        self._plans: Cache[Shape, Plan] = Cache(_KEPT_PLANS)
        self._results: Cache[_Key, LocalResults] = Cache(_KEPT_RESULTS)
        self._fixed: Cache[_LocalRules, _Fixed] = Cache(_KEPT_RESULTS)

    def for_pod(self, pod: Pod) -> Plan:
        """Its shape's plan, with the rules of its queue. It holds while the pod's claims stay as they are."""
        return self.amend(pod, self.plan(pod.shape)) if self.amend else self.plan(pod.shape)

    def plan(self, pod: Shape) -> Plan:
        plan = self._own_plan(pod)
        if self._cluster.held_claims and (veto := _held_claim(pod, self._cluster)):
            return plan.with_filter(HELD_ROOM, veto, first=True)
        if not (self.advised and pod in self.advised):
            return plan
        rule, scorer = self.advised[pod]
        plan = plan.with_filter(EXTENDERS, rule, first=False)
        return replace(plan, cluster_scorers=[*plan.cluster_scorers, (scorer, 1)])

    def _own_plan(self, pod: Shape) -> Plan:
        if self._revision != self._cluster.revision:
            self._revision = self._cluster.revision
            self._plans.clear()
            self._results.clear()
            self._fixed.clear()
        if pod.claims is not NO_CLAIMS:
            return self._prepare(pod)
        plan = self._plans.find(pod)
        if plan is None:
            self._plans.keep(pod, plan := self._prepare(pod))
        return plan

    def local_results(self, plan: Plan) -> LocalResults:
        results = self._results.find(plan.local_rules)
        if results is None:
            results = LocalResults(self._cluster, plan.local_rules.rules, self._fixed_for(plan))
            self._results.keep(plan.local_rules, results)
        try:
            results.refresh()
        except Exception:
            # It may be half refreshed.
            del self._results[plan.local_rules]
            raise
        return results

    def _fixed_for(self, plan: Plan) -> _Fixed:
        scorers = [each for each in plan.local_rules.rules[1] if each[0].reads is Reads.NODE]
        fixed = self._fixed.find(key := (plan.node_filters, tuple(scorers)))
        if fixed is None:
            self._fixed.keep(key, fixed := _Fixed(self._cluster, key[0], scorers))
        return fixed

    def _prepare(self, pod: Shape) -> Plan:
        cluster, profile = self._cluster, self.profiles[pod.scheduler_name]
        named = [(plugin.name, rule) for plugin in profile.filters for rule in plugin.filters(pod, cluster)]
        named.sort(key=lambda each: not each[1].early)
        filters = [rule for _, rule in named]
        scorers = [(rule, weight) for _, rule, weight in profile.scorers_for(pod, cluster)]
        local_filters = tuple([each for each in filters if each.reads is not Reads.CLUSTER])
        local_scorers = tuple([each for each in scorers if each[0].reads is not Reads.CLUSTER])
        return Plan(
            profile=profile,
            named_filters=named,
            filters=filters,
            cluster_filters=[each for each in filters if each.reads is Reads.CLUSTER],
            cluster_scorers=[each for each in scorers if each[0].reads is Reads.CLUSTER],
            local_rules=_Key((local_filters, local_scorers)),
            packer=next((rule for rule, _ in scorers if isinstance(rule, Packer)), None),
        )


def _held_claim(pod: Shape, cluster: Cluster) -> Veto | None:
    """Whoever first uses a shared claim decides where its volume or devices are, for the holder too."""
    for kind, names in ((ResourceClaim, pod.claims.devices), (PersistentVolumeClaim, pod.claims.volumes)):
        for name in names:
            if holder := cluster.held_claims.get(claim := ObjectChanged(kind, name.key)):
                text = f'claim "{name.name}" is held for {holder.key}'
                return Veto(Reason(text, (claim, EventType.DEVICES), True, WAITING_FOR_CLAIM))
    return None
