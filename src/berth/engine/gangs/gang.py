"""One gang's record."""

import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

from berth.model.gangs import GangDefinition, GangSpec, Headcount, Membership, TaskGroupSpec
from berth.model.pod import Pod


@dataclass(eq=False)
class TaskGroupState:
    """The state of a gang that its own pods describe."""

    #: The description last read, and the member that had it.
    text: Hashable = None
    spec: TaskGroupSpec | None = None
    author: Pod | None = None
    #: A placeholder of each role, to copy.
    samples: dict[str, Pod] = field(default_factory=dict)
    #: The role of each member that has been bound, by UID.
    served: dict[str, str] = field(default_factory=dict)
    #: UIDs of the members and placeholders to place together next, and whose room each member takes over.
    needed: list[str] = field(default_factory=list)
    replaced: dict[str, Pod] = field(default_factory=dict)
    #: The gang has started, so the members among those need not wait for each other, or for placeholders.
    divisible: bool = False
    deadline: float = math.inf
    placed: bool = False
    #: No more placeholders are made, and further members go one by one.
    over: bool = False
    #: Why its placeholders are not made.
    refusal: str = ""
    #: It timed out incomplete, so its members are also evicted one by one.
    dissolved: bool = False


@dataclass(eq=False)
class Gang:
    key: str
    #: It has one or the other.
    definition: GangDefinition | None = None
    task_groups: TaskGroupState | None = None
    spec: GangSpec | None = None
    #: Why it has no spec, or why that may be wrong.
    fault: str = ""
    #: Every member that has not finished, by UID.
    members: dict[str, Pod] = field(default_factory=dict)
    #: What they say of themselves, where that is a rank, a sub-group or a fault; and those that are bound.
    memberships: dict[str, Membership] = field(default_factory=dict)
    bound: set[str] = field(default_factory=set)
    #: The phase of every member, finished or not, by UID; and how many are in each.
    phases: dict[str, str] = field(default_factory=dict)
    in_phase: Counter[str] = field(default_factory=Counter)
    #: Some member names a profile of this scheduler.
    ours: bool = False
    #: Its placed members differed in priority when it was last looked at.
    mixed: bool = False
    #: The members whose node is unreachable; whether it is broken by a loss; and the room kept for the lost.
    in_doubt: set[str] = field(default_factory=set)
    has_lost: bool = False
    vacancies: list[Pod] = field(default_factory=list)
    announced: tuple[Headcount, GangSpec] | None = None

    def set_phase(self, uid: str, phase: str | None) -> None:
        if (old := self.phases.pop(uid, None)) is not None:
            self.in_phase[old] -= 1
        if phase in (None, "Succeeded", "Failed"):
            self.bound.discard(uid)
        if phase is not None:
            self.phases[uid] = phase
            self.in_phase[phase] += 1

    @property
    def is_gone(self) -> bool:
        return not (self.phases or self.members or (self.definition and self.definition.is_declared))

    @property
    def headcount(self) -> Headcount:
        running, succeeded, failed = (self.in_phase[each] for each in ("Running", "Succeeded", "Failed"))
        doubted = sum(self.phases.get(uid) == "Running" for uid in self.in_doubt)
        return Headcount(
            len(self.phases), len(self.bound), running - doubted, succeeded, failed, self.ours, doubted
        )
