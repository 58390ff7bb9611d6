"""The one record of a pending pod or gang."""

from dataclasses import dataclass
from enum import Enum

from berth.engine.placement.rejection import Rejection
from berth.engine.reasons import HeldByQuota, WaitReason
from berth.engine.unit import Unit
from berth.model.pod import Pod
from berth.quota.admission import Request


class SubQueue(Enum):
    """The values are the `queue` labels of kube-scheduler's metrics."""

    ACTIVE = "active"
    BACKOFF = "backoff"
    UNSCHEDULABLE = "unschedulable"
    GATED = "gated"

    # Enum's own is written in Python, and every move of a pod hashes several.
    __hash__ = object.__hash__


@dataclass(slots=True, eq=False)
class Starvation:
    #: Since when the unit has not fitted, and how many units had started by then.
    since: float
    starts: int
    #: How many of its reservations have come to nothing, and when it may have the next.
    lapses: int = 0
    not_before: float = 0


@dataclass(slots=True, eq=False, weakref_slot=True)
class QueuedUnit:
    pod: Pod
    #: Among pods of one priority, the earliest `since` goes first, and then the lowest `order`.
    since: float
    order: int
    queued_at: float
    #: None while the pod is being decided or bound.
    sub_queue: SubQueue | None = None
    #: Stands for a whole gang, of which `pod` is one member. Members themselves are never popped.
    is_gang: bool = False
    #: Goes before all others of its priority.
    ahead: bool = False
    #: So does the holder of a reservation, with backfill.
    holds_turn: bool = False
    #: Freed quota is reserved for it.
    keeps_quota: bool = False
    #: With backfill, it takes its turn as if it had arrived this many seconds later.
    handicap: float = 0
    attempts: int = 0
    rejections: int = 0
    #: Errors since the last clean attempt.
    errors: int = 0
    #: Victims are being deleted for it.
    evicting: bool = False
    #: Its claims are being put right, and it is gated until they are.
    repairing: bool = False
    #: Why the pod waits, and the node that it was last told it is nominated to.
    reason: WaitReason | None = None
    told_node: str = ""
    #: From the last attempt: what a gang tried to place, why that failed, and what was asked of quota.
    tried: Unit | None = None
    rejection: Rejection | None = None
    request: "Request[QueuedUnit] | None" = None
    #: What it was last told about quota, and when.
    held_by: tuple[HeldByQuota, float] | None = None
    starvation: Starvation | None = None

    @property
    def arrived(self) -> float:
        return min(self.pod.created, self.queued_at)

    @property
    def unit(self) -> Unit:
        """For a gang, as of its last attempt."""
        return self.tried or Unit(alone := [self.pod], alone, evicting=self.evicting)
