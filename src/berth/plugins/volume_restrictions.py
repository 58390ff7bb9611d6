"""Keeps two pods from using a disk, or a ReadWriteOncePod claim, that only one may."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from berth.framework.plugin import Filter, Plugin, Reads, Reason, Veto
from berth.model.claims import ClaimName
from berth.model.disks import DiskUse
from berth.model.shape import Shape
from berth.plugins.volume_claims import blocked, not_found, storage_changes
from berth.state.cluster import Cluster
from berth.state.columns import Mask
from berth.state.events import EventType
from berth.state.selection import Selection

_DISK_BUSY = Reason("node(s) had no available disk", (EventType.ROOM_FREED,))
_CLAIM_BUSY = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode "
    "already in-use by another pod"
)


class VolumeRestrictions(Plugin):
    def filters(self, pod: Shape, cluster: Cluster) -> Sequence[Filter]:
        names, exclusive = pod.claims.volumes, []
        for name in names:
            if not name.owner:
                claim = cluster.storage.claims.get(name.key)
                if claim is None:
                    return (Veto(blocked(not_found(name), names)),)
                if "ReadWriteOncePod" in claim.spec.access_modes:
                    exclusive.append(name)
        rules: list[Filter] = [_DisksFree(pod.claims.disks)] if pod.claims.disks else []
        return [*rules, _SoleUser(tuple(exclusive))] if exclusive else rules


@dataclass(frozen=True)
class _DisksFree(Filter):
    reads = Reads.USAGE
    disks: tuple[DiskUse, ...]

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        rivals = {
            DiskUse(use.disk, shareable) for use in self.disks for shareable in (False, not use.shareable)
        }
        users = np.zeros(len(nodes.table))
        for rival in rivals:
            if tally := nodes.cluster.census.users.get(rival):
                users[tally.rows] += tally.counts
        supposed = nodes.supposed(self, lambda other: sum(use in rivals for use in other.shape.claims.disks))
        yield _DISK_BUSY, users[nodes.rows] + (0 if supposed is None else supposed) > 0


@dataclass(frozen=True)
class _SoleUser(Filter):
    reads = Reads.CLUSTER
    claims: tuple[ClaimName, ...]

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        keys = {claim.key for claim in self.claims}
        users = np.full(
            len(nodes),
            sum(tally.counts.sum() for key in keys if (tally := nodes.cluster.census.users.get(key))),
        )
        supposed = nodes.supposed(
            self, lambda other: sum(each.key in keys for each in other.shape.claims.volumes)
        )
        reason = Reason(_CLAIM_BUSY, (EventType.ROOM_FREED, *storage_changes(self.claims)))
        yield reason, users + (0 if supposed is None else supposed) > 0
