"""One gang's record."""

from collections import Counter
from dataclasses import dataclass, field

from berth.engine.appetites import Appetite
from berth.engine.entry import Entry
from berth.model.gangs import GangDefinition, GangSpec, Headcount
from berth.model.pod import Pod


@dataclass(eq=False)
class Gang:
    key: str
    definition: GangDefinition | None = None
    spec: GangSpec | None = None
    #: Why the definition cannot be used.
    fault: str = ""
    #: Every member that has not finished, by UID.
    members: dict[str, Pod] = field(default_factory=dict)
    #: The phase of every member, finished or not, by UID; and how many are in each.
    phases: dict[str, str] = field(default_factory=dict)
    in_phase: Counter[str] = field(default_factory=Counter)
    #: Some member names a profile of this scheduler.
    ours: bool = False
    #: The gang's own place in the scheduling queue, while it has members to place.
    entry: Entry | None = None
    #: One member of each kind, as of the last attempt.
    samples: list[Pod] = field(default_factory=list)
    #: Room that the cluster had too little of then.
    short_of: Appetite | None = None
    #: UIDs of the pods that were evicted for it.
    victims: set[str] = field(default_factory=set)
    #: Since when its minimum has not fitted.
    starving_since: float | None = None
    reservations_lapsed: int = 0
    reserve_not_before: float = 0
    announced: tuple[Headcount, GangSpec] | None = None

    def set_phase(self, uid: str, phase: str | None) -> None:
        if (old := self.phases.pop(uid, None)) is not None:
            self.in_phase[old] -= 1
        if phase is not None:
            self.phases[uid] = phase
            self.in_phase[phase] += 1

    @property
    def headcount(self) -> Headcount:
        return Headcount(
            len(self.phases), *[self.in_phase[each] for each in ("Running", "Succeeded", "Failed")]
        )
