"""Nodes as rows of columns.

Each row's exact totals are Python integers in its `Host`; the columns are derived from those, never
from each other, so they cannot drift or wrap.
"""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from berth.model import api
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.resources import CPU, MEMORY
from berth.state.columns import Cache, Categories, Floats, Ints, Mask, padded

#: No column holds this much, so a request capped to it fits nowhere.
TOO_MUCH = 2**63 - 1
NO_PODS = 2**62
_LOG_LIMIT = 4096


class NodeInfo:
    """One row: a node name with the pods that use it. It outlives the Node object while any do."""

    __slots__ = ("held", "name", "node", "non_zero", "pods", "priorities", "requested", "row")

    def __init__(self, name: str, row: int) -> None:
        self.name = name
        self.row = row
        self.node: Node | None = None
        self.pods: dict[str, Pod] = {}
        #: Pods for which room is held here, by UID.
        self.held: dict[str, Pod] = {}
        self.requested: dict[str, int] = {}
        #: Requested cpu and memory, with defaults for containers that ask for none.
        self.non_zero = {CPU: 0, MEMORY: 0}
        self.priorities: dict[int, int] = {}

    def allocatable(self, resource: str) -> int:
        return self.node.allocatable.get(resource, 0) if self.node else 0

    def free(self, resource: str) -> int:
        return self.allocatable(resource) - self.requested.get(resource, 0)


class ResourceColumns:
    """One resource on every node: integers to decide what fits, and doubles to score."""

    __slots__ = ("allocatable", "capacity", "divisor", "free", "non_zero", "requested")

    def __init__(self, length: int) -> None:
        self.allocatable: Ints = np.zeros(length, np.int64)
        self.free: Ints = np.zeros(length, np.int64)
        self.capacity: Floats = np.zeros(length)
        #: The capacity, but never 0.
        self.divisor: Floats = np.ones(length)
        self.requested: Floats = np.zeros(length)
        self.non_zero: Floats = np.zeros(length)

    def write_capacity(self, host: NodeInfo, resource: str) -> None:
        allocatable = host.allocatable(resource)
        self.allocatable[host.row] = min(allocatable, TOO_MUCH - 1)
        self.capacity[host.row], self.divisor[host.row] = allocatable, allocatable or 1
        self.write_usage(host, resource)

    def write_usage(self, host: NodeInfo, resource: str) -> None:
        row, requested = host.row, host.requested.get(resource, 0)
        free = host.allocatable(resource) - requested
        self.free[row] = free if -TOO_MUCH < free < TOO_MUCH else (TOO_MUCH - 1 if free > 0 else -TOO_MUCH)
        self.requested[row] = requested
        self.non_zero[row] = host.non_zero.get(resource, requested)

    def grow(self, length: int) -> None:
        for name in self.__slots__:
            setattr(self, name, padded(getattr(self, name), length))
        np.maximum(self.divisor, 1, out=self.divisor)


