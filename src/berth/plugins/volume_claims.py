"""What the volume plugins share: finding a pod's claims, and the nodes that can reach a volume."""

import numpy as np
from msgspec.structs import replace

from berth.framework.plugin import Lack, Reason
from berth.model import api
from berth.model.claims import ClaimName
from berth.model.node import REGION, ZONE
from berth.model.storage import PersistentVolume, PersistentVolumeClaim
from berth.state.cluster import Cluster
from berth.state.columns import Ints
from berth.state.events import EventType, ObjectChanged, Topic

OLD_ZONE, OLD_REGION = "failure-domain.beta.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/region"


def storage_changes(claims: tuple[ClaimName, ...]) -> tuple[Topic, ...]:
    return (EventType.STORAGE, *[ObjectChanged(PersistentVolumeClaim, each.key) for each in claims])


def blocked(text: str, claims: tuple[ClaimName, ...], lack: Lack = Lack.OTHER) -> Reason:
    """A refusal that only a change to storage, or to a node's labels, can lift."""
    return Reason(text, (*storage_changes(claims), EventType.NODE_LABELS), unresolvable=True, lack=lack)


def not_found(claim: ClaimName) -> str:
    if claim.owner:
        return f'waiting for ephemeral volume controller to create the persistentvolumeclaim "{claim.name}"'
    return f'persistentvolumeclaim "{claim.name}" not found'


def zones_in(label: str) -> list[str]:
    return [zone.strip() for zone in label.split("__")]


def reaching(volume: PersistentVolume, cluster: Cluster) -> Ints:
    """The rows from which a volume can be used."""
    required, disk = volume.spec.node_affinity.required, volume.spec.migrated
    rows = cluster.rows_matching(required)
    if disk is None or not disk.plugin.zone_key:
        return rows
    csi_nodes, hosts = cluster.storage.csi_nodes, cluster.nodes.by_name
    migrated = [
        hosts[name].row
        for name, each in csi_nodes.items()
        if name in hosts and each.has_migrated(disk.plugin.name)
    ]
    as_csi = cluster.rows_matching(_affinity_as_csi(volume, disk.plugin.zone_key))
    return np.union1d(np.setdiff1d(rows, migrated), np.intersect1d(as_csi, migrated)).astype(np.int64)


def _affinity_as_csi(volume: PersistentVolume, driver_zone: str) -> api.NodeSelector | None:
    """A node that has moved an in-tree type to its CSI driver knows zones by the driver's label."""
    required, labels = volume.spec.node_affinity.required, volume.metadata.labels
    terms = required.node_selector_terms if required else ()
    used = {each.key for term in terms for each in term.match_expressions}
    zone = next((key for keys in (used, labels) for key in (ZONE, OLD_ZONE) if key in keys), None)
    if zone is None:
        return required
    renamed = {zone: driver_zone} | ({OLD_REGION: REGION} if zone == OLD_ZONE else {})
    added = [] if zone in used else [api.Expression(driver_zone, "In", tuple(zones_in(labels[zone])))]

    def translated(term: api.NodeSelectorTerm) -> api.NodeSelectorTerm:
        expressions = [replace(each, key=renamed.get(each.key, each.key)) for each in term.match_expressions]
        return replace(term, match_expressions=(*expressions, *added))

    return api.NodeSelector(tuple(map(translated, terms or (api.NodeSelectorTerm(),))))
