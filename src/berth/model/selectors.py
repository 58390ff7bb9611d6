"""Selectors over the labels of pods, namespaces and nodes."""

import re
from collections.abc import Iterable, Mapping
from typing import Self

from berth.model import api
from berth.model.base import Value

Labels = Mapping[str, str]

_INTEGER = re.compile(r"[+-]?0*[0-9]{1,19}")


def _integer(text: str) -> int | None:
    return int(text) if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None


class Requirement(Value):
    key: str
    operator: str
    values: frozenset[str] = frozenset()

    @classmethod
    def of(cls, expression: api.Expression) -> Self:
        return cls(expression.key, expression.operator, frozenset(expression.values))

    @classmethod
    def equal(cls, key: str, value: str) -> Self:
        return cls(key, "In", frozenset((value,)))

    @property
    def fault(self) -> str:
        """Why this requirement is malformed, if it is."""
        match self.operator:
            case "In" | "NotIn":
                return "" if self.values else f"operator {self.operator} needs values"
            case "Exists" | "DoesNotExist":
                return f"operator {self.operator} takes no values" if self.values else ""
            case "Gt" | "Lt":
                return "" if self._bound is not None else f"operator {self.operator} needs one integer"
        return f"{self.operator!r} is not a selector operator"

    @property
    def _bound(self) -> int | None:
        return _integer(next(iter(self.values))) if len(self.values) == 1 else None

    def accepts(self, value: str | None) -> bool:
        """Whether a label with this value, or None for no such label, meets the requirement."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        number, bound = _integer(value or ""), self._bound
        if number is None or bound is None:
            return False
        return number > bound if self.operator == "Gt" else self.operator == "Lt" and number < bound


class Selector(Value):
    """Requirements that must all hold. With none, everything matches."""

    requirements: frozenset[Requirement] = frozenset()

    @classmethod
    def of(cls, selector: api.LabelSelector | None) -> "Selector":
        if selector is None:
            return NOTHING
        expressions = frozenset(map(Requirement.of, selector.match_expressions))
        return cls.of_labels(selector.match_labels) & cls(expressions)

    @classmethod
    def of_labels(cls, labels: Labels) -> "Selector":
        return (
            cls(frozenset([Requirement.equal(*label) for label in labels.items()])) if labels else EVERYTHING
        )

    def __and__(self, other: "Selector") -> "Selector":
        return Selector(self.requirements | other.requirements)

    def narrowed(self, labels: Labels, same: Iterable[str], different: Iterable[str] = ()) -> "Selector":
        """With `matchLabelKeys` and `mismatchLabelKeys` applied for a pod that has these labels."""
        extra = [
            Requirement(key, operator, frozenset((labels[key],)))
            for operator, keys in (("In", same), ("NotIn", different))
            for key in keys
            if key in labels
        ]
        return Selector(self.requirements.union(extra)) if extra else self

    def matches(self, labels: Labels) -> bool:
        return all(requirement.accepts(labels.get(requirement.key)) for requirement in self.requirements)


EVERYTHING = Selector()
NOTHING = Selector(frozenset((Requirement("", "In"),)))


class NodeTerm(Value):
    """Requirements on a node's labels and on its name, which must all hold."""

    labels: Selector
    names: tuple[Requirement, ...] = ()
    fault: str = ""

    @classmethod
    def of(cls, term: api.NodeSelectorTerm) -> Self:
        labels = [Requirement.of(expression) for expression in term.match_expressions]
        names = tuple(Requirement.of(expression) for expression in term.match_fields)
        fault = next((each.fault for each in (*labels, *names) if each.fault), "")
        # An empty or malformed term matches no node.
        if fault or not (labels or names):
            return cls(NOTHING, names, fault)
        return cls(Selector(frozenset(labels)), names)


class NodeChoice(Value):
    """A node selector and required node affinity: all of `labels`, and one of `terms` if there are any."""

    labels: Selector = EVERYTHING
    terms: tuple[NodeTerm, ...] | None = None

    @classmethod
    def of(cls, labels: Labels, required: api.NodeSelector | None) -> "NodeChoice":
        terms = None if required is None else tuple(map(NodeTerm.of, required.node_selector_terms))
        return cls(Selector.of_labels(labels), terms) if labels or required else ANY_NODE


ANY_NODE = NodeChoice()


class NodePreference(Value):
    weight: int
    term: NodeTerm


def node_preferences(affinity: api.NodeAffinity) -> tuple[NodePreference, ...]:
    return tuple(NodePreference(p.weight, NodeTerm.of(p.preference)) for p in affinity.preferred if p.weight)


class Identity:
    """A namespace and labels: all that a selector sees of a pod. Interned, so compared by address."""

    __slots__ = ("__weakref__", "labels", "namespace")

    def __init__(self, namespace: str, labels: Labels) -> None:
        self.namespace = namespace
        self.labels = labels


class NamespaceScope(Value):
    """The namespaces that are named, and those that the selector matches."""

    names: frozenset[str]
    selector: Selector | None = None


class PodQuery(Value):
    """The pods that match a selector and lie in every one of some scopes."""

    selector: Selector
    scopes: tuple[NamespaceScope, ...]
    skips_terminating: bool = False

    @classmethod
    def within(cls, namespace: str, selector: Selector, skips_terminating: bool = False) -> Self:
        return cls(selector, (NamespaceScope(frozenset((namespace,))),), skips_terminating)

    def __and__(self, other: "PodQuery") -> "PodQuery":
        scopes = tuple(dict.fromkeys(self.scopes + other.scopes))
        return PodQuery(self.selector & other.selector, scopes, self.skips_terminating)

    def matches(self, pod: Identity, namespaces: Mapping[str, Labels]) -> bool:
        for scope in self.scopes:
            if pod.namespace not in scope.names and not (
                scope.selector and scope.selector.matches(namespaces.get(pod.namespace, {}))
            ):
                return False
        return self.selector.matches(pod.labels)
