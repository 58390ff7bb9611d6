"""The nodes that a sandbox makes, and what a kubelet adds to any node."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from berth.model.api import Condition, ResourceList
from berth.model.base import ApiObject, Metadata, Wire
from berth.sandbox.binaries import KUBERNETES_VERSION

_GENERAL = {"cpu": "8", "memory": "32Gi", "ephemeral-storage": "100Gi", "pods": "110"}
_WITH_GPUS = _GENERAL | {"cpu": "32", "memory": "256Gi", "nvidia.com/gpu": "4"}
_ZONES = ("zone-a", "zone-b", "zone-c")


class _Status(Wire):
    capacity: ResourceList = {}
    allocatable: ResourceList = {}
    conditions: tuple[Condition, ...] = ()


class Node(ApiObject):
    status: _Status = _Status()

    @property
    def has_reported(self) -> bool:
        return any(condition.type == "Ready" for condition in self.status.conditions)


def default_nodes(count: int) -> Iterator[object]:
    """Manifests. A third of the nodes have GPUs."""
    for prefix, number, capacity in (("node", count - count // 3, _GENERAL), ("gpu", count // 3, _WITH_GPUS)):
        for index in range(number):
            name = f"{prefix}-{index + 1}"
            labels = _labels(name) | {"topology.kubernetes.io/zone": _ZONES[index % len(_ZONES)]}
            yield {"metadata": Metadata(name, labels=labels), "status": _ready(capacity)}


def first_report(node: Node) -> object:
    """A patch that keeps the labels and the resources that the node was given."""
    given = node.status.capacity or node.status.allocatable
    labels = _labels(node.metadata.name) | node.metadata.labels
    return {"metadata": {"labels": labels}, "status": _ready(given or _GENERAL)}


def _labels(name: str) -> dict[str, str]:
    # A label's value is shorter than a name may be.
    return {"kubernetes.io/hostname": name[:63].rstrip(".-"), "kubernetes.io/os": "linux"}


def _ready(capacity: Mapping[str, object]) -> object:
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
        "nodeInfo": {"kubeletVersion": f"v{KUBERNETES_VERSION}"},
    }
