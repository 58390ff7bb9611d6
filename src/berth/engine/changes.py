"""What the core is told: changes to objects, and how its earlier actions ended."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field

from berth.engine.actions import Consult, Prepare
from berth.model import api
from berth.model.base import ApiObject
from berth.model.features import Features
from berth.model.gangs import GangDefinition, Membership
from berth.model.queues import Enrolment, NamespaceTerms, QueueConfig


@dataclass(slots=True)
class Updated:
    """An object was added or changed."""

    object: ApiObject


@dataclass(slots=True)
class PodUpdated:
    """A pod was added or changed. `Updated` says the same of one that is in no gang and no queue."""

    pod: api.Pod
    membership: Membership | None = None
    enrolment: Enrolment | None = None


@dataclass(slots=True)
class GangDefined:
    """It holds until the next, or until a gang that is not declared has no pods left."""

    gang: str
    definition: GangDefinition


@dataclass(slots=True)
class MemberFinished:
    """A gang's pod has succeeded or failed. With no gang, that pod has been deleted."""

    uid: str
    gang: str = ""
    phase: str = ""
    scheduler_name: str = ""


@dataclass(slots=True)
class Deleted:
    kind: type[ApiObject]
    key: str


@dataclass(slots=True)
class Listed:
    """A full list has been applied. Any other object of its kind is gone."""

    kind: type[ApiObject]
    keys: Set[str]
    #: Why the list is empty, if the kind could not be read.
    unreadable: str = ""


@dataclass(slots=True)
class BindFailed:
    """The pod is known not to be bound. Success needs no report: the pod's own update shows it."""

    uid: str
    cause: str


@dataclass(slots=True)
class Prepared:
    action: Prepare
    #: Why not every step was written; empty if all were.
    cause: str = ""


@dataclass(slots=True)
class EvictionEnded:
    preemptor_uid: str
    #: UIDs of the victims that could not be deleted.
    survivors: tuple[str, ...] = ()
    cause: str = ""


@dataclass(slots=True)
class Advice:
    """What extenders said about one pod, by node."""

    refusals: dict[str, str] = field(default_factory=dict)
    #: Already weighted.
    scores: dict[str, int] = field(default_factory=dict)
    #: The UIDs of the victims on each node that they approve of.
    victims: dict[str, list[str]] = field(default_factory=dict)


@dataclass(slots=True)
class Consulted:
    action: Consult
    #: For each of the action's pods, unless there is a `cause` of failure.
    advice: Sequence[Advice] = ()
    cause: str = ""


@dataclass(slots=True)
class FeaturesSet:
    """The rules from now on. A pod's requests follow them from its next update."""

    features: Features


@dataclass(slots=True)
class QueuesConfigured:
    config: QueueConfig


@dataclass(slots=True)
class QueuesUnavailable:
    """Matters only until there has been a configuration. After that, the last good one stays."""

    why: str


@dataclass(slots=True)
class TermsSet:
    """They last until the namespace is deleted."""

    namespace: str
    terms: NamespaceTerms


@dataclass(slots=True)
class LastChoiceSet:
    """Whether the pods of a priority class ask to be evicted last."""

    priority_class: str
    last_choice: bool


Change = (
    Updated
    | PodUpdated
    | GangDefined
    | MemberFinished
    | Deleted
    | Listed
    | BindFailed
    | Prepared
    | Consulted
    | EvictionEnded
    | FeaturesSet
    | QueuesConfigured
    | QueuesUnavailable
    | TermsSet
    | LastChoiceSet
)
