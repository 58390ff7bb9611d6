"""Makes rules of a plugin that is written against `berth.extension`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np
from numpy.typing import ArrayLike, NDArray

from berth import extension
from berth.framework.plugin import MAX_SCORE, Filter, Plugin, PluginError, Reads, Reason, Scorer
from berth.model.resources import Requests
from berth.model.selectors import Identity
from berth.model.shape import Shape
from berth.state.cluster import Cluster
from berth.state.columns import Categories, Floats, Ints, Mask
from berth.state.events import EventType
from berth.state.selection import Selection

_VISIBLE_CHANGES = (EventType.NODE_LABELS, EventType.NODE_ALLOCATABLE, EventType.ROOM_FREED)


class InstalledPlugin(Plugin):
    def __init__(self, name: str, plugin: extension.Plugin) -> None:
        self._name = name
        self._plugin = plugin

    @property
    def name(self) -> str:
        return self._name

    def filters(self, pod: Shape, cluster: Cluster) -> Sequence[Filter]:
        return (self.scorer(pod, cluster),)

    def scorer(self, pod: Shape, cluster: Cluster) -> "_Rule":
        return _Rule(self._name, self._plugin, pod.identity, pod.priority, pod.requests)


class _Nodes:
    """Copies, and only of rows that have a node, so that a plugin can neither spoil nor see the rest."""

    def __init__(self, nodes: Selection, present: Mask) -> None:
        self._nodes = nodes
        self._present = present

    def __len__(self) -> int:
        return int(self._present.sum())

    def names(self) -> NDArray[np.str_]:
        return self._texts(self._nodes.table.names)

    def label(self, key: str) -> NDArray[np.str_]:
        return self._texts(self._nodes.table.label(key))

    def allocatable(self, resource: str) -> Ints:
        return self._nodes.table.resource(resource).allocatable[self._nodes.rows][self._present]

    def free(self, resource: str) -> Ints:
        return self._nodes.free(resource)[self._present]

    def _texts(self, column: Categories[str]) -> NDArray[np.str_]:
        codes = column.codes[self._nodes.rows][self._present]
        return np.array([column.values[code] or "" for code in codes.tolist()], np.str_)


@dataclass(frozen=True)
class _Rule(Filter, Scorer):
    reads = Reads.USAGE
    name: str
    plugin: extension.Plugin
    identity: Identity
    priority: int
    requests: Requests

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        text = self.plugin.reason or f"node(s) didn't satisfy plugin(s) [{self.name}]"
        yield Reason(text, _VISIBLE_CHANGES), self._ask("filter", self.plugin.filter, nodes) == 0

    def scores(self, nodes: Selection) -> Floats:
        scores = self._ask("score", self.plugin.score, nodes)
        if not ((scores >= 0) & (scores <= MAX_SCORE)).all():
            raise PluginError(f'plugin "{self.name}" returns a score that is not from 0 to {MAX_SCORE}')
        return np.floor(scores)

    def _ask(
        self, point: str, method: Callable[[extension.Pod, extension.Nodes], ArrayLike], nodes: Selection
    ) -> Floats:
        present, answers = nodes.table.present[nodes.rows], np.zeros(len(nodes))
        pod = extension.Pod(
            namespace=self.identity.namespace,
            labels=MappingProxyType(self.identity.labels),
            priority=self.priority,
            requests=dict(self.requests.amounts),
        )
        try:
            if present.any():
                answer = method(pod, _Nodes(nodes, present))
                if answer is None:
                    raise TypeError("it returned None")
                answers[present] = answer
        except Exception as error:
            raise PluginError(f'running "{self.name}" {point} plugin: {error!r}') from None
        return answers
