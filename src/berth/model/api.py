"""Pods, nodes and their neighbours, as the API server sends them."""

import re
from datetime import datetime

from msgspec import field

from berth.model.base import ApiObject, Metadata, Wire
from berth.model.disks import DiskSources
from berth.model.quantity import Quantity

ResourceList = dict[str, Quantity]

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,18}")


class Expression(Wire):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class LabelSelector(Wire):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()


class NodeSelectorTerm(Wire):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(Wire):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class PreferredNodeTerm(Wire):
    weight: int = 0
    preference: NodeSelectorTerm = NodeSelectorTerm()


class NodeAffinity(Wire):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: tuple[PreferredNodeTerm, ...] = field(default=(), name=_PREFERRED)


class PodAffinityTerm(Wire):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class PreferredPodTerm(Wire):
    weight: int = 0
    pod_affinity_term: PodAffinityTerm = PodAffinityTerm()


class PodAffinity(Wire):
    required: tuple[PodAffinityTerm, ...] = field(default=(), name=_REQUIRED)
    preferred: tuple[PreferredPodTerm, ...] = field(default=(), name=_PREFERRED)


class Affinity(Wire):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class SpreadConstraint(Wire):
    max_skew: int = 0
    topology_key: str = ""
    when_unsatisfiable: str = ""
    label_selector: LabelSelector | None = None
    min_domains: int | None = None
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class Taint(Wire):
    key: str = ""
    value: str = ""
    effect: str = ""


class Toleration(Wire):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.compares:
            bound, value = int64(self.value), int64(taint.value)
            if bound is None or value is None:
                return False
            return value > bound if self.operator == "Gt" else value < bound
        return self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)

    @property
    def compares(self) -> bool:
        return self.operator in ("Gt", "Lt")


def int64(text: str) -> int | None:
    """None unless it is written in the one way that Gt and Lt tolerations allow."""
    return int(text) if _WHOLE_NUMBER.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None


class Resources(Wire):
    requests: ResourceList = {}
    limits: ResourceList = {}


class ContainerPort(Wire):
    container_port: int = 0
    host_port: int = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = ""


class RestartRule(Wire):
    action: str = ""


class VolumeMount(Wire):
    bind_mount_options: tuple[str, ...] = ()


class Container(Wire):
    name: str = ""
    image: str = ""
    resources: Resources = Resources()
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = ()

    @property
    def is_sidecar(self) -> bool:
        """For an init container: whether it keeps running beside the others."""
        return self.restart_policy == "Always"


class Named(Wire):
    name: str = ""


class Present(Wire):
    """A field of which only the presence matters."""


class ClaimSource(Wire):
    claim_name: str = ""


class EphemeralSource(Wire):
    #: Decoded only by a simulation, which must make the claim.
    volume_claim_template: dict[str, object] = {}


class ImageSource(Wire):
    reference: str = ""


class Volume(DiskSources):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralSource | None = None
    image: ImageSource | None = None


class PodClaim(Wire):
    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class WorkloadReference(Wire):
    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""


class SchedulingGroup(Wire):
    pod_group_name: str = ""


class PodSpec(Wire):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = Resources()
    overhead: ResourceList = {}
    node_name: str = ""
    scheduler_name: str = ""
    priority: int | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    runtime_class_name: str = ""
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int | None = None
    host_network: bool = False
    host_users: bool | None = None
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()
    workload_ref: WorkloadReference | None = None
    scheduling_group: SchedulingGroup | None = None


class Condition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    observed_generation: int = 0
    last_transition_time: datetime | None = None


class ContainerStatus(Wire):
    name: str = ""
    resources: Resources | None = None
    allocated_resources: ResourceList = {}


class PodStatus(Wire):
    phase: str = ""
    nominated_node_name: str = ""
    start_time: datetime | None = None
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resources: Resources | None = None
    allocated_resources: ResourceList = {}
    resource_claim_statuses: tuple[PodClaim, ...] = ()
    extended_resource_claim_status: Present | None = None

    def condition(self, kind: str) -> Condition | None:
        for condition in self.conditions:
            if condition.type == kind:
                return condition
        return None

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


class Pod(ApiObject):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def key(self) -> str:
        return self.metadata.uid


class PodTemplate(Wire):
    metadata: Metadata = Metadata()
    spec: PodSpec = PodSpec()


class NodeSpec(Wire):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class Image(Wire):
    names: tuple[str, ...] = ()
    size_bytes: int = 0


class NodeStatus(Wire):
    capacity: ResourceList = {}
    allocatable: ResourceList = {}
    images: tuple[Image, ...] = ()
    declared_features: tuple[str, ...] = ()


class Node(ApiObject):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class Namespace(ApiObject):
    pass


class ConfigMap(ApiObject):
    data: dict[str, str] = {}
    binary_data: dict[str, str] = {}


class MapSelectorSpec(Wire):
    selector: dict[str, str] = {}


class Service(ApiObject):
    spec: MapSelectorSpec = MapSelectorSpec()


class ReplicationController(ApiObject):
    spec: MapSelectorSpec = MapSelectorSpec()


class SelectorSpec(Wire):
    selector: LabelSelector | None = None


class ReplicaSet(ApiObject):
    spec: SelectorSpec = SelectorSpec()


class StatefulSet(ApiObject):
    spec: SelectorSpec = SelectorSpec()


class BudgetStatus(Wire):
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, str] = {}


class PodDisruptionBudget(ApiObject):
    spec: SelectorSpec = SelectorSpec()
    status: BudgetStatus = BudgetStatus()
