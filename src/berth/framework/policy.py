"""Where Berth may decide otherwise than kube-scheduler."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    """By default a pod that is in no gang goes where kube-scheduler would put it."""

    #: Rank nodes and devices by the GPU capacity that they leave usable.
    packing: bool = False
    #: Reserve room for large pods too, and let work that will end in time use it.
    backfill: bool = False
    #: Evict movable pods that fit elsewhere, when that makes room.
    moves: bool = False
    #: Let priority preemption free DRA devices.
    device_preemption: bool = False
    #: Seconds after its start for which a pod or gang is safe from preemption, reclaim and moves.
    min_runtime: float = 0
    #: The default of the queue property `berth.reclaim.straddling`.
    reclaim_straddling: bool = False
    #: Seconds for which a running gang's lost member has its room kept, and after which a gang that is
    #: still below its minimum is evicted whole. 0 turns either off.
    lost_member_hold: float = 30
    broken_gang_timeout: float = 0
    #: How many placeholders one queue's task groups may have placed, and for how many seconds.
    max_placeholders: int = 1000
    max_placeholder_hold: float = 3600
