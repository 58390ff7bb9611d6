"""Why a pod waits, as data. Its condition, its Events and its explanation all come from these."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from berth.framework.plugin import UNSCHEDULABLE, Reason
from berth.model import api
from berth.model.lifetime import instant
from berth.quota.limits import KEPT_FOR, Excess
from berth.quota.reclaim import Reclaim

SCHEDULER_ERROR, WAITING_FOR_GANG = "SchedulerError", "WaitingForGang"
WAITING_FOR_QUOTA, NO_QUEUE = "WaitingForQuota", "NoQueue"
_NO_NODES = "no nodes available to schedule pods"
_RESERVED = "Room that it would fit is reserved for "
_KEPT = "Room that it would fit is kept for missing members of gang "
_HOLDS = "Room is reserved for it"


@dataclass(frozen=True)
class NodeCounts:
    """How many nodes gave each reason."""

    nodes: int
    counts: Mapping[str, int]
    veto: Reason | None

    @property
    def text(self) -> str:
        """In kube-scheduler's words, which other programs match."""
        entries = sorted(f"{count} {text}" for text, count in self.counts.items() if count)
        return f"0/{self.nodes} nodes are available: {self.veto.text if self.veto else ', '.join(entries)}."


class Ineligible(Enum):
    """Why a pod may not preempt now."""

    NEVER = "not eligible due to preemptionPolicy=Never."
    VICTIMS_LEAVING = "not eligible due to a terminating pod on the nominated node."


class CutShort(Enum):
    """A search that stopped at its bound, before it had tried everything."""

    LAYOUT = "The search for a layout stopped at its limit."
    MOVES = "The search for pods to move stopped at its limit."


@dataclass(frozen=True)
class Outlook:
    """When a unit is expected to start."""

    is_reserved: bool = False
    #: At the latest, if limits and estimates hold. Infinite if it is not known.
    start: float = math.inf
    is_virtual: bool = False
    #: Why its own estimate is ignored.
    fault: str = ""

    @property
    def sentence(self) -> str:
        if not self.is_reserved:
            said = "Its start time cannot be known until room is reserved for it."
        elif self.start == math.inf:
            said = f"{_HOLDS}, but its start time cannot be known: pods in its way have no limit or estimate."
        else:
            said = f"{_HOLDS}, and it is expected to start by {instant(self.start, self.is_virtual)}."
        return f"{said} Ignored: {self.fault}." if self.fault else said


@dataclass(frozen=True, kw_only=True)
class WaitReason(ABC):
    #: What its queue's guarantee does for it.
    reclaim: Reclaim | None = None
    #: Only with backfill.
    outlook: Outlook | None = None
    cut_short: CutShort | None = None

    @property
    @abstractmethod
    def condition(self) -> str:
        """The PodScheduled condition's reason."""

    @property
    def gist(self) -> Hashable:
        """Alike pods are told anew only when this changes, and not for every count."""
        return None

    @cached_property
    def message(self) -> str:
        reclaim = self.reclaim if self.condition in (UNSCHEDULABLE, WAITING_FOR_QUOTA) else None
        remarks = [each.sentence for each in (reclaim, self.outlook) if each and each.sentence]
        return " ".join([self._text(), *([self.cut_short.value] if self.cut_short else []), *remarks])

    @abstractmethod
    def _text(self) -> str: ...


@dataclass(frozen=True)
class NoNodeFits(WaitReason):
    nodes: NodeCounts
    #: What DynamicResources says at PostFilter.
    claims: str = ""
    #: What the dry runs found, or why there were none.
    preemption: NodeCounts | Ineligible | None = None
    #: The unit whose reservation keeps the pod out.
    reserved_for: str = ""
    #: The gang whose placeholders do.
    kept_for: str = ""

    @property
    def condition(self) -> str:
        return self.nodes.veto.condition if self.nodes.veto else UNSCHEDULABLE

    @property
    def gist(self) -> Hashable:
        return frozenset(self.nodes.counts), self.reserved_for, self.kept_for

    def _text(self) -> str:
        if not self.nodes.nodes:
            return _NO_NODES
        remarks = [self.claims] if self.claims else []
        if why := self.preemption:
            remarks.append(f"preemption: {why.value if isinstance(why, Ineligible) else why.text}")
        parts = [self.nodes.text, ", ".join(remarks) if self.condition == UNSCHEDULABLE else ""]
        parts.append(self.kept_for and f"{_KEPT}{self.kept_for}.")
        return " ".join(filter(None, [*parts, self.reserved_for and f"{_RESERVED}{self.reserved_for}."]))


