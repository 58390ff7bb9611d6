"""The kinds of object that the scheduler follows, and where the API serves them."""

from dataclasses import dataclass, replace

from berth.model import api, devices, storage
from berth.model.base import ApiObject

#: How the reason for going on without a kind begins, if the cluster does serve it.
NO_RIGHTS = "Berth may not list and watch"


@dataclass(frozen=True)
class Kind:
    type: type[ApiObject]
    api_version: str
    plural: str
    namespaced: bool = True
    field_selector: str = ""
    #: Some clusters do not serve it.
    optional: bool = False
    #: The stock kube-scheduler role may not read it, so Berth goes on without it when refused.
    needs_extra_rights: bool = False
    label_selector: str = ""
    #: The one namespace in which it is followed, if not all.
    only_in: str = ""
    #: For an optional kind, the other API versions that it may be served in. Its type must decode them all.
    other_versions: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.type.__name__

    @property
    def versions(self) -> tuple["Kind", ...]:
        """Itself in each API version, the best first."""
        return tuple(replace(self, api_version=each) for each in (self.api_version, *self.other_versions))

    @property
    def root(self) -> str:
        return "/api/v1" if self.api_version == "v1" else f"/apis/{self.api_version}"

    def path(self, namespace: str = "") -> str:
        root = self.root
        return f"{root}/namespaces/{namespace}/{self.plural}" if namespace else f"{root}/{self.plural}"


_STORAGE, _RESOURCE = "storage.k8s.io/v1", "resource.k8s.io/v1"

PODS = Kind(api.Pod, "v1", "pods", field_selector="status.phase!=Succeeded,status.phase!=Failed")
NODES = Kind(api.Node, "v1", "nodes", namespaced=False)

KINDS = (
    NODES,
    PODS,
    Kind(api.Namespace, "v1", "namespaces", namespaced=False),
    Kind(api.Service, "v1", "services"),
    Kind(api.ReplicationController, "v1", "replicationcontrollers"),
    Kind(api.ReplicaSet, "apps/v1", "replicasets"),
    Kind(api.StatefulSet, "apps/v1", "statefulsets"),
    Kind(api.PodDisruptionBudget, "policy/v1", "poddisruptionbudgets"),
    Kind(storage.PersistentVolume, "v1", "persistentvolumes", namespaced=False),
    Kind(storage.PersistentVolumeClaim, "v1", "persistentvolumeclaims"),
    Kind(storage.StorageClass, _STORAGE, "storageclasses", namespaced=False, optional=True),
    Kind(storage.CSINode, _STORAGE, "csinodes", namespaced=False, optional=True),
    Kind(storage.CSIDriver, _STORAGE, "csidrivers", namespaced=False, optional=True),
    Kind(storage.CSIStorageCapacity, _STORAGE, "csistoragecapacities", optional=True),
    Kind(storage.VolumeAttachment, _STORAGE, "volumeattachments", namespaced=False, optional=True),
    Kind(devices.DeviceClass, _RESOURCE, "deviceclasses", namespaced=False, optional=True),
    Kind(devices.ResourceSlice, _RESOURCE, "resourceslices", namespaced=False, optional=True),
    Kind(devices.ResourceClaim, _RESOURCE, "resourceclaims", optional=True),
    Kind(
        devices.DeviceTaintRule,
        _RESOURCE,
        "devicetaintrules",
        namespaced=False,
        optional=True,
        needs_extra_rights=True,
        other_versions=("resource.k8s.io/v1beta2", "resource.k8s.io/v1alpha3"),
    ),
)
KIND_OF = {kind.type: kind for kind in KINDS}


def config_map_kind(key: str) -> Kind:
    """One ConfigMap, by its namespace and name."""
    namespace, _, name = key.partition("/")
    selector = f"metadata.name={name}"
    return Kind(api.ConfigMap, "v1", "configmaps", True, selector, needs_extra_rights=True, only_in=namespace)
