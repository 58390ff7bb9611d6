"""What the dashboard's tables list. Plain values, so that pages are served while the next ones are made."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Self

from berth.explain.results import Eviction
from berth.quota.survey import QueueState


@dataclass(frozen=True, slots=True)
class Gpus:
    """Every GPU is in exactly one of these. A share or a partition counts as its fraction."""

    used: float = 0
    #: Kept for a nominee, a starving unit or a gang's missing member.
    reserved: float = 0
    stranded: float = 0
    cordoned: float = 0
    free: float = 0

    @classmethod
    def sum(cls, parts: Iterable["Gpus"]) -> Self:
        listed = list(parts)
        return cls(*[sum(getattr(each, field.name) for each in listed) for field in fields(cls)])

    @property
    def total(self) -> float:
        return self.used + self.reserved + self.stranded + self.cordoned + self.free


@dataclass(slots=True)
class PodRow:
    name: str
    namespace: str
    status: str
    node: str
    created: float
    priority: int = 0
    gang: str = ""
    queue: str = ""
    user: str = ""
    application: str = ""
    gpus: float = 0
    cpu: int = 0
    memory: int = 0
    #: For one that waits.
    cause: str = ""
    start: float = math.inf


@dataclass(frozen=True, slots=True)
class UnitRow:
    """A lone pod that waits, or the waiting members of a gang."""

    #: From 1. Infinite if no scheduler would try it now.
    turn: float
    name: str
    is_gang: bool
    namespace: str
    queue: str
    user: str
    pods: int
    gpus: float
    priority: int
    created: float
    cause: str
    start: float
    is_reserved: bool


@dataclass(frozen=True, slots=True)
class GangRow:
    name: str
    namespace: str
    queue: str
    minimum: int
    placed: int
    waiting: int
    gpus: float
    priority: int
    created: float
    cause: str
    breakage: str
    #: Its first member that waits.
    pod: str


@dataclass(frozen=True, slots=True)
class Share:
    claim: str
    pods: Sequence[str]
    #: Empty for the whole device.
    amounts: str


@dataclass(frozen=True, slots=True)
class DeviceRow:
    name: str
    model: str
    taints: Sequence[str]
    shares: Sequence[Share]


@dataclass(frozen=True, slots=True)
class Meter:
    resource: str
    used: float
    total: float


@dataclass(frozen=True, slots=True)
class NodeRow:
    name: str
    labels: Mapping[str, str]
    taints: Sequence[str]
    cordoned: bool
    model: str
    gpus: Gpus
    #: How many GPUs one pod could have here now.
    whole: int
    meters: Mapping[str, Meter]
    pods: int
    devices: Sequence[DeviceRow]
    #: The units for which room is kept here.
    held_for: Sequence[str]

    @property
    def free(self) -> float:
        return self.gpus.free

    @property
    def stranded(self) -> float:
        return self.gpus.stranded


@dataclass(frozen=True, slots=True)
class UsageRow:
    """Of one user or application, in one leaf."""

    name: str
    queue: str
    running: int
    waiting: int
    gpus: float
    cpu: int
    memory: int


@dataclass(frozen=True, slots=True)
class QueueRow:
    name: str
    state: QueueState
    gpus: float

    @property
    def waiting(self) -> int:
        return self.state.waiting_pods


@dataclass(frozen=True, slots=True)
class EvictionRow:
    #: The victims' gang or controller, or else the one victim.
    name: str
    namespace: str
    queue: str
    created: float
    eviction: Eviction

    @classmethod
    def of(cls, found: Eviction) -> Self:
        subject = next(iter([*found.owners, *found.pods]), "")
        created = found.time.timestamp() if found.time else math.inf
        return cls(f"{found.namespace}/{subject}", found.namespace, found.queue or "", created, found)


@dataclass(frozen=True, slots=True)
class CauseRow:
    name: str
    example: str
    pods: int
