"""Berth's own idea of a gang, whichever format defines it."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from berth.model import api
from berth.model.base import ApiObject, Value
from berth.model.resources import Amounts

TOPOLOGY_REQUIRED, TOPOLOGY_PREFERRED = "berth/topology-required", "berth/topology-preferred"
#: The label of a pod that exists only to show an autoscaler a member that does not.
PAUSE_LABEL = "berth/pause-pod"


class Role(Value):
    name: str
    minimum: int


class GangSpec(Value):
    minimum: int
    #: What must be free in the whole cluster before the gang starts.
    min_resources: Amounts = ()
    #: Node labels within one value of which the gang must stay, and should stay.
    required_topology: str = ""
    preferred_topology: str = ""
    #: Seconds for which a refused binding may be retried with its room kept.
    timeout: float | None = None
    #: If there are any, the gang is whole only with the minimum of each.
    roles: tuple[Role, ...] = ()
    #: Seconds for which a member with no estimate of its own is expected to run.
    estimate: float = math.inf

    @property
    def size(self) -> int:
        """The fewest members that it starts with."""
        return max(self.minimum, sum(role.minimum for role in self.roles))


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


class GangDefinition(ApiObject):
    """An object that defines the gang of its own namespace and name."""

    def gang(self) -> GangSpec:
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class Description:
    """What one pod says about its gang's members."""

    #: Equal for pods that say the same, so that it is read only once.
    text: Hashable
    #: May raise InputError.
    read: Callable[[], TaskGroupSpec]


@dataclass(frozen=True, slots=True)
class Membership:
    """A pod's place in a gang."""

    gang: str
    #: The kind of object that defines the gang. None if its own pods describe it.
    source: type[GangDefinition] | None
    role: str = ""
    leads: bool = False
    description: Description | None = None


class Headcount(Value):
    """A gang's pods."""

    existing: int
    running: int
    succeeded: int
    failed: int
