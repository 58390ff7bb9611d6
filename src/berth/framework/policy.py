"""Where Berth may decide otherwise than kube-scheduler."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    """By default every part is off."""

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
