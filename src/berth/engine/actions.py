"""What the core asks its driver to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal

from berth.framework.extender import Extender
from berth.model import api
from berth.model.gangs import GangDefinition, Headcount
from berth.model.pod import Pod
from berth.state.steps import Step


@dataclass(slots=True)
class Bind:
    pod: Pod
    node: str
    attempts: int
    #: When the pod first became ready to schedule.
    queued_at: float
    #: For the API server to add to the pod's own.
    annotations: Mapping[str, str] | None = None


@dataclass(slots=True)
class Prepare:
    """Write the steps in order. Answer with `Prepared` once the watches have shown all that was written."""

    pod: Pod
    steps: Sequence[Step]
    #: The steps undo earlier ones, so an object that is gone is no failure.
    undoing: bool = False
    #: Where the pod is to be bound, unless they undo.
    node: str = ""


@dataclass(slots=True)
class Report:
    """Say why a pod waits: in an Event, and in its status if that has `changed`."""

    pod: Pod
    reason: str
    message: str
    nominated_node: str
    changed: bool


class Cause(Enum):
    """Why pods are evicted."""

    PRIORITY = "priority"
    #: A queue takes back its guarantee.
    GUARANTEE = "guarantee"
    #: They fit elsewhere, and room is held there for their replacements.
    MOVE = "move"
    #: They were backfilled on an estimate, and have outlasted it.
    OVERRUN = "overrun"
    #: Their gang has run below its minimum for too long.
    BROKEN = "broken"
    #: Their queue is over a max that was lowered.
    QUOTA = "quota"

    @property
    def has_asker(self) -> bool:
        return self not in (Cause.BROKEN, Cause.QUOTA)


@dataclass(slots=True)
class Evict:
    """Delete the victims, or for a move ask the Eviction API. Then answer with `EvictionEnded`."""

    #: For a cause that has no asker, one of the victims and its node.
    preemptor: Pod
    node: str
    victims: Sequence[Pod]
    cause: Cause = Cause.PRIORITY
    #: For a move: by each victim's UID, the node where room is held for its replacement.
    destinations: Mapping[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class Nominate:
    """Show where a placed pod will be bound once it is ready. The binding does not wait for this."""

    pod: Pod
    node: str


@dataclass(slots=True)
class ClearNomination:
    pod: Pod


@dataclass(slots=True)
class ShowGang:
    """Bring the status of a gang's definition up to date."""

    definition: GangDefinition
    headcount: Headcount
    first: bool


@dataclass(slots=True)
class ShowDemand:
    """Keep a pending pause pod for each of these missing members of a gang, and no others."""

    gang: str
    #: Role, template and number.
    missing: tuple[tuple[str, api.PodTemplate, int], ...] = ()
    message: str = ""
    #: The name and UID of the member that owns the pause pods.
    owner: tuple[str, str] = ("", "")


@dataclass(slots=True)
class Consult:
    """Ask extenders about each pod, and answer with `Consulted`."""

    extenders: Sequence[Extender]
    pods: Sequence[Pod]
    #: Either nodes to filter and score, or the victims on each of some nodes to approve.
    nodes: Sequence[str] = ()
    victims: Mapping[str, Sequence[Pod]] | None = None
    #: The nodes whose victims break a disruption budget, and how many do.
    violations: Mapping[str, int] | None = None


@dataclass(slots=True)
class Fail:
    """End a pod that will never be scheduled."""

    pod: Pod
    reason: str
    message: str


@dataclass(slots=True)
class SkipDeleting:
    """The pod is being deleted, and so is not scheduled."""

    pod: Pod


Action = (
    Bind
    | Prepare
    | Report
    | Evict
    | Nominate
    | ClearNomination
    | ShowGang
    | ShowDemand
    | Consult
    | Fail
    | SkipDeleting
)


@dataclass(slots=True)
class Decision:
    """One attempt to schedule."""

    profile: str
    result: Literal["scheduled", "unschedulable", "error", "skipped"]
    actions: Sequence[Action]
    #: Seconds by extension point, on the driver's stopwatch.
    phases: dict[str, float]
    #: A fault in Berth or in a plugin, for the driver to log.
    fault: Exception | None = None
