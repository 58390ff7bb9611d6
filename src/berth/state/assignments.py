"""What a pod is given, and what is held for it until it can be."""

import math
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from enum import Enum, auto

from berth.model.pod import Pod
from berth.state.nodes import NodeInfo
from berth.state.steps import Step


@dataclass(slots=True, eq=False)
class Assignment:
    """A node for a pod, with the volumes and devices that it gets there."""

    pod: Pod
    host: NodeInfo
    steps: Sequence[Step]


class Purpose(Enum):
    #: Victims were evicted for it. It shows in the pods' status, and counts against their quota.
    NOMINATION = auto()
    #: Its owner has starved, and waits for pods to leave by themselves.
    RESERVATION = auto()


@dataclass(slots=True, eq=False)
class Hold:
    """Keeps a plan's assignments from other pods until the pods in their way have left."""

    purpose: Purpose
    #: The UIDs of those pods. They need not be on the held nodes.
    awaited: Set[str] = frozenset()
    until: float = math.inf
    #: It was read from a pod's status, which names a node and nothing else.
    restored: bool = False
    #: Those pods are being moved, and it keeps room for their replacements too.
    is_move: bool = False
    #: For a reservation: when those pods will have left, if their limits or estimates say so.
    start: float = math.inf
    #: For a reservation in a queue: whether waiting pods have a guarantee that goes before it.
    yields_to: Callable[[Sequence[Pod]], bool] | None = None


@dataclass(slots=True, eq=False)
class HeldRoom(Assignment):
    hold: Hold

    @property
    def is_nomination(self) -> bool:
        return self.hold.purpose is Purpose.NOMINATION
