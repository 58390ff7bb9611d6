"""Dynamic resource allocation (resource.k8s.io/v1), as the API server sends it."""

from datetime import datetime

from msgspec import field

from berth.model import api
from berth.model.base import ApiObject, Wire
from berth.model.quantity import Quantity

FINALIZER = "resource.kubernetes.io/delete-protection"
EXTENDED_CLAIM = "resource.kubernetes.io/extended-resource-claim"
IMPLICIT_RESOURCE_PREFIX = "deviceclass.resource.kubernetes.io/"
MAX_DEVICES_IN_CLAIM = 32
MAX_CONSUMERS = 256
MAX_ALTERNATIVES = 8

#: Driver, pool and device name.
DeviceId = tuple[str, str, str]


class Attribute(Wire):
    int_: int | None = field(default=None, name="int")
    bool_: bool | None = field(default=None, name="bool")
    string: str | None = None
    version: str | None = None
    ints: tuple[int, ...] | None = None
    bools: tuple[bool, ...] | None = None
    strings: tuple[str, ...] | None = None
    versions: tuple[str, ...] | None = None

    @property
    def values(self) -> frozenset[tuple[str, object]]:
        """As constraints compare them: each with its type, and a single value as a list of one."""
        singles = {"int": self.int_, "bool": self.bool_, "string": self.string, "version": self.version}
        lists = {"int": self.ints, "bool": self.bools, "string": self.strings, "version": self.versions}
        listed = [(kind, value) for kind, values in lists.items() for value in values or ()]
        return frozenset([*[each for each in singles.items() if each[1] is not None], *listed])


class ValidRange(Wire):
    min: Quantity = 0
    max: Quantity | None = None
    step: Quantity | None = None


class RequestPolicy(Wire):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: ValidRange | None = None


class Capacity(Wire):
    value: Quantity = 0
    request_policy: RequestPolicy | None = None


class Counter(Wire):
    value: Quantity = 0


class CounterSet(Wire):
    name: str = ""
    counters: dict[str, Counter] = {}


class CounterConsumption(Wire):
    counter_set: str = ""
    counters: dict[str, Counter] = {}


class Device(Wire):
    name: str = ""
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Capacity] = {}
    consumes_counters: tuple[CounterConsumption, ...] = ()
    allow_multiple_allocations: bool = False
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    binds_to_node: bool = False
    taints: tuple[api.Taint, ...] = ()
    #: These three are for a slice with `perDeviceNodeSelection`.
    node_name: str = ""
    node_selector: api.NodeSelector | None = None
    all_nodes: bool = False


class Pool(Wire):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


class SliceSpec(Wire):
    driver: str = ""
    pool: Pool = Pool()
    node_name: str = ""
    node_selector: api.NodeSelector | None = None
    all_nodes: bool = False
    per_device_node_selection: bool = False
    devices: tuple[Device, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()


class ResourceSlice(ApiObject):
    spec: SliceSpec = SliceSpec()


class Cel(Wire):
    expression: str = ""


class DeviceSelector(Wire):
    cel: Cel = Cel()


class TaintSelector(Wire):
    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    #: Only 1.34 has these two.
    device_class_name: str | None = None
    selectors: tuple[DeviceSelector, ...] = ()


class TaintRuleSpec(Wire):
    #: Without one, the rule taints nothing.
    device_selector: TaintSelector | None = None
    taint: api.Taint = api.Taint()


class DeviceTaintRule(ApiObject):
    spec: TaintRuleSpec = TaintRuleSpec()


class Toleration(Wire):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: api.Taint) -> bool:
        matches = self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)
        return matches and self.effect in ("", taint.effect) and self.key in ("", taint.key)


class Opaque(Wire):
    driver: str
    #: The driver's own business, passed on untouched.
    parameters: object


class DeviceConfig(Wire):
    source: str = ""
    requests: tuple[str, ...] = ()
    opaque: Opaque | None = None


