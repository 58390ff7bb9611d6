"""The GpuPacking plugin. It only scores, so it never refuses a pod."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from berth.framework.plugin import MAX_SCORE, Packer, Plugin, Reads, Scorer
from berth.framework.profile import Profile
from berth.model.devices import DeviceId, ResourceClaim
from berth.model.pod import Pod
from berth.model.resources import PODS
from berth.model.shape import Shape
from berth.plugins.gpu_packing.fleet import Fleet
from berth.plugins.gpu_packing.mix import Mix
from berth.plugins.gpu_packing.sizes import Size, size_of
from berth.plugins.gpu_packing.valuation import Valuation
from berth.state.cluster import Cluster
from berth.state.columns import Floats, Ints
from berth.state.nodes import NodeInfo
from berth.state.selection import Selection

#: These spread or gather pods without being asked to, which would undo the packing.
_UNSTATED = ("NodeResourcesFit", "NodeResourcesBalancedAllocation", "NodeSortPolicy", "ImageLocality")
#: The loss, in GPUs, that halves a GPU pod's score.
_HALVING_LOSS = 8
#: A pod with no GPU ignores differences below this many GPUs.
_NEGLIGIBLE_LOSS = 2e-4
#: What such a pod's best nodes score. Any other loses at least half: more than the default scores can make
#: up, unless the pod states a preference, which is worth 200.
_OVER_DEFAULTS, _UNDER_PREFERENCES = 1000, 190


class GpuPacking(Plugin):
    """One for each cluster, since it learns from that cluster's pods."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.fleet = Fleet(cluster)
        self._mix = Mix()
        self._valuation: Valuation | None = None

    def added_to(self, profile: Profile) -> Profile:
        return replace(profile, scorers=(*profile.scorers, (self, 1)))

    def observe(self, pod: Pod) -> None:
        """For every pod, bound or not. The work is put off until the mix is needed."""
        shape = pod.shape
        if (shape.container_asks or shape.claims.devices) and not shape.belongs_to_node:
            self._mix.note(pod.uid, shape)

    def scorer(self, pod: Shape, cluster: Cluster) -> Scorer:
        claims = [claim for claim in self._claims(pod) if claim and not cluster.devices.allocation(claim)]
        size = self._size(pod, claims)
        if size.requests:
            return _Packed(self, size, _UNSTATED if pod.spread else (*_UNSTATED, "PodTopologySpread"))
        prefers = pod.node_preferences or pod.pod_preferences or any(not each.hard for each in pod.spread)
        return _Sparing(self, size, _UNDER_PREFERENCES if prefers else _OVER_DEFAULTS)

    def has_gpus(self) -> bool:
        self.fleet.refresh()
        return self.fleet.total > 0

    def valuation(self) -> Valuation:
        mix, current = self._mix.summary(self._measure), self._valuation
        self.fleet.refresh()
        if current is None or current.mix is not mix or current.edition != self.fleet.edition:
            # Selectors that only other pods have may have been forgotten.
            for want in dict.fromkeys(kind.ask.want for kind in mix):
                self.fleet.knows(want)
            self.fleet.refresh()
            current = self._valuation = Valuation(self.fleet, mix)
        return current

    def _measure(self, pod: Shape) -> Size | None:
        claims = self._claims(pod)
        return self._size(pod, list(filter(None, claims))) if all(claims) else None

    def _claims(self, pod: Shape) -> list[ResourceClaim | None]:
        return [self._cluster.devices.claims.get(name.key) for name in pod.claims.devices]

    def _size(self, pod: Shape, claims: list[ResourceClaim]) -> Size:
        """Without the requests for other devices than GPUs."""
        size = size_of(pod, self._cluster, claims)
        known = {ask for request in size.requests for ask in request if self.fleet.knows(ask.want)}
        requests = [each for each in size.requests if not known.isdisjoint(each)]
        return msgspec.structs.replace(size, requests=tuple(requests))


@dataclass(frozen=True)
class _Packed(Packer):
    reads = Reads.CLUSTER
    plugin: GpuPacking
    size: Size
    replaced: tuple[str, ...]

    def replaces(self) -> Collection[str]:
        return self.replaced

    def scores(self, nodes: Selection) -> Floats:
        """Not rounded. Equal nodes go by name, so that the same pods always end up in the same places."""
        valuation, rows = self.plugin.valuation(), _rows(nodes)
        losses = valuation.losses(self.size, rows) + valuation.fleet.name_order[rows]
        return MAX_SCORE * _HALVING_LOSS / (_HALVING_LOSS + losses)

    def devices(self, host: NodeInfo) -> Sequence[DeviceId]:
        if not any(ask.want.option for request in self.size.requests for ask in request):
            return ()
        valuation = self.plugin.valuation()
        states, devices = valuation.fleet.devices_on(host)
        return [devices[position][part] for position, part in valuation.choices.picks(states, self.size)]


@dataclass(frozen=True)
class _Sparing(Scorer):
    """Leaves the choice to the usual scores, among the nodes where the pod strands the least."""

    reads = Reads.CLUSTER
    plugin: GpuPacking
    size: Size
    best: int

    def is_idle(self, cluster: Cluster) -> bool:
        return not self.plugin.has_gpus()

    def scores(self, nodes: Selection) -> Floats | None:
        if not self.plugin.has_gpus():
            return None
        valuation, rows = self.plugin.valuation(), _rows(nodes)
        losses = valuation.losses(self.size, rows)
        excess = losses - losses.min()
        scores: Floats = np.where(excess <= _NEGLIGIBLE_LOSS, self.best, np.floor(self.best / (2 + excess)))
        # Less than one point, so that ties go to the node with the fewest pods, and then by name.
        return (
            scores + 1 / (2 + nodes.table.resource(PODS).requested[rows]) - valuation.fleet.name_order[rows]
        )


def _rows(nodes: Selection) -> Ints:
    return np.arange(len(nodes.table))[nodes.rows] if isinstance(nodes.rows, slice) else nodes.rows