class NodeTable:
    def __init__(self) -> None:
        self.by_name: dict[str, NodeInfo] = {}
        self.hosts: list[NodeInfo] = []
        #: How many rows have a Node object, and which.
        self.count = 0
        self.present: Mask = np.zeros(0, np.bool_)
        self.cordoned: Mask = np.zeros(0, np.bool_)
        self.cordons = 0
        #: Rises when a Node object changes, or the columns grow.
        self.version = 0
        self.lowest_priority: Ints = np.zeros(0, np.int64)
        self.names: Categories[str] = Categories(0)
        self.taints: Categories[tuple[api.Taint, ...]] = Categories(0)
        self.declared_features: Categories[frozenset[str]] = Categories(0)
        #: On how many nodes each image, and each effect of a taint, is found.
        self.image_spread: Counter[str] = Counter()
        self.taint_effects: Counter[str] = Counter()
        self._spare_rows: list[int] = []
        self._resources: dict[str, ResourceColumns] = {}
        self._no_resource = ResourceColumns(0)
        self._label_keys: Counter[str] = Counter()
        self._offers: Counter[str] = Counter()
        self._labels: dict[str, Categories[str]] = {}
        self._no_label: Categories[str] = Categories(0)
        self._image_sizes: Cache[str, Floats] = Cache(512)
        self._log: list[int] = []
        self._log_start = 0

    def __len__(self) -> int:
        """The length of every column, spare rows included."""
        return len(self.present)

    def resource(self, name: str) -> ResourceColumns:
        return self._resources.get(name, self._no_resource)

    def resource_names(self) -> list[str]:
        return list(self._offers)

    def has_pods_below(self, priority: float) -> bool:
        return bool((self.present & (self.lowest_priority < priority)).any())

    def all_offer(self, resources: Iterable[str]) -> bool:
        return all(self._offers[name] == self.count for name in resources)

    def label(self, key: str) -> Categories[str]:
        column = self._labels.get(key)
        if column is None:
            if key not in self._label_keys:
                return self._no_label
            column = self._labels[key] = Categories(len(self))
            for host in self.hosts:
                column.assign(host.row, host.node.labels.get(key) if host.node else None)
        return column

    def image_sizes(self, image: str) -> Floats:
        sizes = self._image_sizes.find(image)
        if sizes is None:
            known = [host.node.images.get(image, 0) if host.node else 0 for host in self.hosts]
            self._image_sizes.keep(image, sizes := padded(np.array(known, np.float64), len(self)))
        return sizes

    @property
    def mark(self) -> int:
        """A position in the log of rows whose usage changed."""
        return self._log_start + len(self._log)

    def changed_since(self, mark: int) -> list[int] | None:
        """None when the log no longer reaches back so far."""
        return self._log[mark - self._log_start :] if mark >= self._log_start else None

    def host(self, name: str) -> NodeInfo:
        """The row for a node name, made if there is none."""
        host = self.by_name.get(name)
        if host is None:
            if self._spare_rows:
                host = NodeInfo(name, self._spare_rows.pop())
                self.hosts[host.row] = host
            else:
                host = NodeInfo(name, len(self.hosts))
                self.hosts.append(host)
                if host.row == len(self):
                    self._grow(host.row + host.row // 16 + 8)
            self.by_name[name] = host
            self.lowest_priority[host.row] = NO_PODS
        return host

    def release_if_unused(self, host: NodeInfo) -> None:
        if not (host.node or host.pods or host.held):
            del self.by_name[host.name]
            self._spare_rows.append(host.row)

    def set_node(self, host: NodeInfo, node: Node | None) -> None:
        old, host.node, row = host.node, node, host.row
        self.version += 1
        for each, sign in ((node, 1), (old, -1)):
            if each:
                self.count += sign
                self.cordons += sign * each.cordoned
                _count(self._offers, each.allocatable, sign)
                _count(self._label_keys, each.labels, sign)
                _count(self.image_spread, each.images, sign)
                _count(self.taint_effects, {taint.effect: 1 for taint in each.taints}, sign)
        self.present[row] = node is not None
        self.cordoned[row] = node is not None and node.cordoned
        self.names.assign(row, node.name if node else None)
        self.taints.assign(row, (node.taints or None) if node else None)
        self.declared_features.assign(row, (node.declared_features or None) if node else None)
        self._labels = {key: column for key, column in self._labels.items() if key in self._label_keys}
        for key, column in self._labels.items():
            column.assign(row, node.labels.get(key) if node else None)
        for image, sizes in self._image_sizes.items():
            sizes[row] = node.images.get(image, 0) if node else 0
        for name in node.allocatable if node else ():
            if name not in self._resources:
                columns = self._resources[name] = ResourceColumns(len(self))
                for other in self.hosts:
                    columns.write_usage(other, name)
        for name, columns in self._resources.items():
            columns.write_capacity(host, name)

    def charge(self, host: NodeInfo, pod: Pod, sign: int) -> None:
        """Add a pod to a row, or with a sign of -1 take it off."""
        requests, priority = pod.shape.requests, pod.shape.priority
        if sign > 0:
            host.pods[pod.uid] = pod
        else:
            del host.pods[pod.uid]
        host.non_zero[CPU] += sign * requests.non_zero_cpu
        host.non_zero[MEMORY] += sign * requests.non_zero_memory
        for name, amount in requests.amounts:
            if total := host.requested.get(name, 0) + sign * amount:
                host.requested[name] = total
            else:
                del host.requested[name]
            if name not in host.non_zero and (columns := self._resources.get(name)):
                columns.write_usage(host, name)
        for name in host.non_zero:
            if columns := self._resources.get(name):
                columns.write_usage(host, name)
        if count := host.priorities.get(priority, 0) + sign:
            host.priorities[priority] = count
        else:
            del host.priorities[priority]
        self.lowest_priority[host.row] = min(host.priorities) if host.priorities else NO_PODS
        self.touch(host)

    def touch(self, host: NodeInfo) -> None:
        """Notes that what a row has left for more pods, or could free for them, has changed."""
        self._log.append(host.row)
        if len(self._log) > 2 * _LOG_LIMIT:
            del self._log[:_LOG_LIMIT]
            self._log_start += _LOG_LIMIT

    def _grow(self, length: int) -> None:
        self.version += 1
        self.present = padded(self.present, length)
        self.cordoned = padded(self.cordoned, length)
        self.lowest_priority = padded(self.lowest_priority, length)
        self.taints.codes = padded(self.taints.codes, length)
        self.declared_features.codes = padded(self.declared_features.codes, length)
        for categories in (self.names, self._no_label, *self._labels.values()):
            categories.codes = padded(categories.codes, length)
        for columns in (self._no_resource, *self._resources.values()):
            columns.grow(length)
        self._image_sizes.clear()


def _count(counter: Counter[str], keys: dict[str, str] | dict[str, int], sign: int) -> None:
    for key in keys:
        counter[key] += sign
        if not counter[key]:
            del counter[key]
