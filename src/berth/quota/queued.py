"""What quota needs to know of a pod or gang in the scheduling queue."""

from typing import Protocol, TypeVar

from berth.model.pod import Pod


class Queued(Protocol):
    #: For a gang, one of its members.
    pod: Pod
    #: Breaks ties.
    order: int
    queued_at: float
    #: It takes its turn as if it had arrived this many seconds later.
    handicap: float


T = TypeVar("T", bound=Queued)
