"""Keeps each sub-group within one domain, in whatever order its members are placed."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from berth.engine.placement.levels import InDomain, OnRows, column_of, domain_of
from berth.engine.placement.planner import admitted_by
from berth.engine.unit import Unit
from berth.framework.plugin import Filter
from berth.model.gangs import Subgroup
from berth.model.pod import Pod
from berth.state.cluster import Cluster
from berth.state.columns import Ints
from berth.state.selection import Selection


class SubgroupRules:
    def __init__(self, cluster: Cluster, unit: Unit, places: Callable[[Pod], Ints]) -> None:
        """`places` says how many such pods each row could take at most."""
        self._cluster = cluster
        self._unit = unit
        self._places = places
        self._in_turn = {pod.uid for pod in unit.pods}
        self._peers: dict[tuple[Subgroup, ...], list[Pod]] = {}
        for pod in (*unit.standing, *unit.pods):
            path = unit.subgroups.get(pod.uid, ())
            for depth in range(len(path)):
                self._peers.setdefault(path[: depth + 1], []).append(pod)

    def rules(self, pod: Pod, outer: Filter | None) -> list[Filter]:
        """They follow from where its peers are placed now."""
        cluster, network, path = self._cluster, self._unit.spec.network, self._unit.subgroups.get(pod.uid, ())
        if path and pod.uid not in self._in_turn:
            return [OnRows(np.zeros(len(cluster.nodes), np.bool_), "a sub-group whose turn has come")]
        rules: list[Filter] = []
        for depth, subgroup in enumerate(path):
            if not (level := subgroup.required_topology):
                continue
            peers = self._peers[path[: depth + 1]]
            chosen = (domain_of(cluster, network, level, each) for each in peers if each.uid != pod.uid)
            if (name := next((each for each in chosen if each is not None), None)) is not None:
                rules.append(InDomain(((level, name),), network, "its sub-group's"))
            else:
                rules.append(self._for_the_first(pod, level, peers, [*filter(None, [outer]), *rules]))
        return rules

    def _for_the_first(self, pod: Pod, level: str, peers: list[Pod], outer: list[Filter]) -> Filter:
        """Domains with room for its like. If there are none, evictions may make it in any."""
        cluster = self._cluster
        codes = column_of(cluster, self._unit.spec.network, level).codes
        alike = Counter(each.shape.requests for each in peers)[pod.shape.requests]
        places = self._places(pod) * admitted_by(outer, Selection(cluster), codes > 0)
        ample = (np.bincount(codes, places) >= alike)[codes]
        if ample.any() and pod.uid not in cluster.holds:
            return OnRows(ample, f"a {level} with room for its sub-group")
        return OnRows(codes > 0, f"any {level}")