@dataclass(frozen=True)
class GangDoesNotFit(WaitReason):
    gang: str
    #: How many members stand, how many more must be placed together, and how many of those found a node.
    standing: int
    missing: int
    fitting: int
    #: Why the next member found none. None if all did.
    nodes: NodeCounts | None
    #: What the cluster as a whole has too little of.
    lacking: str

    @property
    def condition(self) -> str:
        return self.nodes.veto.condition if self.nodes and self.nodes.veto else UNSCHEDULABLE

    def _text(self) -> str:
        if self.nodes is None:
            return (
                f"gang {self.gang}: its members fit, but {self.lacking or 'not in any order that was tried'}."
            )
        if self.missing:
            state = (
                f"{self.standing + self.fitting} of {self.standing + self.missing} members fit. For the rest,"
            )
        else:
            state = "its minimum runs. For more," if self.standing else "its pods go one by one."
        return f"gang {self.gang}: {state} {self.nodes.text if self.nodes.nodes else f'{_NO_NODES}.'}"


@dataclass(frozen=True)
class GangNotReady(WaitReason):
    gang: str
    #: How many members it waits for. None while it has no usable definition.
    minimum: int | None
    #: Why its definition cannot be read, or may be wrong. Empty if there is none.
    fault: str = ""
    described_by_pods: bool = False
    #: The kind of object that defines it.
    source: str = "PodGroup"
    #: Which of its pods are too few, if not all: ` with the role worker`.
    among: str = ""

    @property
    def condition(self) -> str:
        return WAITING_FOR_GANG

    def _text(self) -> str:
        return f"gang {self.gang}: {self.why}"

    @property
    def why(self) -> str:
        if self.minimum is not None:
            why = (
                f"waiting until {self.minimum} of its pods{self.among} exist and are free of scheduling gates"
            )
            why += f"; {self.fault}" if self.fault else ""
        elif self.described_by_pods:
            why = self.fault
        else:
            why = f"waiting for its {self.source}: {self.fault or 'it does not exist'}"
        return why


@dataclass(frozen=True)
class HeldByQuota(WaitReason):
    #: Empty for a lone pod.
    gang: str
    over: Excess
    #: The limit is passed only if the pods that already ask for nodes are counted.
    after_marks: bool
    #: The queue file's own names for resources.
    aliases: Mapping[str, str]

    @property
    def condition(self) -> str:
        return WAITING_FOR_QUOTA

    @property
    def gist(self) -> Hashable:
        over = self.over
        return over.account.title, over.resource, over.limit, over.asked, self.after_marks, self.reclaim

    def _text(self) -> str:
        subject = f"gang {self.gang}" if self.gang else "the pod"
        first = "no node has room, and after the pods that ask for nodes, " * self.after_marks
        return f"{subject} is held by quota: {first}{self.over.explain(self.aliases)}."


@dataclass(frozen=True)
class NoQueue(WaitReason):
    why: str

    @property
    def condition(self) -> str:
        return NO_QUEUE

    def _text(self) -> str:
        return self.why


@dataclass(frozen=True)
class Failed(WaitReason):
    """A rule, a binding or an eviction failed."""

    error: str

    @property
    def condition(self) -> str:
        return SCHEDULER_ERROR

    def _text(self) -> str:
        return self.error


@dataclass(frozen=True)
class StoredReason:
    """What another process's reason still shows, in the condition that it wrote."""

    failed: bool
    held_by_quota: bool
    reserved_for: str
    #: The pod's own unit holds the reservation.
    is_reserved: bool
    #: The unit for which the quota that the pod lacks is reserved.
    kept_for: str = ""

    @classmethod
    def of(cls, said: api.Condition) -> "StoredReason":
        reserved = re.search(rf"{_RESERVED}((?:gang|pod) \S+)\.", said.message)
        kept = re.search(rf"{KEPT_FOR}((?:gang|pod) \S+)[.,]", said.message)
        by_quota = said.reason in (WAITING_FOR_QUOTA, NO_QUEUE)
        return cls(
            said.reason == SCHEDULER_ERROR,
            by_quota,
            reserved[1] if reserved else "",
            _HOLDS in said.message,
            kept[1] if kept else "",
        )
