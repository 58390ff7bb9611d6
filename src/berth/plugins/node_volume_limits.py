"""Keeps a node's attached volumes within what each CSI driver says that it can take."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from berth.framework.plugin import Filter, Plugin, Reads, Reason
from berth.model.claims import Claims
from berth.model.disks import IN_TREE_PLUGINS, PORTWORX, MigratedDisk
from berth.model.pod import Pod
from berth.model.shape import Shape
from berth.model.storage import CSINode
from berth.state.cluster import Cluster
from berth.state.columns import Floats, Mask
from berth.state.events import EventType
from berth.state.selection import Selection, Supposition
from berth.state.storage import Storage

_TOO_MANY = Reason(
    "node(s) exceed max volume count", (EventType.ROOM_FREED, EventType.STORAGE, EventType.VOLUME_CLAIMS)
)

#: A driver, and its name for a volume.
_Volume = tuple[str, str]


class NodeVolumeLimits(Plugin):
    def __init__(self) -> None:
        self._lowest_limits: tuple[Cluster, int, Floats] | None = None

    def filters(self, pod: Shape, cluster: Cluster) -> Sequence[Filter]:
        if not ((pod.claims.volumes or pod.claims.migrated_disks) and cluster.storage.csi_nodes):
            return ()
        if self._lowest_limits is None or self._lowest_limits[:2] != (cluster, cluster.revision):
            limits = np.full(len(cluster.nodes), np.inf)
            for name, csi_node in cluster.storage.csi_nodes.items():
                if host := cluster.nodes.by_name.get(name):
                    limits[host.row] = min(csi_node.limits.values(), default=np.inf)
            self._lowest_limits = cluster, cluster.revision, limits
        return (_WithinLimits(pod.claims, self._lowest_limits[2]),)


@dataclass(frozen=True, eq=False)
class _WithinLimits(Filter):
    reads = Reads.CLUSTER
    claims: Claims
    #: Each node's lowest limit, for any driver.
    lowest_limits: Floats

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        cluster = nodes.cluster
        # Most nodes are cleared by a count that overstates. Only the rest have their volumes told apart.
        mentions = cluster.census.volume_mentions.column(len(nodes.table))
        for name, attachments in cluster.storage.attachments.shelves.items():
            if host := nodes.table.by_name.get(name):
                mentions[host.row] += len(attachments)
        mentions += (
            np.inf
            if isinstance(nodes, Supposition)
            else len(self.claims.volumes) + len(self.claims.migrated_disks)
        )
        refused = (mentions > self.lowest_limits)[nodes.rows]
        for position, host, pods in nodes.occupants(refused):
            refused[position] = self._exceeds(cluster.storage, cluster.storage.csi_nodes[host.name], pods)
        yield _TOO_MANY, refused

    def _exceeds(self, storage: Storage, node: CSINode, pods: Iterable[Pod]) -> bool:
        attached = {volume for pod in pods for volume in _volumes(pod.shape.claims, storage, node)}
        for attachment in storage.attachments.on(node.key):
            volume = storage.volumes.get(attachment.spec.source.persistent_volume_name)
            if volume and volume.spec.csi:
                attached.add((attachment.spec.attacher, volume.spec.csi.volume_handle))
        new = set(_volumes(self.claims, storage, node)) - attached
        counts, limits = Counter(driver for driver, _ in attached | new), node.limits
        return any(counts[driver] > limits[driver] for driver, _ in new if driver in limits)


def _volumes(claims: Claims, storage: Storage, node: CSINode) -> Iterator[_Volume]:
    disks = list(claims.migrated_disks)
    for name in claims.volumes:
        claim = storage.claims.get(name.key)
        if claim is None:
            continue
        if volume := storage.volumes.get(claim.spec.volume_name):
            if volume.spec.csi:
                yield volume.spec.csi.driver, volume.spec.csi.volume_handle
            elif volume.spec.migrated:
                disks.append(volume.spec.migrated)
        elif kind := storage.classes.get(claim.class_name):
            future_handle = f"to be provisioned for {claim.key}"
            if kind.provisioner in IN_TREE_PLUGINS:
                disks.append(MigratedDisk(IN_TREE_PLUGINS[kind.provisioner], future_handle))
            else:
                yield kind.provisioner, future_handle
    for disk in disks:
        # Portworx alone is still migrated node by node.
        if disk.plugin != PORTWORX or node.has_migrated(PORTWORX.name):
            yield disk.plugin.driver, disk.handle
