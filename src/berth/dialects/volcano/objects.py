"""Volcano's objects, as the API server sends them."""

import re
from datetime import datetime

from msgspec import field

from berth.dialects.annotations import annotated
from berth.dialects.dialect import Foreign
from berth.model import api
from berth.model.base import InputError, Wire, at
from berth.model.gangs import GangSpec
from berth.model.kinds import Kind
from berth.model.resources import Amounts, amounts_of
from berth.model.selectors import Selector

DEFAULT_QUEUE, ROOT_QUEUE = "default", "root"
#: A Job's `minResources` also has the names that a ResourceQuota would count.
_NOT_RESOURCES = ("requests.", "limits.", "count/")


class NetworkTopology(Wire):
    mode: str = "hard"
    highest_tier_allowed: int | None = None
    highest_tier_name: str = ""


class SubGroupPolicy(Wire):
    name: str = ""
    sub_group_size: int = 1
    min_sub_groups: int = 0
    label_selector: api.LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    network_topology: NetworkTopology | None = None


class PodGroupSpec(Wire):
    min_member: int = 0
    min_task_member: dict[str, int] = {}
    min_resources: api.ResourceList | None = None
    queue: str = ""
    priority_class_name: str = ""
    network_topology: NetworkTopology | None = None
    sub_group_policy: tuple[SubGroupPolicy, ...] = ()

    @property
    def tasks(self) -> dict[str, int]:
        """Volcano ignores them if they are more than the group's minimum."""
        tasks = {name: count for name, count in self.min_task_member.items() if count > 0}
        return tasks if sum(tasks.values()) <= self.min_member else {}

    @property
    def topologies(self) -> list[NetworkTopology]:
        """Its own, and its sub-groups'."""
        asked = self.network_topology, *[each.network_topology for each in self.sub_group_policy]
        return [each for each in asked if each]

    def admission_size(self) -> Amounts:
        given = {k: v for k, v in (self.min_resources or {}).items() if not k.startswith(_NOT_RESOURCES)}
        with at("spec.minResources"):
            return tuple(amounts_of(given).items())


class Condition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    transition_id: str = field(default="", name="transitionID")
    last_transition_time: datetime | None = None


class PodGroupStatus(Wire):
    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    conditions: tuple[Condition, ...] | None = None


class PodGroup(Foreign):
    spec: PodGroupSpec = PodGroupSpec()
    status: PodGroupStatus = PodGroupStatus()

    def check(self) -> None:
        self.spec.admission_size()
        annotated(GangSpec(0), self.metadata)
        for each in self.spec.topologies:
            if each.mode not in ("", "hard", "soft"):
                raise InputError(f"networkTopology.mode: {each.mode!r} is not hard or soft")


class _Guarantee(Wire):
    resource: api.ResourceList | None = None


class QueueSpec(Wire):
    weight: int = 1
    capability: api.ResourceList | None = None
    deserved: api.ResourceList | None = None
    guarantee: _Guarantee = _Guarantee()
    parent: str = ""
    priority: int = 0
    reclaimable: bool = True
    affinity: api.Present | None = None
    dequeue_strategy: str = ""
    extend_clusters: tuple[api.Present, ...] = ()

    @property
    def idle_fields(self) -> dict[str, object]:
        """Those that Berth does not follow, with whether each is set."""
        return {
            "spec.affinity": self.affinity,
            "spec.dequeueStrategy": self.dequeue_strategy == "fifo",
            "spec.extendClusters": self.extend_clusters,
        }


class QueueStatus(Wire):
    state: str = ""
    allocated: api.ResourceList | None = None


class Queue(Foreign):
    spec: QueueSpec = QueueSpec()
    status: QueueStatus = QueueStatus()

    def check(self) -> None:
        spec = self.spec
        lists = {
            "capability": spec.capability,
            "deserved": spec.deserved,
            "guarantee": spec.guarantee.resource,
        }
        for name, resources in lists.items():
            with at(f"spec.{name}"):
                amounts_of(resources or {})


class _Pattern(Wire):
    pattern: str = ""


class MemberSelector(Wire):
    exact_match: api.Named | None = None
    regex_match: _Pattern | None = None
    label_match: api.LabelSelector | None = None

    def compiled(self) -> re.Pattern[str] | Selector:
        """For one that is not exact."""
        if self.regex_match is None:
            return Selector.of(self.label_match)
        try:
            return re.compile(self.regex_match.pattern)
        except (re.error, RecursionError, OverflowError) as error:
            raise InputError(f"regexMatch.pattern: {error}") from None


class _Member(Wire):
    type: str = ""
    selector: MemberSelector = MemberSelector()


class HyperNodeSpec(Wire):
    tier: int = 0
    tier_name: str = ""
    members: tuple[_Member, ...] = ()


class HyperNode(Foreign):
    spec: HyperNodeSpec = HyperNodeSpec()

    def check(self) -> None:
        for member in self.spec.members:
            member.selector.compiled()


_VERSION = "scheduling.volcano.sh/v1beta1"
POD_GROUPS = Kind(PodGroup, _VERSION, "podgroups", optional=True, needs_extra_rights=True)
QUEUES = Kind(Queue, _VERSION, "queues", namespaced=False, optional=True, needs_extra_rights=True)
HYPER_NODES = Kind(
    HyperNode,
    "topology.volcano.sh/v1alpha1",
    "hypernodes",
    namespaced=False,
    optional=True,
    needs_extra_rights=True,
)
