"""Dynamic resource allocation (resource.k8s.io/v1), as the API server sends it."""

from msgspec import field

from berth.model import api
from berth.model.base import ApiObject, Wire
from berth.model.quantity import Quantity

FINALIZER = "resource.kubernetes.io/delete-protection"
EXTENDED_CLAIM = "resource.kubernetes.io/extended-resource-claim"
IMPLICIT_RESOURCE_PREFIX = "deviceclass.resource.kubernetes.io/"
MAX_DEVICES_IN_CLAIM = 32
MAX_CONSUMERS = 256

#: Driver, pool and device name.
DeviceId = tuple[str, str, str]


class Attribute(Wire):
    int_: int | None = field(default=None, name="int")
    bool_: bool | None = field(default=None, name="bool")
    string: str | None = None
    version: str | None = None


class Capacity(Wire):
    value: Quantity = 0


class Device(Wire):
    name: str = ""
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Capacity] = {}
    consumes_counters: tuple[api.Present, ...] = ()
    allow_multiple_allocations: bool = False
    binding_conditions: tuple[str, ...] = ()
    binds_to_node: bool = False
    taints: tuple[api.Taint, ...] = ()

    @property
    def unsupported_feature(self) -> str:
        features = {
            "shared counters": self.consumes_counters,
            "consumable capacity": self.allow_multiple_allocations,
            "binding conditions": self.binding_conditions or self.binds_to_node,
            "device taints": any(taint.effect != "None" for taint in self.taints),
        }
        return next((name for name, used in features.items() if used), "")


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


class ResourceSlice(ApiObject):
    spec: SliceSpec = SliceSpec()


class Cel(Wire):
    expression: str = ""


class DeviceSelector(Wire):
    cel: Cel = Cel()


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


class ExactRequest(Wire):
    """Also an alternative in `firstAvailable`, where it has a name."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    capacity: api.Present | None = None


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
    binding_conditions: tuple[str, ...] = ()


class AllocatedDevices(Wire):
    results: tuple[Result, ...] = ()
    config: tuple[DeviceConfig, ...] = ()


class Allocation(Wire):
    devices: AllocatedDevices = AllocatedDevices()
    node_selector: api.NodeSelector | None = None

    @property
    def taken(self) -> list[DeviceId]:
        """Admin access shares a device, and so does not take it."""
        return [
            (each.driver, each.pool, each.device) for each in self.devices.results if not each.admin_access
        ]


class Consumer(Wire):
    resource: str
    name: str
    uid: str
    api_group: str = ""


class ClaimStatus(Wire):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()


class ResourceClaim(ApiObject):
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()

    @property
    def extended_for(self) -> str:
        """The UID of the pod whose extended resources this claim was made to serve, if it was."""
        owner = self.metadata.controller
        return owner.uid if owner and self.metadata.annotations.get(EXTENDED_CLAIM) == "true" else ""
