"""The objects that only a simulation reads, because in a cluster something else acts on them."""

from berth.model import api, devices, storage
from berth.model.base import ApiObject, Wire


class Ordinals(Wire):
    start: int = 0


class WorkloadSpec(Wire):
    template: api.PodTemplate
    selector: api.LabelSelector | None = None
    replicas: int = 1
    ordinals: Ordinals = Ordinals()
    parallelism: int = 1
    completions: int | None = None
    suspend: bool = False
    volume_claim_templates: tuple[storage.PersistentVolumeClaim, ...] = ()


class WorkloadStatus(Wire):
    succeeded: int = 0
    conditions: tuple[api.Condition, ...] = ()


class Workload(ApiObject, kw_only=True):
    spec: WorkloadSpec
    status: WorkloadStatus = WorkloadStatus()


class Deployment(Workload):
    pass


class ReplicaSet(Workload):
    pass


class StatefulSet(Workload):
    pass


class DaemonSet(Workload):
    pass


class Job(Workload):
    pass


class ClaimTemplateSpec(Wire):
    spec: devices.ClaimSpec = devices.ClaimSpec()


class ResourceClaimTemplate(ApiObject):
    spec: ClaimTemplateSpec = ClaimTemplateSpec()


class PriorityClass(ApiObject):
    value: int = 0
    global_default: bool = False
    preemption_policy: str = ""


class Overhead(Wire):
    pod_fixed: api.ResourceList = {}


class RuntimeScheduling(Wire):
    node_selector: dict[str, str] = {}
    tolerations: tuple[api.Toleration, ...] = ()


class RuntimeClass(ApiObject):
    overhead: Overhead = Overhead()
    scheduling: RuntimeScheduling = RuntimeScheduling()


class Limit(Wire):
    type: str = ""
    default: api.ResourceList = {}
    default_request: api.ResourceList = {}
    min: api.ResourceList = {}
    max: api.ResourceList = {}
    max_limit_request_ratio: api.ResourceList = {}


class LimitRangeSpec(Wire):
    limits: tuple[Limit, ...] = ()


class LimitRange(ApiObject):
    spec: LimitRangeSpec = LimitRangeSpec()


class BudgetSpec(Wire):
    selector: api.LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None


class PodDisruptionBudget(ApiObject):
    spec: BudgetSpec = BudgetSpec()
    #: None until a controller has written one.
    status: api.BudgetStatus | None = None
