"""What has changed in the cluster, in the terms in which a waiting pod says what would help it."""

from enum import Enum, auto

from berth.model.base import ApiObject, Value
from berth.model.devices import ResourceClaim
from berth.model.selectors import Identity, PodQuery


class EventType(Enum):
    NODE_ADDED = auto()
    NODE_REMOVED = auto()
    NODE_LABELS = auto()
    #: Taints, the cordon, or declared features: what a node says about the pods that it can take.
    NODE_TAINTS = auto()
    NODE_ALLOCATABLE = auto()
    #: A pod left a node or shrank, or room held there was let go.
    ROOM_FREED = auto()
    NAMESPACE_LABELS = auto()
    #: The selector of a Service or a controller, from which default spreading is derived.
    SELECTORS = auto()
    #: Any volume, class, attachment or CSI object, or a volume that is no longer spoken for.
    STORAGE = auto()
    VOLUME_CLAIMS = auto()
    #: A slice or a taint rule changed, or a claim gave up a device or a consumer.
    DEVICES = auto()
    DEVICE_CLASSES = auto()

    # Enum's own is written in Python, and every rejection hashes dozens.
    __hash__ = object.__hash__


class ObjectChanged(Value):
    kind: type[ApiObject]
    key: str


#: Some claim was given a share of a device.
SHARE_GIVEN = ObjectChanged(ResourceClaim, "*")


class PodArrived(Value):
    pods: PodQuery


class PodLeft(Value):
    pods: PodQuery


class RepellerLeft(Value):
    """A pod whose anti-affinity repelled this one has left."""

    pod: Identity


Topic = EventType | ObjectChanged | PodArrived | PodLeft | RepellerLeft


class ClusterEvents:
    """The changes since the waiting pods were last reviewed."""

    __slots__ = ("arrived", "left", "objects", "repellers_left", "rows")

    def __init__(self) -> None:
        #: Where each thing happened. The set is empty if it was at no node in particular.
        self.rows: dict[EventType, set[int]] = {}
        self.objects: set[ObjectChanged] = set()
        self.arrived: set[Identity] = set()
        self.left: set[Identity] = set()
        self.repellers_left: set[PodQuery] = set()

    def __bool__(self) -> bool:
        return bool(self.rows or self.arrived or self.left or self.objects)

    def note(self, event: EventType, *rows: int) -> None:
        self.rows.setdefault(event, set()).update(rows)

    def extend(self, other: "ClusterEvents") -> None:
        for event, rows in other.rows.items():
            self.note(event, *rows)
        self.objects |= other.objects
        self.arrived |= other.arrived
        self.left |= other.left
        self.repellers_left |= other.repellers_left
