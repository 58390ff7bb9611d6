"""Short ways to write pods that have controllers, and to play the controllers' part in a move."""

from berth.engine.actions import Evict
from berth.model.lifetime import MOVABLE
from tests.support import claims as c
from tests.support import objects as o


def gpu_node(name, gpus=8, **fields):
    return o.node(name, "64", extra={o.GPU: str(gpus)}, **fields)


def gpu_pod(name, gpus, node=None, **fields):
    return o.pod(name, extra={o.GPU: str(gpus)}, **({"nodeName": node} if node else {}), **fields)


def owned(pod, owner="web", kind="ReplicaSet"):
    reference = {"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": owner, "controller": True}
    return pod | {"metadata": pod["metadata"] | {"ownerReferences": [reference]}}


def annotated(pod):
    notes = pod["metadata"].get("annotations", {}) | {MOVABLE: "true"}
    return pod | {"metadata": pod["metadata"] | {"annotations": notes}}


def movable(name, gpus, node=None, owner="web", kind="ReplicaSet", **fields):
    return annotated(owned(gpu_pod(name, gpus, node, **fields), owner, kind))


def allocated(claim, pod_name, node, *indexes):
    """With those of the node's devices, for that pod."""
    results = [{"request": "r0", "driver": c.GPUS, "pool": node, "device": f"d{index}"} for index in indexes]
    where = o.on_nodes(("metadata.name", "In", node), field="matchFields")
    allocation = {"devices": {"results": results}, "nodeSelector": where}
    consumer = {"resource": "pods", "name": pod_name, "uid": pod_name}
    return claim | {"status": {"allocation": allocation, "reservedFor": [consumer]}}


def from_template(pod, claim):
    """The claim as a controller would have made it for the pod, and the pod."""
    name = pod["metadata"]["name"]
    metadata = {"name": f"{name}-gpu", "ownerReferences": c.made_for(name)["ownerReferences"]}
    spec = pod["spec"] | {"resourceClaims": [{"name": "c0", "resourceClaimTemplateName": "template"}]}
    status = {"resourceClaimStatuses": [{"name": "c0", "resourceClaimName": metadata["name"]}]}
    return [claim | {"metadata": claim["metadata"] | metadata}, pod | {"spec": spec, "status": status}]


def moves(core):
    """Runs to rest. By the name of each victim, the node that is held for its replacement."""
    evictions = [each for each in core.run() if isinstance(each, Evict)]
    return {pod.name: each.destinations.get(pod.uid) for each in evictions for pod in each.victims}
