"""Volumes, claims on them, and what CSI drivers publish, as the API server sends them."""

from math import ceil

from msgspec import field

from berth.model import api
from berth.model.base import ApiObject, Wire
from berth.model.disks import DiskSources
from berth.model.quantity import Quantity, parse_quantity

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"


def size_of(resources: api.ResourceList) -> int:
    return ceil(parse_quantity(resources.get("storage", 0)))


class ClaimSpec(Wire):
    access_modes: tuple[str, ...] = ()
    resources: api.Resources = api.Resources()
    selector: api.LabelSelector | None = None
    storage_class_name: str | None = None
    volume_attributes_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_name: str = ""


class Phase(Wire):
    phase: str = ""


class PersistentVolumeClaim(ApiObject):
    spec: ClaimSpec = ClaimSpec()
    status: Phase = Phase()

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(_OLD_CLASS, self.spec.storage_class_name or "")

    @property
    def size(self) -> int:
        return size_of(self.spec.resources.requests)

    @property
    def is_bound(self) -> bool:
        return bool(self.spec.volume_name) and BIND_COMPLETED in self.metadata.annotations


class ClaimReference(Wire):
    namespace: str = ""
    name: str = ""
    uid: str = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def names(self, claim: PersistentVolumeClaim) -> bool:
        return self.key == claim.key and self.uid in ("", claim.metadata.uid)


class CsiSource(Wire):
    driver: str = ""
    volume_handle: str = ""


class VolumeAffinity(Wire):
    required: api.NodeSelector | None = None


class VolumeSpec(DiskSources):
    access_modes: tuple[str, ...] = ()
    capacity: api.ResourceList = {}
    claim_ref: ClaimReference | None = None
    csi: CsiSource | None = None
    node_affinity: VolumeAffinity = VolumeAffinity()
    storage_class_name: str = ""
    volume_attributes_class_name: str = ""
    volume_mode: str = "Filesystem"


class PersistentVolume(ApiObject):
    spec: VolumeSpec = VolumeSpec()
    status: Phase = Phase()

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(_OLD_CLASS, self.spec.storage_class_name)

    @property
    def size(self) -> int:
        return size_of(self.spec.capacity)


class TopologyTerm(Wire):
    match_label_expressions: tuple[api.Expression, ...] = ()


class StorageClass(ApiObject):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()

    @property
    def waits_for_consumer(self) -> bool:
        return self.volume_binding_mode == "WaitForFirstConsumer"

    @property
    def provisions(self) -> bool:
        return self.provisioner not in ("", "kubernetes.io/no-provisioner")


class DriverSpec(Wire):
    storage_capacity: bool = False
    prevent_pod_scheduling_if_missing: bool = False


class CSIDriver(ApiObject):
    spec: DriverSpec = DriverSpec()


class CSIStorageCapacity(ApiObject):
    storage_class_name: str = ""
    node_topology: api.LabelSelector | None = None
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None

    @property
    def size(self) -> int:
        return ceil(parse_quantity(self.capacity or 0))

    @property
    def largest(self) -> int:
        """The largest volume that can be made; -1 if unknown."""
        limit = self.capacity if self.maximum_volume_size is None else self.maximum_volume_size
        return -1 if limit is None else ceil(parse_quantity(limit))


class VolumeCount(Wire):
    count: int | None = None


class NodeDriver(Wire):
    name: str = ""
    node_id: str = field(default="", name="nodeID")
    topology_keys: tuple[str, ...] | None = None
    allocatable: VolumeCount = VolumeCount()


class CSINodeSpec(Wire):
    drivers: tuple[NodeDriver, ...] | None = None


class CSINode(ApiObject):
    spec: CSINodeSpec = CSINodeSpec()

    @property
    def limits(self) -> dict[str, int]:
        drivers = self.spec.drivers or ()
        return {each.name: each.allocatable.count for each in drivers if each.allocatable.count is not None}

    def has_migrated(self, in_tree_plugin: str) -> bool:
        listed = self.metadata.annotations.get("storage.alpha.kubernetes.io/migrated-plugins", "")
        return in_tree_plugin in listed.split(",")


class AttachmentSource(Wire):
    persistent_volume_name: str = ""


class AttachmentSpec(Wire):
    attacher: str = ""
    node_name: str = ""
    source: AttachmentSource = AttachmentSource()


class VolumeAttachment(ApiObject):
    spec: AttachmentSpec = AttachmentSpec()
