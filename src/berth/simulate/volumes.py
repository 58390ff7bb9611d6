"""The parts of the volume controllers and of a provisioner."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from berth.model import api
from berth.model.base import ApiObject, InputError, Metadata, OwnerReference
from berth.model.selectors import Selector
from berth.model.storage import (
    BIND_COMPLETED,
    ClaimReference,
    CsiSource,
    PersistentVolume,
    PersistentVolumeClaim,
    Phase,
    StorageClass,
    VolumeAffinity,
    VolumeSpec,
    size_of,
)
from berth.plugins.volume_binding import suitable_volumes
from berth.simulate.manifests import Manifests
from berth.state.cluster import Cluster

_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"


def admit_volume(volume: PersistentVolume) -> PersistentVolume:
    reference = volume.spec.claim_ref
    if reference is None:
        return replace(volume, status=Phase(volume.status.phase or "Available"))
    # Names serve as UIDs here. A released volume's claim is gone, whatever now has its name.
    uid = "released" if volume.status.phase == "Released" else ""
    return replace(
        volume,
        spec=replace(
            volume.spec, claim_ref=ClaimReference(reference.namespace or "default", reference.name, uid)
        ),
    )


class VolumeControllers:
    def __init__(self, manifests: Manifests, cluster: Cluster, store: Callable[[ApiObject], None]) -> None:
        self._cluster = cluster
        self._store = store
        defaults = [
            each.key
            for each in manifests.of(StorageClass)
            if each.metadata.annotations.get(_DEFAULT_CLASS) == "true"
        ]
        self._default_class = defaults[-1] if defaults else None

    def create(self, claim: PersistentVolumeClaim) -> None:
        """Binds the claim too, unless it is to wait for a pod."""
        storage = self._cluster.storage
        if claim.spec.storage_class_name is None:
            claim = replace(claim, spec=replace(claim.spec, storage_class_name=self._default_class))
        self._store(claim)
        kind = storage.classes.get(claim.class_name)
        if claim.spec.volume_name:
            volume = storage.volumes.get(claim.spec.volume_name)
            if volume and (volume.spec.claim_ref is None or volume.spec.claim_ref.names(claim)):
                self.bind(volume, claim)
        elif storage.promised_to(claim) or not (kind and kind.waits_for_consumer):
            if found := suitable_volumes(claim, self._cluster):
                self.bind(min(found, key=lambda each: (each.size, each.key)), claim)
            elif kind and kind.provisions and not kind.waits_for_consumer:
                self.provision(claim, None)

    def create_ephemeral(self, pod: api.Pod) -> None:
        metadata = pod.metadata
        for volume in pod.spec.volumes:
            key = f"{metadata.namespace}/{(name := f'{metadata.name}-{volume.name}')}"
            if volume.ephemeral and key not in self._cluster.storage.claims:
                try:
                    template = msgspec.convert(volume.ephemeral.volume_claim_template, PersistentVolumeClaim)
                except msgspec.ValidationError as error:
                    raise InputError(f"volume {volume.name}: volumeClaimTemplate: {error}") from None
                owner = OwnerReference("v1", "Pod", metadata.name, metadata.uid, controller=True)
                made = replace(
                    template.metadata,
                    name=name,
                    namespace=metadata.namespace,
                    uid=key,
                    owner_references=(owner,),
                )
                self.create(replace(template, metadata=made))

    def bind(self, volume: PersistentVolume, claim: PersistentVolumeClaim) -> None:
        metadata = claim.metadata
        reference = ClaimReference(metadata.namespace, metadata.name, metadata.uid)
        self._store(replace(volume, spec=replace(volume.spec, claim_ref=reference), status=Phase("Bound")))
        completed = replace(metadata, annotations=metadata.annotations | {BIND_COMPLETED: "yes"})
        self._store(
            PersistentVolumeClaim(completed, replace(claim.spec, volume_name=volume.key), Phase("Bound"))
        )

    def provision(self, claim: PersistentVolumeClaim, node: str | None) -> None:
        kind = self._cluster.storage.classes[claim.class_name]
        topology = self._topology(kind, claim, node) if node else _first_allowed(kind)
        term = api.NodeSelectorTerm(
            tuple(api.Expression(key, "In", (value,)) for key, value in topology.items())
        )
        name = f"provisioned/{claim.key}"
        spec = VolumeSpec(
            access_modes=claim.spec.access_modes,
            capacity={"storage": claim.size},
            csi=CsiSource(kind.provisioner, name),
            node_affinity=VolumeAffinity(api.NodeSelector((term,)) if topology else None),
            storage_class_name=kind.key,
        )
        self.bind(PersistentVolume(Metadata(name=name, uid=name), spec), claim)

    def _topology(self, kind: StorageClass, claim: PersistentVolumeClaim, node_name: str) -> dict[str, str]:
        """The node's values for the labels by which the input says that the driver places volumes."""
        storage, node = self._cluster.storage, self._cluster.nodes.by_name[node_name].node
        assert node
        keys = [each.key for term in kind.allowed_topologies for each in term.match_label_expressions]
        csi_node = storage.csi_nodes.get(node_name)
        for driver in (csi_node and csi_node.spec.drivers) or ():
            if driver.name == kind.provisioner:
                keys += driver.topology_keys or ()
        for pool in storage.capacities.on(kind.key):
            selector = Selector.of(pool.node_topology)
            if pool.capacity is not None and pool.largest >= claim.size and selector.matches(node.labels):
                keys += sorted(each.key for each in selector.requirements)
                left = size_of({"storage": pool.capacity}) - claim.size
                self._store(replace(pool, capacity=left, maximum_volume_size=min(left, pool.largest)))
                break
        return {key: node.labels[key] for key in keys if key in node.labels}


def _first_allowed(kind: StorageClass) -> dict[str, str]:
    expressions = kind.allowed_topologies[0].match_label_expressions if kind.allowed_topologies else ()
    return {each.key: each.values[0] for each in expressions if each.values}
