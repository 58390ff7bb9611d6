"""The tree of HyperNodes, as levels of topology."""

import re
from collections.abc import Mapping
from functools import cached_property

from berth.dialects.volcano.objects import HyperNodeSpec, NetworkTopology
from berth.model.base import InputError, at
from berth.model.gangs import Network
from berth.model.node import Node
from berth.model.selectors import Selector


class _Members:
    """Which HyperNode each node, or each HyperNode, is a member of: that of the lowest tier, if several."""

    def __init__(self, specs: Mapping[str, HyperNodeSpec], kind: str) -> None:
        self._specs = specs
        self._exact: dict[str, list[str]] = {}
        self._matching: list[tuple[re.Pattern[str] | Selector, str]] = []
        for name, spec in specs.items():
            for selector in [each.selector for each in spec.members if each.type == kind]:
                if selector.exact_match:
                    self._exact.setdefault(selector.exact_match.name, []).append(name)
                else:
                    with at(f"HyperNode {name}"):
                        self._matching.append((selector.compiled(), name))

    def owner(self, name: str, labels: Mapping[str, str], above: float) -> str | None:
        matching = [
            owner
            for test, owner in self._matching
            if (test.matches(labels) if isinstance(test, Selector) else test.search(name))
        ]
        owners = [(self._specs[each].tier, each) for each in (*self._exact.get(name, ()), *matching)]
        return min((each for each in owners if each[0] > above), default=(0, None))[1]


class Tiers(Network):
    """It works nothing out until a gang asks."""

    def __init__(self, specs: Mapping[str, HyperNodeSpec], unreadable: str) -> None:
        self.specs = specs
        self.unreadable = unreadable
        self._lineages: dict[str, tuple[Mapping[str, str], list[str]]] = {}
        self._parents: dict[str, str | None] = {}
        self.levels = self._tiers = {
            f"HyperNode of tier {tier}": tier for tier in sorted({each.tier for each in specs.values()})[::-1]
        }

    def topology(self, asked: NetworkTopology) -> tuple[str, tuple[str, ...]]:
        """The required level, and the preferred ones. Raises InputError if they cannot be told."""
        limit = asked.highest_tier_allowed
        is_hard = asked.mode != "soft" and (limit is not None or bool(asked.highest_tier_name))
        if is_hard and self.unreadable:
            raise InputError(f"networkTopology: {self.unreadable}")
        # A bad pattern must show here, and not while nodes are judged.
        _ = self._members
        if is_hard and limit is None:
            named = (each.tier for each in self.specs.values() if each.tier_name == asked.highest_tier_name)
            if (limit := next(named, None)) is None:
                raise InputError(f"networkTopology: no HyperNode has the tierName {asked.highest_tier_name}")
        # Above the highest tier, Volcano has one HyperNode for the whole cluster.
        if not is_hard or limit is None or limit > max(self._tiers.values(), default=0):
            return "", tuple(self._tiers)
        if not (allowed := [level for level, tier in self._tiers.items() if tier <= limit]):
            raise InputError(f"networkTopology: no HyperNode has a tier of {limit} or less")
        return allowed[0], tuple(allowed[1:])

    def domain_of(self, node: Node, level: str) -> str | None:
        """The widest HyperNode around it that is of no higher tier."""
        known = self._lineages.get(node.name)
        if known is None or known[0] != node.labels:
            known = self._lineages[node.name] = node.labels, self._lineage(node)
        return next((each for each in known[1] if self.specs[each].tier <= self._tiers[level]), None)

    @cached_property
    def _members(self) -> tuple[_Members, _Members]:
        return _Members(self.specs, "Node"), _Members(self.specs, "HyperNode")

    def _lineage(self, node: Node) -> list[str]:
        """The widest first. Tiers rise along it, so members that make a cycle do no harm."""
        nodes, hyper_nodes = self._members
        lineage, name = list[str](), nodes.owner(node.name, node.labels, -1)
        while name is not None:
            lineage.insert(0, name)
            if name not in self._parents:
                self._parents[name] = hyper_nodes.owner(name, {}, self.specs[name].tier)
            name = self._parents[name]
        return lineage
