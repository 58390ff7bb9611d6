"""A pending pod's record in the scheduling queue."""

from collections.abc import Set
from dataclasses import dataclass
from enum import Enum

from berth.model.pod import Pod


class SubQueue(Enum):
    """The values are the `queue` labels of kube-scheduler's metrics."""

    ACTIVE = "active"
    BACKOFF = "backoff"
    UNSCHEDULABLE = "unschedulable"
    GATED = "gated"


@dataclass(slots=True, eq=False, weakref_slot=True)
class QueuedUnit:
    pod: Pod
    #: Among pods of one priority, the earliest `since` goes first, and then the lowest `order`.
    since: float
    order: int
    queued_at: float
    #: None while the pod is being decided or bound.
    place: SubQueue | None = None
    #: Stands for a whole gang, of which `pod` is one member. Members themselves are never popped.
    is_gang: bool = False
    #: Goes before all others of its priority.
    ahead: bool = False
    attempts: int = 0
    rejections: int = 0
    #: Errors since the last clean attempt.
    errors: int = 0
    #: Victims are being deleted for it.
    evicting: bool = False
    #: In a quota queue, the UIDs of those victims. They need not be on its nominated node.
    victims: Set[str] = frozenset()
    #: Its claims are being put right, and it is gated until they are.
    repairing: bool = False
    #: The reason, message and nominated node last reported.
    reported: tuple[str, str, str] | None = None
