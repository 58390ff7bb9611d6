"""What one cycle schedules: a lone pod, or a gang's minimum with the members that may follow it."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from berth.model.gangs import GangSpec, Subgroup
from berth.model.pod import Pod

_ALONE = GangSpec(minimum=1)


def owner_of(pod: Pod) -> str:
    """Its unit, as messages name it."""
    return f"gang {pod.shape.gang}" if pod.shape.gang else f"pod {pod.key}"


@dataclass(slots=True)
class Unit:
    #: All that wait for a node, and those of them that this cycle may place.
    members: Sequence[Pod]
    pods: Sequence[Pod]
    #: How many must be placed together. 0 once a gang's minimum is in place.
    missing: int = 1
    #: Victims are still being deleted for it.
    evicting: bool = False
    #: Empty for a lone pod, which has none of the rest.
    gang: str = ""
    spec: GangSpec = _ALONE
    #: The members that are placed and not on their way out.
    standing: Sequence[Pod] = ()
    #: By UID, the placeholder whose room a member takes over. It does not count as standing.
    replaced: Mapping[str, Pod] = field(default_factory=dict)
    #: The gang has started, so its pods need not wait for each other.
    divisible: bool = False
    #: While none of it fits, it waits for room for any one member.
    wakes_for_one: bool = False
    #: Where only some pods are needed: those without which a role would be short.
    indispensable: Set[Pod] = frozenset()
    #: By UID, for standing members too: the sub-groups that it is in, from the outermost; and its rank.
    subgroups: Mapping[str, tuple[Subgroup, ...]] = field(default_factory=dict)
    ranks: Mapping[str, int] = field(default_factory=dict)

    @property
    def has_started(self) -> bool:
        """What is free does not then show all the room that it has, and it is like no other unit."""
        return self.divisible or bool(self.replaced)

    @property
    def need(self) -> int:
        return self.missing or 1

    @property
    def longest_stay(self) -> float:
        """Seconds from its start until the kubelet will have ended all of it."""
        return max([pod.lifetime.limit + pod.lifetime.grace for pod in self.pods])

    @property
    def expected_stay(self) -> float:
        """The same, if its estimates hold."""
        lifetimes = {pod.lifetime for pod in self.pods}
        return max([min(each.limit, each.estimate_or(self.spec.estimate)) + each.grace for each in lifetimes])

    @property
    def required(self) -> Set[Pod]:
        """Where only some pods are needed: the indispensable, and those that outrank one that is not."""
        if not 0 < self.missing < len(self.pods):
            return frozenset()
        first_left_out = sorted(pod.shape.rank for pod in self.pods)[self.missing]
        required = {pod for pod in self.pods if pod.shape.rank < first_left_out or pod in self.indispensable}
        return required if len(required) <= self.missing else self.indispensable
