"""Finds each of a pod's claims a volume that the node can reach, existing or yet to be provisioned."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta

from berth.framework.plugin import Filter, Lack, Plugin, PluginError, Reads, Reason, Scorer, Veto
from berth.model import api
from berth.model.base import Setting
from berth.model.claims import ClaimName
from berth.model.devices import DeviceId
from berth.model.pod import Pod
from berth.model.selectors import Selector
from berth.model.shape import Shape
from berth.model.storage import PersistentVolume, PersistentVolumeClaim, StorageClass
from berth.plugins.node_resources_fit import ShapePoint, scores_by_utilization
from berth.plugins.storage_capacity import NONE, Backing, StorageUse, pool_sizes
from berth.plugins.volume_claims import blocked, not_found, reaching
from berth.state.cluster import Cluster
from berth.state.columns import Floats, Ints, Mask
from berth.state.nodes import NodeInfo
from berth.state.selection import Selection
from berth.state.steps import BindVolume, SelectNode, Step

_OUT_OF_REACH = "node(s) didn't match PersistentVolume's node affinity"
_NO_VOLUME = "node(s) didn't find available persistent volumes to bind"
_NO_SPACE = "node(s) did not have enough free storage"
_VOLUME_GONE = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"
_MOST_LEFT = (ShapePoint(0, 10), ShapePoint(100, 0))


class VolumeBindingArgs(Setting):
    bind_timeout_seconds: Annotated[int, Meta(ge=0)] = 600
    shape: tuple[ShapePoint, ...] = ()


class VolumeBinding(Plugin):
    def __init__(self, args: VolumeBindingArgs) -> None:
        self._curve = scores_by_utilization(args.shape or _MOST_LEFT)
        #: The last filter made, with the pod and the cluster's version. The scorer goes by its choices.
        self._last: tuple[Shape, Cluster, int, _Bindable] | None = None

    def filters(self, pod: Shape, cluster: Cluster) -> Sequence[Filter]:
        names, storage = pod.claims.volumes, cluster.storage
        if not names:
            return ()
        for name in names:
            if fault := _fault(name, storage.claims.get(name.key)):
                return (Veto(blocked(fault, names)),)
        claims = [storage.claims[name.key] for name in names]
        for claim in claims:
            kind = storage.classes.get(claim.class_name)
            if not claim.is_bound and (claim.spec.volume_name or not (kind and kind.waits_for_consumer)):
                text = "pod has unbound immediate PersistentVolumeClaims"
                return (Veto(blocked(text, names, Lack.BOUND_VOLUME)),)
        rule = _Bindable(names, claims, cluster, in_gang=bool(pod.gang))
        self._last = pod, cluster, cluster.version, rule
        return (rule,)

    def scorer(self, pod: Shape, cluster: Cluster) -> Scorer | None:
        last = self._last
        if not (
            last and cluster.features.storage_capacity_score and last[:3] == (pod, cluster, cluster.version)
        ):
            return None
        return StorageUse(backings, self._curve) if (backings := last[3].backings()) else None


def _fault(name: ClaimName, claim: PersistentVolumeClaim | None) -> str:
    if claim is None:
        return not_found(name)
    if claim.status.phase == "Lost":
        volume = claim.spec.volume_name
        return f'persistentvolumeclaim "{name.name}" bound to non-existent persistentvolume "{volume}"'
    if claim.metadata.deletion_timestamp:
        return f'persistentvolumeclaim "{name.name}" is being deleted'
    return "" if name.is_owner_of(claim) else f"PVC {name.key} was not created for the pod (pod is not owner)"


class _Bindable(Filter):
    """Works out every node's answer when it is made, since no pod's coming or going changes it."""

    reads = Reads.CLUSTER

    def __init__(
        self,
        names: tuple[ClaimName, ...],
        claims: list[PersistentVolumeClaim],
        cluster: Cluster,
        in_gang: bool,
    ) -> None:
        self._names = names
        self._cluster = cluster
        self._refused = {text: self._mask() for text in (_OUT_OF_REACH, _NO_VOLUME, _NO_SPACE, _VOLUME_GONE)}
        self._volumes: list[PersistentVolume] = []
        #: For each unbound claim, its volume on each row as an index into `_volumes`, or -1 to provision one.
        self._choices: list[tuple[PersistentVolumeClaim, Ints]] = []
        #: By claim, where its driver publishes its capacity.
        self._pools: dict[str, Floats] = {}
        self._check_bound([claim for claim in claims if claim.is_bound])
        unbound = [claim for claim in claims if not claim.is_bound]
        selected = {claim.key: node for claim in unbound if (node := cluster.storage.selected_node(claim))}
        self._selected = selected
        for claim in unbound:
            if claim.key in selected:
                self._refused[_NO_VOLUME] |= ~self._served_from(selected[claim.key], claim, in_gang)
        # The smallest claim chooses first.
        for claim in sorted(unbound, key=lambda each: (0, 0) if each.key in selected else (1, each.size)):
            choice = np.full(len(cluster.nodes), -1) if claim.key in selected else self._match(claim)
            self._choices.append((claim, choice))
            elsewhere = claim.key in selected and ~cluster.nodes.names.among(
                (selected[claim.key],), slice(None)
            )
            self._check_provisioning(claim, (choice < 0) & ~np.asarray(elsewhere))

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        for text, refused in self._refused.items():
            yield blocked(text, self._names), refused[nodes.rows]

    def reserve(self, pod: Pod, host: NodeInfo, prefer: Sequence[DeviceId] = ()) -> Sequence[Step]:
        return [
            SelectNode(claim, self._selected.get(claim.key, host.name))
            if choice[host.row] < 0
            else BindVolume(self._volumes[choice[host.row]], claim)
            for claim, choice in self._choices
        ]

    def backings(self) -> list[Backing]:
        # A choice of -1 takes the last.
        sizes = np.array([*[float(each.size) for each in self._volumes], NONE])
        return [
            Backing(claim, sizes[choice], self._pools.get(claim.key, np.full(len(choice), NONE)))
            for claim, choice in self._choices
        ]

    def _mask(self, *rows: Ints) -> Mask:
        mask = np.zeros(len(self._cluster.nodes), np.bool_)
        for some in rows:
            mask[some] = True
        return mask

    def _served_from(self, node_name: str, claim: PersistentVolumeClaim, in_gang: bool) -> Mask:
        """The rows that will reach a volume being made for some node.

        A lone pod can wait to see the volume. A gang must choose all its nodes first, so for a volume that
        many may mount it goes by the labels that the driver and the class place volumes by.
        """
        cluster, host = self._cluster, self._cluster.nodes.by_name.get(node_name)
        shared = not {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(claim.spec.access_modes)
        if not (in_gang and shared and host and host.node):
            return cluster.nodes.names.among((node_name,), slice(None))
        kind, csi_node = cluster.storage.classes[claim.class_name], cluster.storage.csi_nodes.get(node_name)
        drivers = [
            each for each in (csi_node and csi_node.spec.drivers) or () if each.name == kind.provisioner
        ]
        labels = host.node.labels
        place = {key: labels[key] for each in drivers for key in each.topology_keys or () if key in labels}
        return self._allowed(kind) & Selection(cluster).labelled(Selector.of_labels(place))

    def _check_bound(self, claims: list[PersistentVolumeClaim]) -> None:
        for claim in claims:
            volume = self._cluster.storage.volumes.get(claim.spec.volume_name)
            if volume is None:
                self._refused[_VOLUME_GONE] = ~self._refused[_OUT_OF_REACH]
                return
            self._refused[_OUT_OF_REACH] |= ~self._mask(reaching(volume, self._cluster))

    def _match(self, claim: PersistentVolumeClaim) -> Ints:
        """The smallest suitable volume on each row that no earlier claim has chosen there."""
        choice = np.full(len(self._cluster.nodes), -1)
        known = {volume.key: index for index, volume in enumerate(self._volumes)}
        for volume in sorted(
            suitable_volumes(claim, self._cluster), key=lambda each: (each.size, each.key), reverse=True
        ):
            rows = self._cluster.rows_matching(volume.spec.node_affinity.required)
            index = known.get(volume.key, len(self._volumes))
            if index == len(self._volumes):
                self._volumes.append(volume)
            for _, earlier in self._choices:
                rows = rows[earlier[rows] != index]
            choice[rows] = index
        return choice

    def _check_provisioning(self, claim: PersistentVolumeClaim, needed: Mask) -> None:
        kind = self._cluster.storage.classes[claim.class_name]
        # A node gives only its first reason.
        needed = needed & ~(self._refused[_NO_VOLUME] | self._refused[_NO_SPACE])
        # A volume that names the claim will be bound to it, so provisioning another would be in vain.
        allowed = (
            self._allowed(kind) if kind.provisions and not _promised(claim, self._cluster) else self._mask()
        )
        self._refused[_NO_VOLUME] |= needed & ~allowed
        if (pools := pool_sizes(claim, self._cluster)) is not None:
            self._pools[claim.key] = pools
            self._refused[_NO_SPACE] |= needed & allowed & (pools == NONE)

    def _allowed(self, kind: StorageClass) -> Mask:
        terms = [
            api.NodeSelectorTerm(
                tuple(api.Expression(each.key, "In", each.values) for each in term.match_label_expressions)
            )
            for term in kind.allowed_topologies
        ]
        return self._mask(self._cluster.rows_matching(api.NodeSelector(tuple(terms)) if terms else None))


def _promised(claim: PersistentVolumeClaim, cluster: Cluster) -> list[PersistentVolume]:
    promised = cluster.storage.promised_to(claim)
    return [each for each in promised if each.class_name == claim.class_name and _can_hold(each, claim)][:1]


def suitable_volumes(claim: PersistentVolumeClaim, cluster: Cluster) -> list[PersistentVolume]:
    selector, modes = Selector.of(claim.spec.selector or api.LabelSelector()), set(claim.spec.access_modes)
    return _promised(claim, cluster) or [
        volume
        for volume in cluster.storage.available(claim.class_name)
        if _can_hold(volume, claim)
        and modes.issubset(volume.spec.access_modes)
        and selector.matches(volume.metadata.labels)
    ]


def _can_hold(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    return (
        volume.size >= claim.size
        and volume.spec.volume_mode == claim.spec.volume_mode
        and volume.spec.volume_attributes_class_name == claim.spec.volume_attributes_class_name
        and volume.metadata.deletion_timestamp is None
    )


def is_ready(step: BindVolume | SelectNode, host: NodeInfo, cluster: Cluster) -> bool:
    """Whether the controller or provisioner has finished what a step began. Raises if it never will."""
    storage, name = cluster.storage, step.claim.metadata.name
    claim = storage.claims.get(step.claim.key)
    if claim is None or claim.metadata.uid != step.claim.metadata.uid:
        raise PluginError(f'PVC "{name}" was deleted')
    if not claim.is_bound:
        if isinstance(step, SelectNode) and storage.selected_node(claim) != step.node:
            raise PluginError(f'provisioning failed for PVC "{name}"')
        if isinstance(step, BindVolume) and not storage.promised_to(claim):
            raise PluginError(f'ClaimRef got reset for pv "{step.volume.key}"')
        return False
    volume = storage.volumes.get(claim.spec.volume_name)
    if volume and host.row not in reaching(volume, cluster):
        raise PluginError(f'pv "{volume.key}" node affinity doesn\'t match node "{host.name}"')
    return volume is not None
