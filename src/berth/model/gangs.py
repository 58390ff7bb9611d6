"""Berth's own idea of a gang, whichever format defines it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass
from enum import Enum, auto

from berth.model import api
from berth.model.base import ApiObject, Metadata, Value
from berth.model.node import Node
from berth.model.resources import Amounts

GANG = "berth/gang"
TOPOLOGY_REQUIRED, TOPOLOGY_PREFERRED = "berth/topology-required", "berth/topology-preferred"
SUBGROUP_SIZE, SUBGROUP_REQUIRED = "berth/subgroup-size", "berth/subgroup-topology-required"
#: The label of a pod that exists only to show an autoscaler a member that does not.
PAUSE_LABEL = "berth/pause-pod"


class Role(Value):
    name: str
    minimum: int


class Network(ABC):
    """Levels of topology that no node label shows. They stand wherever a label may."""

    levels: Container[str]

    @abstractmethod
    def domain_of(self, node: Node, level: str) -> str | None: ...


class Subgroup(Value):
    """The members of a gang that are in an equal one have a topology of their own."""

    name: str
    #: Tells apart those of one name.
    instance: str = ""
    required_topology: str = ""
    preferred_topology: tuple[str, ...] = ()
    #: So many of its members start together.
    minimum: int = 0
    #: If not 0, it is cut into instances of so many members, in order of rank.
    slice_size: int = 0


class Disruption(Enum):
    """Which of a gang's members may be evicted without the rest."""

    SURPLUS = auto()
    ANY = auto()
    NONE = auto()


class GangSpec(Value):
    minimum: int
    #: What must be free in the whole cluster before the gang starts.
    min_resources: Amounts = ()
    #: The node label within one value of which the gang must stay.
    required_topology: str = ""
    #: Those of which it should span the fewest values, the widest first.
    preferred_topology: tuple[str, ...] = ()
    network: Network | None = None
    #: Seconds for which a refused binding may be retried with its room kept.
    timeout: float | None = None
    #: If there are any, the gang is whole only with the minimum of each.
    roles: tuple[Role, ...] = ()
    #: The same for the instances of sub-groups, by name.
    min_subgroups: tuple[Role, ...] = ()
    #: For the members that have no sub-groups of their own.
    slices: tuple[Subgroup, ...] = ()
    disruption: Disruption = Disruption.SURPLUS
    #: How many members must succeed, if more than the minimum; and how many have, by another's count.
    completions: int = 0
    succeeded: int = 0
    #: A member that has succeeded is told from one that is lost.
    sees_successes: bool = True
    #: Seconds for which a member with no estimate of its own is expected to run.
    estimate: float = math.inf

    @property
    def size(self) -> int:
        """The fewest members that it starts with."""
        return max(self.minimum, sum(role.minimum for role in self.roles))


@dataclass(frozen=True, slots=True)
class GangDefinition:
    #: The kind of object that defines the gang, and that object if it exists.
    kind: str
    source: ApiObject | None = None
    spec: GangSpec | None = None
    #: Why there is no spec, or why it may be wrong.
    fault: str = ""
    #: The gang exists for as long as that object does, and not only while it has pods.
    is_declared: bool = False

    @property
    def metadata(self) -> Metadata:
        return self.source.metadata if self.source else Metadata()


@dataclass(frozen=True)
class TaskGroupSpec:
    """A gang's members, described before they exist."""

    roles: dict[Role, api.PodTemplate]
    #: Seconds for which the gang waits for room, and for which room then waits for its members.
    timeout: int
    #: Otherwise its pods go on one by one.
    fails_at_timeout: bool


def is_pause_pod(pod: api.Pod) -> bool:
    return PAUSE_LABEL in pod.metadata.labels and not pod.spec.node_name


@dataclass(frozen=True, slots=True)
class Description:
    """What one pod says about its gang's members."""

    #: Equal for pods that say the same, so that it is read only once.
    text: Hashable
    #: May raise InputError.
    read: Callable[[], TaskGroupSpec]


class Rank(Value):
    """A member's place in its job, such as the fourth pod of the second Job of the workers."""

    role: str
    replica: int
    index: int


@dataclass(frozen=True, slots=True)
class Membership:
    """A pod's place in a gang."""

    gang: str
    #: The kind of object that defines the gang. None if its own pods describe it.
    source: str | None
    role: str = ""
    leads: bool = False
    description: Description | None = None
    rank: Rank | None = None
    #: Each lies within the one before.
    subgroups: tuple[Subgroup, ...] = ()
    #: Why what the pod says cannot be used.
    fault: str = ""


class Headcount(Value):
    """A gang's pods."""

    existing: int
    #: Those that have a node and have not finished, the running ones included.
    bound: int
    running: int
    succeeded: int
    failed: int
    #: Some member names a profile of this scheduler.
    ours: bool
    #: Those that ran when their node was last heard of. They do not count as running.
    in_doubt: int = 0