class ClassSpec(Wire):
    selectors: tuple[DeviceSelector, ...] = ()
    config: tuple[DeviceConfig, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(ApiObject):
    spec: ClassSpec = ClassSpec()


class CapacityRequirements(Wire):
    requests: dict[str, Quantity] = {}


class ExactRequest(Wire):
    """Also an alternative in `firstAvailable`, where it has a name."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    capacity: CapacityRequirements | None = None
    tolerations: tuple[Toleration, ...] = ()


class Request(Wire):
    name: str = ""
    exactly: ExactRequest | None = None
    first_available: tuple[ExactRequest, ...] = ()

    @property
    def alternatives(self) -> list[tuple[str, ExactRequest]]:
        """Each with the name by which results, constraints and configuration refer to it."""
        if self.exactly:
            return [(self.name, self.exactly)]
        return [(f"{self.name}/{each.name}", each) for each in self.first_available]


class Constraint(Wire):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class DeviceClaim(Wire):
    requests: tuple[Request, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    config: tuple[DeviceConfig, ...] = ()


class ClaimSpec(Wire):
    devices: DeviceClaim = DeviceClaim()


class Result(Wire):
    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    #: Without one, the device is taken whole.
    share_id: str = field(default="", name="shareID")
    consumed_capacity: dict[str, Quantity] = {}

    @property
    def id(self) -> DeviceId:
        return self.driver, self.pool, self.device


class AllocatedDevices(Wire):
    results: tuple[Result, ...] = ()
    config: tuple[DeviceConfig, ...] = ()


class Allocation(Wire):
    devices: AllocatedDevices = AllocatedDevices()
    node_selector: api.NodeSelector | None = None
    allocation_timestamp: datetime | None = None

    @property
    def taken(self) -> list[DeviceId]:
        """Whole or in part. Admin access takes nothing."""
        return [each.id for each in self.devices.results if not each.admin_access]

    @property
    def has_binding_conditions(self) -> bool:
        return any(each.binding_conditions for each in self.devices.results)

    def gives_same_as(self, other: "Allocation") -> bool:
        """The API server respells quantities and fills in defaults, so results cannot be compared whole."""
        ours, theirs = ([(r.request, r.id, r.share_id) for r in e.devices.results] for e in (self, other))
        return ours == theirs


class Consumer(Wire):
    resource: str
    name: str
    uid: str
    api_group: str = ""


class DeviceStatus(Wire):
    """What a driver says of an allocated device."""

    driver: str = ""
    pool: str = ""
    device: str = ""
    share_id: str = field(default="", name="shareID")
    conditions: tuple[api.Condition, ...] | None = None


class ClaimStatus(Wire):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()
    devices: tuple[DeviceStatus, ...] = ()

    @property
    def awaited(self) -> list[tuple[Result, str]]:
        """The binding conditions that are not true yet."""
        results = self.allocation.devices.results if self.allocation else ()
        return [(r, name) for r in results for name in r.binding_conditions if name not in self._true_of(r)]

    @property
    def failure(self) -> api.Condition | None:
        """A condition by which a driver has given up preparing a device."""
        for result in self.allocation.devices.results if self.allocation and self.devices else ():
            for name, condition in self._true_of(result).items():
                if name in result.binding_failure_conditions:
                    return condition
        return None

    def _true_of(self, result: Result) -> dict[str, api.Condition]:
        return {
            condition.type: condition
            for each in self.devices
            if (each.driver, each.pool, each.device) == result.id and each.share_id in ("", result.share_id)
            for condition in each.conditions or ()
            if condition.status == "True"
        }


class ResourceClaim(ApiObject):
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()

    @property
    def version(self) -> str:
        """Tells this state of this claim from all others."""
        return f"{self.key}/{self.metadata.uid}/{self.metadata.resource_version}"

    @property
    def extended_for(self) -> str:
        """The UID of the pod whose extended resources this claim was made to serve, if it was."""
        owner = self.metadata.controller
        return owner.uid if owner and self.metadata.annotations.get(EXTENDED_CLAIM) == "true" else ""
