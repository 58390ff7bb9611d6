"""The nodes that a sandbox makes, and what a kubelet adds to any node."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

from berth.model.api import Condition, ResourceList
from berth.model.base import ApiObject, Metadata, Wire
from berth.model.devices import DeviceClass, ResourceSlice
from berth.model.kinds import KIND_OF, NODES, Kind
from berth.sandbox import gpus
from berth.sandbox.binaries import Release

_GENERAL = {"cpu": "8", "memory": "32Gi", "ephemeral-storage": "100Gi", "pods": "110"}
_WITH_GPUS = _GENERAL | {"cpu": "32", "memory": "256Gi"}
_COUNTING_GPUS = _WITH_GPUS | {"nvidia.com/gpu": str(gpus.PER_NODE)}
_ZONES = ("zone-a", "zone-b", "zone-c")
# No container runs, so any node can do all that a pod may ask for. Older servers drop the list.
_FEATURES = (
    "RestartAllContainersOnContainerExits",
    "UserNamespacesHostNetworkSupport",
    "VolumeBindMountOptions",
)


class _Status(Wire):
    capacity: ResourceList = {}
    allocatable: ResourceList = {}
    conditions: tuple[Condition, ...] = ()
    declared_features: tuple[str, ...] = ()


class Node(ApiObject):
    status: _Status = _Status()

    @property
    def has_reported(self) -> bool:
        return any(condition.type == "Ready" for condition in self.status.conditions)


def default_nodes(count: int, gpu_kinds: Sequence[str], release: Release) -> Iterator[tuple[Kind, object]]:
    """Manifests. A third of the nodes have GPUs, of each kind in turn."""
    for index in range(count - count // 3):
        yield NODES, _node(f"node-{index + 1}", index, _GENERAL, release)
    for index in range(count // 3):
        name, kind = f"gpu-{index + 1}", gpu_kinds[index % len(gpu_kinds)]
        yield NODES, _node(name, index, _COUNTING_GPUS if kind == gpus.COUNTED else _WITH_GPUS, release)
        yield from ((KIND_OF[ResourceSlice], each) for each in gpus.slices(name, kind, release))
    if set(gpu_kinds) != {gpus.COUNTED}:
        yield KIND_OF[DeviceClass], gpus.DEVICE_CLASS


def _node(name: str, index: int, capacity: Mapping[str, object], release: Release) -> object:
    labels = _labels(name) | {"topology.kubernetes.io/zone": _ZONES[index % len(_ZONES)]}
    return {"metadata": Metadata(name, labels=labels), "status": _ready(capacity, release)}


def first_report(node: Node, release: Release) -> object:
    """A patch that keeps the labels, resources and features that the node was given."""
    given = node.status.capacity or node.status.allocatable
    labels = _labels(node.metadata.name) | node.metadata.labels
    return {
        "metadata": {"labels": labels},
        "status": _ready(given or _GENERAL, release, node.status.declared_features),
    }


def _labels(name: str) -> dict[str, str]:
    # A label's value is shorter than a name may be.
    return {"kubernetes.io/hostname": name[:63].rstrip(".-"), "kubernetes.io/os": "linux"}


def _ready(capacity: Mapping[str, object], release: Release, features: Sequence[str] = ()) -> object:
    now = datetime.now(UTC)
    condition = {
        "type": "Ready",
        "status": "True",
        "reason": "KubeletReady",
        "message": "simulated by berth sandbox",
        "lastHeartbeatTime": now,
        "lastTransitionTime": now,
    }
    return {
        "capacity": capacity,
        "conditions": [condition],
        "nodeInfo": {"kubeletVersion": release.version},
        "declaredFeatures": features or _FEATURES,
    }
