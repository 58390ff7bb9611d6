"""The objects that only a simulation reads, because in a cluster something else acts on them."""

from berth.model import api, devices
from berth.model.base import ApiObject, Wire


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
