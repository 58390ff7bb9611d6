"""Keeps a pod in the zones and regions that its volumes' labels name."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from berth.framework.plugin import Filter, Plugin, Reads, Reason, Veto
from berth.model.claims import ClaimName
from berth.model.node import REGION, ZONE
from berth.model.shape import Shape
from berth.plugins.volume_claims import OLD_REGION, OLD_ZONE, blocked, not_found, zones_in
from berth.state.cluster import Cluster
from berth.state.columns import Mask
from berth.state.selection import Selection

#: Each label, and the one that a node may have in its place.
_LABELS = {OLD_ZONE: ZONE, OLD_REGION: REGION, ZONE: ZONE, REGION: REGION}


class VolumeZone(Plugin):
    def filters(self, pod: Shape, cluster: Cluster) -> Sequence[Filter]:
        names, wanted = pod.claims.volumes, []
        for name in names:
            if name.owner:
                continue
            claim = cluster.storage.claims.get(name.key)
            if claim is None:
                return (Veto(blocked(not_found(name), names)),)
            if claim.spec.volume_name:
                volume = cluster.storage.volumes.get(claim.spec.volume_name)
                if volume is None:
                    return (Veto(blocked(f'persistentvolume "{claim.spec.volume_name}" not found', names)),)
                labels = volume.metadata.labels
                wanted += [(key, zones) for key in _LABELS if all(zones := zones_in(labels.get(key, "")))]
        return (_InZone(names, wanted),) if wanted else ()


@dataclass(frozen=True)
class _InZone(Filter):
    reads = Reads.CLUSTER
    claims: tuple[ClaimName, ...]
    wanted: list[tuple[str, list[str]]]

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        has = {key: nodes.table.label(key).codes[nodes.rows] > 0 for key in _LABELS}
        outside = np.zeros(len(nodes), np.bool_)
        for key, zones in self.wanted:
            own, newer = (nodes.table.label(each).among(zones, nodes.rows) for each in (key, _LABELS[key]))
            outside |= ~np.where(has[key], own, newer)
        # A node with none of the labels is in a cluster of one zone.
        yield (
            blocked("node(s) had no available volume zone", self.claims),
            outside & np.any(list(has.values()), axis=0),
        )
