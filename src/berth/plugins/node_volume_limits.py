"""Keeps pods to the nodes that have their CSI drivers, and within what each says that it can take."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from berth.framework.plugin import Filter, Plugin, Reads, Reason
from berth.model.claims import Claims
from berth.model.disks import IN_TREE_PLUGINS, PORTWORX, InTreePlugin, MigratedDisk
from berth.model.pod import Pod
from berth.model.shape import Shape
from berth.model.storage import CSINode
from berth.state.cluster import Cluster
from berth.state.columns import Floats, Mask
from berth.state.events import EventType
from berth.state.selection import Selection, Supposition
from berth.state.storage import Storage

_STORAGE_CHANGES = (EventType.STORAGE, EventType.VOLUME_CLAIMS)
_TOO_MANY = Reason("node(s) exceed max volume count", (EventType.ROOM_FREED, *_STORAGE_CHANGES))

#: A driver, and its name for a volume.
_Volume = tuple[str, str]


class NodeVolumeLimits(Plugin):
    def filters(self, pod: Shape, cluster: Cluster) -> Sequence[Filter]:
        if not (pod.claims.volumes or pod.claims.migrated_disks):
            return ()
        rules: list[Filter] = []
        if lacking := lacking_drivers(pod.claims, cluster):
            rules.append(_Installed(lacking))
        if cluster.storage.csi_nodes:
            rules.append(
                _WithinLimits(pod.claims, cluster.derive(_lowest_limits, partial(_lowest_limits, cluster)))
            )
        return rules


def _lowest_limits(cluster: Cluster) -> Floats:
    limits = np.full(len(cluster.nodes), np.inf)
    for name, csi_node in cluster.storage.csi_nodes.items():
        if host := cluster.nodes.by_name.get(name):
            limits[host.row] = min(csi_node.limits.values(), default=np.inf)
    return limits


def lacking_drivers(claims: Claims, cluster: Cluster) -> dict[str, Mask]:
    """For each driver that some claims cannot do without, the rows that do not have it."""
    features, drivers = cluster.features, cluster.storage.drivers
    all_insist = features.volume_limit_scaling and not features.csi_drivers_opt_in
    insisting = {
        name for name, each in drivers.items() if all_insist or each.spec.prevent_pod_scheduling_if_missing
    }
    if not (insisting and features.required_csi_drivers):
        return {}
    lacking: dict[str, Mask] = {}
    for driver, _, in_tree in _sources(claims, cluster.storage):
        if driver in insisting:
            rows = cluster.derive((_without, driver, in_tree), partial(_without, driver, in_tree, cluster))
            lacking[driver] = lacking.get(driver, rows) | rows
    return lacking


def _without(driver: str, in_tree: InTreePlugin | None, cluster: Cluster) -> Mask:
    """An in-tree volume needs its driver only on the nodes that have moved to it."""
    lacking = np.full(len(cluster.nodes), in_tree is None)
    for name, node in cluster.storage.csi_nodes.items():
        if (host := cluster.nodes.by_name.get(name)) and _is_csi(in_tree, node, cluster):
            lacking[host.row] = all(each.name != driver for each in node.spec.drivers or ())
    return lacking


@dataclass(frozen=True, eq=False)
class _Installed(Filter):
    reads = Reads.CLUSTER
    lacking: dict[str, Mask]

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        # A node gives only its first reason.
        refused = np.zeros(len(nodes), np.bool_)
        for driver, rows in self.lacking.items():
            reason = Reason(f"{driver} CSI driver is not installed on the node", _STORAGE_CHANGES)
            yield reason, rows[nodes.rows] & ~refused
            refused |= rows[nodes.rows]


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
            refused[position] = self._exceeds(cluster, cluster.storage.csi_nodes[host.name], pods)
        yield _TOO_MANY, refused

    def _exceeds(self, cluster: Cluster, node: CSINode, pods: Iterable[Pod]) -> bool:
        storage = cluster.storage
        attached = {volume for pod in pods for volume in _volumes(pod.shape.claims, cluster, node)}
        for attachment in storage.attachments.on(node.key):
            volume = storage.volumes.get(attachment.spec.source.persistent_volume_name)
            if volume and volume.spec.csi:
                attached.add((attachment.spec.attacher, volume.spec.csi.volume_handle))
        new = set(_volumes(self.claims, cluster, node)) - attached
        counts, limits = Counter(driver for driver, _ in attached | new), node.limits
        return any(counts[driver] > limits[driver] for driver, _ in new if driver in limits)


def _volumes(claims: Claims, cluster: Cluster, node: CSINode) -> Iterator[_Volume]:
    for driver, handle, in_tree in _sources(claims, cluster.storage):
        if _is_csi(in_tree, node, cluster):
            yield driver, handle


def _is_csi(in_tree: InTreePlugin | None, node: CSINode, cluster: Cluster) -> bool:
    """Portworx was the last to be migrated node by node."""
    return in_tree != PORTWORX or cluster.features.portworx_migrated or node.has_migrated(PORTWORX.name)


def _sources(claims: Claims, storage: Storage) -> Iterator[tuple[str, str, InTreePlugin | None]]:
    """Each volume's driver and handle, and the in-tree plugin that the driver stands in for, if any."""
    disks = list(claims.migrated_disks)
    for name in claims.volumes:
        claim = storage.claims.get(name.key)
        if claim is None:
            continue
        if volume := storage.volumes.get(claim.spec.volume_name):
            if volume.spec.csi:
                yield volume.spec.csi.driver, volume.spec.csi.volume_handle, None
            elif volume.spec.migrated:
                disks.append(volume.spec.migrated)
        elif kind := storage.classes.get(claim.class_name):
            future_handle = f"to be provisioned for {claim.key}"
            if kind.provisioner in IN_TREE_PLUGINS:
                disks.append(MigratedDisk(IN_TREE_PLUGINS[kind.provisioner], future_handle))
            else:
                yield kind.provisioner, future_handle, None
    for disk in disks:
        yield disk.plugin.driver, disk.handle, disk.plugin
