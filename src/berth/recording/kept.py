"""What a recording keeps of a cluster.

Berth's structs have only the fields that it reads, so environments, commands and secrets are never
decoded. Here goes what is left that scheduling does not need.
"""

import dataclasses

import msgspec
from msgspec.structs import replace

from berth.dialects.catalog import DIALECT_KEYS
from berth.dialects.finished import FinishedMember
from berth.dialects.yunikorn.metadata import PREFIX as YUNIKORN
from berth.model import api, devices, storage
from berth.model.base import ApiObject, Metadata
from berth.model.kinds import PODS, Kind, config_map_kind
from berth.model.lifetime import EXPECTED_RUNTIME, MOVABLE
from berth.recording import watched
from berth.recording.queue_file import kept_of_queue_file
from berth.simulate.kinds import CLUSTER_KINDS, TRAINING_RUNTIMES

_YUNIKORN_KEYS = (
    "allow-preemption", "app-id", "namespace.guaranteed", "namespace.maxApps", "namespace.quota",
    "parentqueue", "schedulingPolicyParameters", "user.info",
)  # fmt: skip
ANNOTATIONS = frozenset(
    {
        *DIALECT_KEYS,
        *[YUNIKORN + each for each in _YUNIKORN_KEYS],
        EXPECTED_RUNTIME,
        MOVABLE,
        devices.EXTENDED_CLAIM,
        storage.BIND_COMPLETED,
        storage.SELECTED_NODE,
        "storage.alpha.kubernetes.io/migrated-plugins",
        "storageclass.kubernetes.io/is-default-class",
        "volume.beta.kubernetes.io/storage-class",
    }
)
#: Their keys are not the names of fields.
_MAPS = ("labels", "matchLabels", "selector", "nodeSelector", "attributes", "capacity", "counters")
#: Drivers' configurations may be secret. The others change often, and decide nothing.
_DROPPED = ("config", "message", "lastTransitionTime", "transitionID", "allocated")


def resource_of(kind: Kind) -> str:
    """As kubectl names it."""
    return f"{kind.plural}.{kind.api_version.rpartition('/')[0]}".removesuffix(".")


ALL_PODS = dataclasses.replace(PODS, type=watched.Pod, field_selector="")
#: But for pods, and the one ConfigMap that may hold the queues.
KINDS = tuple(
    e for e in CLUSTER_KINDS if e.type not in (api.Pod, FinishedMember) and e not in TRAINING_RUNTIMES
)
QUEUE_FILE = config_map_kind("/")
BY_RESOURCE = {resource_of(each): each for each in (*KINDS, QUEUE_FILE)}


def kept_of_pod(pod: api.Pod) -> api.Pod:
    """As it asks for a node: whether and where it runs is told by other lines."""
    spec = pod.spec
    volumes = [_kept_of_volume(each) for each in spec.volumes if each != api.Volume(name=each.name)]
    spec = replace(
        spec,
        node_name="",
        containers=tuple(map(_kept_of_container, spec.containers)),
        init_containers=tuple(map(_kept_of_container, spec.init_containers)),
        volumes=tuple(volumes),
    )
    claims = pod.status.resource_claim_statuses
    status = {"status": api.PodStatus(resource_claim_statuses=claims)} if claims else {}
    return api.Pod(_kept_of_metadata(pod.metadata), spec, **status)


def kept_of(given: ApiObject) -> ApiObject:
    if isinstance(given, api.Pod):
        return kept_of_pod(given)
    if isinstance(given, api.ConfigMap):
        return kept_of_queue_file(given)
    kept = replace(given, metadata=_kept_of_metadata(given.metadata))
    if isinstance(kept, api.PodDisruptionBudget):
        return replace(kept, status=api.BudgetStatus(kept.status.disruptions_allowed))
    # Nodes change most often, and hold none.
    if isinstance(kept, api.Node):
        return kept
    return msgspec.convert(_without_payloads(msgspec.to_builtins(kept)), type(kept))


def _without_payloads(tree: object, field: str = "") -> object:
    """At any depth, since templates have annotations too."""
    if isinstance(tree, list | tuple):
        return [_without_payloads(each) for each in tree]
    if not isinstance(tree, dict) or field in _MAPS:
        return tree
    if field == "annotations":
        return {key: value for key, value in tree.items() if key in ANNOTATIONS}
    return {key: _without_payloads(value, key) for key, value in tree.items() if key not in _DROPPED}


def _kept_of_metadata(given: Metadata) -> Metadata:
    return Metadata(
        name=given.name,
        namespace=given.namespace,
        uid=given.uid,
        creation_timestamp=given.creation_timestamp,
        labels=given.labels,
        annotations={key: value for key, value in given.annotations.items() if key in ANNOTATIONS},
        owner_references=given.owner_references,
    )


def _kept_of_container(given: api.Container) -> api.Container:
    mounts = tuple([each for each in given.volume_mounts if each.bind_mount_options])
    return replace(given, ports=tuple([each for each in given.ports if each.host_port]), volume_mounts=mounts)


def _kept_of_volume(given: api.Volume) -> api.Volume:
    """The claim of an ephemeral volume is recorded once it is made."""
    return replace(given, ephemeral=api.EphemeralSource()) if given.ephemeral else given
