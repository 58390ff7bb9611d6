"""Sorts nodes into *models*, by the keys `RESOURCE@LABEL=VALUE` that their labels match."""

from collections.abc import Hashable, Iterable, Iterator, Set
from itertools import islice, product

import numpy as np

from berth.model.pod import Pod
from berth.model.queues import label_of, resource_of
from berth.model.selectors import Labels, NodeChoice
from berth.quota.plugins import Plugins
from berth.state.cluster import Cluster
from berth.state.columns import Cache, Ints
from berth.state.nodes import NodeInfo

#: Resources, each with a key under which it also counts.
Model = tuple[tuple[str, str], ...]

_KEPT_REACHES, _MAX_NAMED_MODELS = 1024, 64


class Models:
    def __init__(self, cluster: Cluster, plugins: Plugins) -> None:
        self.keys: Set[str] = frozenset()
        self._cluster = cluster
        self._plugins = plugins
        self._by_label: dict[str, dict[str, list[tuple[str, str]]]] = {}
        self._column: tuple[list[Model], Ints] | None = None
        self._reaches: Cache[Hashable, tuple[Model, ...]] = Cache(_KEPT_REACHES)
        self._seen = self.version

    @property
    def version(self) -> Hashable:
        """Changes when a pod's reach may have."""
        return self._cluster.revision, self._cluster.devices.slices.version, self.keys

    def set_keys(self, keys: Iterable[str]) -> None:
        self.keys, self._by_label = frozenset(keys), {}
        for key in sorted(self.keys):
            label, value = label_of(key)
            self._by_label.setdefault(label, {}).setdefault(value, []).append((resource_of(key), key))

    def of(self, host: NodeInfo | None) -> Model:
        return self._matched_by(host.node.labels) if host and host.node else ()

    def column(self) -> tuple[list[Model], Ints]:
        """The models that nodes have, and each row's position among them."""
        self._catch_up()
        if self._column is None:
            table, positions = self._cluster.nodes, dict[Model, int]({(): 0})
            codes = np.zeros(len(table), np.int64)
            codes[: len(table.hosts)] = [
                positions.setdefault(self.of(e), len(positions)) for e in table.hosts
            ]
            self._column = list(positions), codes
        return self._column

    def unmatched(self) -> list[str]:
        return (
            sorted(self.keys - {key for model in self.column()[0] for _, key in model}) if self.keys else []
        )

    def reach(self, pod: Pod, resources: tuple[str, ...]) -> tuple[Model, ...]:
        """The models on which the pod could have these resources. There is always one."""
        self._catch_up()
        key = likeness(pod), resources
        if (found := self._reaches.find(key)) is None:
            models, codes = self.column()
            usable = [self._plugins.admitting(pod), *[self._plugins.capacity(name) > 0 for name in resources]]
            present = [models[code] for code in np.unique(codes[np.all(usable, axis=0)])]
            # An autoscaler may add the first node of a model.
            named = islice(self._named_by(pod.shape.node_choice), _MAX_NAMED_MODELS)
            self._reaches.keep(key, found := tuple(sorted({*(present or named)})) or ((),))
        return found

    def _catch_up(self) -> None:
        if self._seen != self.version:
            self._seen, self._column = self.version, None
            self._reaches.clear()

    def _matched_by(self, labels: Labels) -> Model:
        matched = (
            values.get(labels[label], ()) for label, values in self._by_label.items() if label in labels
        )
        return tuple([pair for pairs in matched for pair in pairs])

    def _named_by(self, choice: NodeChoice) -> Iterator[Model]:
        for selector in [choice.labels & term.labels for term in choice.terms or ()] or [choice.labels]:
            values: dict[str, frozenset[str]] = {}
            for each in selector.requirements:
                if each.operator == "In" and each.key in self._by_label:
                    values[each.key] = values.get(each.key, each.values) & each.values
            for chosen in product(*map(sorted, values.values())):
                yield self._matched_by(dict(zip(values, chosen, strict=True)))


def likeness(pod: Pod) -> Hashable:
    """Equal for pods that can use the same nodes."""
    return pod.shape.scheduler_name, pod.shape.node_choice, pod.shape.tolerations


def narrowed(model: Model, keys: Set[str]) -> Model:
    return tuple([pair for pair in model if pair[1] in keys])
