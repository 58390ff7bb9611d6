"""How long things wait."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    """All in seconds."""

    initial_backoff: float = 1
    max_backoff: float = 10
    #: How long a pod may wait on its hints alone before it is tried anyway.
    max_unschedulable: float = 300
    sweep_interval: float = 30
    #: How long a unit waits before room is reserved for it; 0 for ever.
    reserve_after: float = 300
    #: Whether gangs that describe their members give up after their timeouts.
    gangs_time_out: bool = True
    #: The clock counts from the start of a simulation, and not from the epoch.
    is_virtual: bool = False
