"""Lets what is worked out from each node's devices be patched, rather than worked out again."""

from collections.abc import Iterable

from berth.state.cluster import Cluster
from berth.state.nodes import NodeInfo


class SupplyWatch:
    """Valid until the cluster's revision changes."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._mark = self._shared_version = -1

    def changed(self) -> Iterable[NodeInfo]:
        """The nodes whose supply may have changed since the last call. At first, all."""
        table, shared_version = self._cluster.nodes, self._cluster.shared_devices_version
        rows = table.changed_since(self._mark) if shared_version == self._shared_version else None
        self._mark, self._shared_version = table.mark, shared_version
        return table.by_name.values() if rows is None else [table.hosts[row] for row in dict.fromkeys(rows)]
