"""Plugins prepare rules for a shape of pod; rules judge many nodes at once.

A rule is an immutable value, equal to any other that would judge alike, so that results can be shared.
It stays valid until the cluster's revision changes. A pod with claims gets fresh rules each time.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar

from berth.model.devices import DeviceId
from berth.model.pod import Pod
from berth.model.resources import Amounts
from berth.model.shape import Shape
from berth.state.assignments import Assignment
from berth.state.cluster import Cluster
from berth.state.columns import Floats, Mask
from berth.state.events import Topic
from berth.state.nodes import NodeInfo
from berth.state.selection import Selection
from berth.state.steps import Step

MAX_SCORE = 100
UNSCHEDULABLE, UNSUPPORTED, WAITING_FOR_CLAIM = "Unschedulable", "Unsupported", "WaitingForClaim"


class PluginError(Exception):
    """A plugin cannot judge this pod. The pod gets a SchedulerError and is retried after backoff."""


class Reads(Enum):
    """What a rule's answer for one node depends on, and so how long the answer can be kept."""

    #: Node objects alone.
    NODE = auto()
    #: Also the pods on that node.
    USAGE = auto()
    #: Anything else: pods on other nodes, or which other nodes are feasible.
    CLUSTER = auto()


@dataclass(frozen=True, slots=True)
class Remedy:
    """A write that would lift a refusal."""

    step: Step
    #: UIDs of the pods that it would harm. It is used only if no other pod is among them.
    affects: frozenset[str]


class Lack(Enum):
    """Tells one plugin's reasons apart, for those who word them anew."""

    OTHER = auto()
    RESOURCE = auto()
    POD_AFFINITY = auto()
    TOPOLOGY_LABEL = auto()
    PROFILE_AFFINITY = auto()
    BOUND_VOLUME = auto()
    USABLE_DEVICES = auto()


@dataclass(frozen=True, slots=True)
class Reason:
    """Why a node refuses a pod, and what could change that."""

    text: str
    #: The changes after which the rule is asked again. A new node needs no mention.
    helped_by: tuple[Topic, ...]
    #: Evicting pods from the node cannot help.
    unresolvable: bool = False
    #: The PodScheduled condition's reason, for a veto. Autoscalers add nodes for the default alone.
    condition: str = UNSCHEDULABLE
    remedy: Remedy | None = None
    lack: Lack = Lack.OTHER
    #: For `Lack.RESOURCE`.
    resource: str = ""


class Rule:
    reads: ClassVar[Reads]

    def is_idle(self, cluster: Cluster) -> bool:
        """A rule that reads the cluster may say that it would now treat all nodes alike, and refuse none."""
        return False


class Filter(Rule, ABC):
    #: Runs before the profile's other filters, as a node set from kube-scheduler's PreFilter does.
    early: ClassVar[bool] = False

    def veto(self, cluster: Cluster) -> Reason | None:
        """A reason that no node can take the pod."""
        return None

    @abstractmethod
    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        """Each reason, with the nodes that give it."""

    def refused(self, nodes: Selection) -> Mask | None:
        """The nodes that give any reason; None if there are none."""
        refused = None
        for _, mask in self.refusals(nodes):
            refused = mask if refused is None else refused | mask
        return refused

    def takes(self) -> Amounts:
        """What a node must have free to pass."""
        return ()

    def confirm(self, feasible: Selection) -> None:
        """Given the nodes that every filter admits, a filter that reads the cluster may raise PluginError."""
        return

    def reserve(self, pod: Pod, host: NodeInfo, prefer: Sequence[DeviceId] = ()) -> Sequence[Step]:
        """What a filter that reads the cluster needs written before the pod is bound to a node it admits.

        One that gives the pod devices tries those to `prefer` first.
        """
        return ()

    def ways(self, earlier: Sequence[Assignment]) -> Iterator[Mapping[Step, Step]]:
        """Other steps for pods placed earlier in the same trial, after which some node would pass."""
        return iter(())


@dataclass(frozen=True)
class Veto(Filter):
    reads = Reads.CLUSTER
    reason: Reason

    def veto(self, cluster: Cluster) -> Reason:
        return self.reason

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        yield self.reason, nodes.table.present[nodes.rows]


class Scorer(Rule, ABC):
    @abstractmethod
    def scores(self, nodes: Selection) -> Floats | None:
        """For kube-scheduler's plugins, whole numbers from 0 to 100. None abstains.

        A scorer that reads the cluster is given exactly the feasible nodes.
        """


class Packer(Scorer, ABC):
    """A scorer that stands in for others, and has a say in which devices the pod gets."""

    @abstractmethod
    def replaces(self) -> Collection[str]:
        """The plugins whose scores do not count beside this one."""

    @abstractmethod
    def devices(self, host: NodeInfo) -> Sequence[DeviceId]:
        """Those that the node's score supposed the pod to take."""


class Plugin:
    """A plugin leaves out the rules that have nothing to say about a pod."""

    @property
    def name(self) -> str:
        return type(self).__name__

    def filters(self, pod: Shape, cluster: Cluster) -> Sequence[Filter]:
        return ()

    def scorer(self, pod: Shape, cluster: Cluster) -> Scorer | None:
        return None
