"""The rows that a rule is asked about: all of them, a few, or some with pods supposed added or gone."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from berth.model.pod import Pod
from berth.model.selectors import NodeChoice, NodeTerm, PodQuery, Requirement, Selector
from berth.model.shape import Shape
from berth.state.columns import Categories, Ints, Mask, Rows
from berth.state.nodes import TOO_MUCH, NodeInfo

if TYPE_CHECKING:
    from berth.state.cluster import Cluster

ALL = slice(None)


class Selection:
    """Every array that a selection returns has one entry for each of its rows, and must not be changed."""

    __slots__ = ("cluster", "rows", "table")

    def __init__(self, cluster: "Cluster", rows: Rows = ALL) -> None:
        self.cluster = cluster
        self.table = cluster.nodes
        self.rows = rows

    def __len__(self) -> int:
        return len(self.table.present[self.rows])

    def free(self, resource: str) -> Ints:
        return self.table.resource(resource).free[self.rows]

    def supposed(self, key: Hashable, measure: Callable[[Pod], int]) -> Ints | None:
        """By how much the sum of `measure` over each row's pods is supposed to differ; `key` names it."""
        return None

    def occupants(self, wanted: Mask) -> Iterator[tuple[int, NodeInfo, list[Pod]]]:
        """The position, host and pods of some rows, for a rule that must look at pods one by one."""
        rows = np.arange(len(self.table))[self.rows]
        for position in wanted.nonzero()[0].tolist():
            host = self.table.hosts[rows[position]]
            yield position, host, list(host.pods.values())

    def supposed_matches(self, query: PodQuery) -> Ints | None:
        def matches(pod: Pod) -> bool:
            skipped = pod.terminating and query.skips_terminating
            return not skipped and query.matches(pod.shape.identity, self.cluster.namespaces)

        return self.supposed(query, matches)

    def labelled(self, selector: Selector) -> Mask:
        matched = self.table.present[self.rows]
        for requirement in selector.requirements:
            matched = matched & self._meeting(requirement, self.table.label(requirement.key))
        return matched

    def matching(self, term: NodeTerm) -> Mask:
        matched = self.labelled(term.labels)
        for requirement in term.names:
            matched = matched & self._meeting(requirement, self.table.names)
        return matched

    def chosen(self, choice: NodeChoice) -> Mask:
        matched = self.labelled(choice.labels)
        if choice.terms is None:
            return matched
        any_term = np.zeros(len(matched), np.bool_)
        for term in choice.terms:
            any_term |= self.matching(term)
        return matched & any_term

    def _meeting(self, requirement: Requirement, column: Categories[str]) -> Mask:
        if requirement.operator in ("In", "NotIn"):
            listed = column.among(requirement.values, self.rows)
            return listed if requirement.operator == "In" else ~listed
        if requirement.operator in ("Exists", "DoesNotExist"):
            labelled = column.codes[self.rows] > 0
            return labelled if requirement.operator == "Exists" else ~labelled
        return column.measure(requirement, requirement.accepts, self.rows) > 0


class Supposition(Selection):
    """Rows with pods supposed added or removed, each row judged as if only its own had changed.

    This is how room held for nominees is respected, and how preemption tries many nodes at once.
    Pod `i` belongs to the row at `positions[i]`. Its sign is 1 if it is added, -1 if it is removed and
    0 if it is as the cluster has it; the signs may be changed between questions.
    """

    __slots__ = ("_amounts", "_measured", "_shapes", "pods", "positions", "signs")
    rows: Ints

    def __init__(
        self, cluster: "Cluster", rows: Ints, pods: Sequence[Pod], positions: Ints, signs: Ints
    ) -> None:
        super().__init__(cluster, rows)
        self.pods = pods
        self.positions = positions
        self.signs = signs
        self._measured: dict[Hashable, Ints] = {}
        self._amounts: dict[str, tuple[Ints, Ints]] = {}
        #: The distinct shapes, and each pod's index among them.
        self._shapes: tuple[Iterable[Shape], Ints] | None = None

    def free(self, resource: str) -> Ints:
        if resource not in self._amounts:
            self._amounts[resource] = self._exact_amounts(resource)
        free, amounts = self._amounts[resource]
        free = free.copy()
        np.subtract.at(free, self.positions, amounts * self.signs)
        return free if free.dtype == np.int64 else free.clip(-TOO_MUCH, TOO_MUCH - 1).astype(np.int64)

    def supposed(self, key: Hashable, measure: Callable[[Pod], int]) -> Ints:
        if key not in self._measured:
            self._measured[key] = np.array([measure(pod) for pod in self.pods], np.int64)
        sums = np.bincount(self.positions, self._measured[key] * self.signs, len(self.rows))
        return sums.astype(np.int64)

    def occupants(self, wanted: Mask) -> Iterator[tuple[int, NodeInfo, list[Pod]]]:
        signs: dict[int, dict[Pod, int]] = {}
        for pod, position, sign in zip(self.pods, self.positions.tolist(), self.signs.tolist(), strict=True):
            signs.setdefault(position, {})[pod] = sign
        for position, host, pods in super().occupants(wanted):
            here = signs.get(position, {})
            yield (
                position,
                host,
                [pod for pod in pods if here.get(pod, 0) == 0] + [pod for pod in here if here[pod] > 0],
            )

    def _exact_amounts(self, resource: str) -> tuple[Ints, Ints]:
        if self._shapes is None:
            index: dict[Shape, int] = {}
            self._shapes = (
                index,
                np.array([index.setdefault(p.shape, len(index)) for p in self.pods], np.int64),
            )
        amounts, shape_of = [shape.requests.amount(resource) for shape in self._shapes[0]], self._shapes[1]
        free = super().free(resource)
        if max(amounts, default=0) * len(self.pods) + int(np.abs(free).max(initial=0)) < TOO_MUCH - 1:
            return free, np.array(amounts, np.int64)[shape_of]
        # Sums this large would wrap, so they are left to Python's integers.
        exact = [
            self.table.hosts[row].free(resource) if row < len(self.table.hosts) else 0 for row in self.rows
        ]
        return np.array(exact, object), np.array(amounts, object)[shape_of]
