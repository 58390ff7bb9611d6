"""Adds nodes to a simulation's input, and drains them."""

from collections.abc import Container, Iterable, Iterator
from itertools import count, islice

from msgspec.structs import replace

from berth.model import api
from berth.model.base import ApiObject, InputError, Metadata
from berth.model.devices import ResourceSlice
from berth.model.documents import suggestion
from berth.model.node import HOSTNAME
from berth.model.storage import CSINode, PersistentVolume, PersistentVolumeClaim
from berth.simulate.manifests import Manifest, Manifests
from berth.simulate.simulation import unscheduled

MAX_ADDED_NODES = 100_000
#: Taints that begin so tell of a node's state, which a new one does not share.
STATE_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupt",
)
#: What the node controller gives a cordoned node.
_CORDON = api.Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")
_STAY_WITH_NODE = ("DaemonSet", "Node")


def add_nodes(manifests: Manifests, name: str, number: int) -> None:
    source = _find(manifests, name)
    assert isinstance(source.object, api.Node)
    daemons = [each for each in manifests.of(api.Pod) if each.spec.node_name == name]
    others = (*manifests.of(ResourceSlice), *manifests.of(CSINode), *daemons)
    taken = {each.key for each in manifests.of(api.Node)}
    for made in copies(source.object, number, others, taken):
        manifests.put(Manifest(source.place, made, source.stored))


def drain(manifests: Manifests, name: str) -> list[api.Pod]:
    """Cordons the node. Returns the pods that must now find another."""
    source = _find(manifests, name)
    assert isinstance(source.object, api.Node)
    taints = tuple(dict.fromkeys((*source.object.spec.taints, _CORDON)))
    source.object = replace(
        source.object, spec=replace(source.object.spec, unschedulable=True, taints=taints)
    )
    moved = []
    for manifest in manifests.all:
        pod = manifest.object
        if isinstance(pod, api.Pod) and pod.spec.node_name == name and _is_drained(pod):
            moved.append(pod)
            manifest.object, manifest.stored = unscheduled(pod), False
    # A pod's replacement gets ephemeral volumes of its own.
    owners = {pod.key for pod in moved}
    for claim in manifests.of(PersistentVolumeClaim):
        if (owner := claim.metadata.controller) and owner.kind == "Pod" and owner.uid in owners:
            manifests.remove(PersistentVolumeClaim, claim.key)
            manifests.remove(PersistentVolume, claim.spec.volume_name)
    return moved


def copies(
    node: api.Node, number: int, others: Iterable[ApiObject], taken: Container[str]
) -> Iterator[ApiObject]:
    """New nodes, each with its own copy of the node's devices, drivers and daemons among the `others`."""
    belongings = [each for each in others if _belongs(each, node.key)]
    taints = tuple(each for each in node.spec.taints if not each.key.startswith(STATE_TAINTS))
    names = (name for index in count(1) if (name := f"{node.key}-new-{index}") not in taken)
    for name in islice(names, number):
        labels = {
            key: name if key == HOSTNAME or value == node.key else value
            for key, value in node.metadata.labels.items()
        }
        yield api.Node(Metadata(name=name, uid=name, labels=labels), api.NodeSpec(taints=taints), node.status)
        for each in belongings:
            yield _for_node(each, name)


def _find(manifests: Manifests, name: str) -> Manifest:
    found = manifests.find(api.Node, name)
    if found is None:
        known = [each.key for each in manifests.of(api.Node)]
        raise InputError(f"there is no node named {name!r}{suggestion(name, known)}")
    return found


def _owner_kind(pod: api.Pod) -> str:
    return pod.metadata.controller.kind if pod.metadata.controller else ""


def _is_drained(pod: api.Pod) -> bool:
    leaving = pod.status.finished or pod.metadata.deletion_timestamp
    return not leaving and _owner_kind(pod) not in _STAY_WITH_NODE


def _belongs(given: ApiObject, node: str) -> bool:
    match given:
        case ResourceSlice():
            return given.spec.node_name == node
        case api.Pod():
            return _owner_kind(given) in _STAY_WITH_NODE and not given.status.finished
    return given.key == node


def _for_node(given: ApiObject, node: str) -> ApiObject:
    def named(name: str) -> Metadata:
        metadata = replace(given.metadata, name=name)
        return replace(metadata, uid=metadata.key)

    own = named(f"{given.metadata.name}-{node}")
    match given:
        case ResourceSlice(spec=spec):
            pool = replace(spec.pool, name=f"{spec.pool.name}/{node}")
            return ResourceSlice(own, replace(spec, node_name=node, pool=pool))
        case api.Pod():
            return api.Pod(own, replace(given.spec, node_name=node, volumes=(), resource_claims=()))
    return replace(given, metadata=named(node))
