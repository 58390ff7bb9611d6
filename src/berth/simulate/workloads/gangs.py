"""How operators tell Volcano, Coscheduling and YuniKorn that some pods are a gang."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from berth.dialects import coscheduling
from berth.dialects.yunikorn.task_groups import GROUP_NAME, GROUPS
from berth.model import api
from berth.model.base import Metadata
from berth.model.resources import PODS, pod_requests, shown
from berth.simulate.validation import check_pod_spec, with_resource_defaults
from berth.simulate.workloads.base import Part, PodSet, Untyped, marked, with_spec

VOLCANO, COSCHEDULING, YUNIKORN = "volcano", "scheduler-plugins-scheduler", "yunikorn"
VOLCANO_GROUP, VOLCANO_TASK = "scheduling.k8s.io/group-name", "volcano.sh/task-spec"
VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"


@dataclass(frozen=True)
class PodGroup:
    metadata: Metadata
    min_member: int
    min_resources: api.ResourceList
    #: Further fields of the spec, for one scheduler. Empty ones are left out.
    volcano: Mapping[str, object] = field(default_factory=dict)
    timeout: int | None = None

    def made_for(self, scheduler: str) -> Untyped:
        is_volcano = scheduler == VOLCANO
        further = self.volcano if is_volcano else {"scheduleTimeoutSeconds": self.timeout}
        return Untyped(
            self.metadata,
            api_version="scheduling.volcano.sh/v1beta1"
            if is_volcano
            else coscheduling.POD_GROUPS.api_version,
            kind="PodGroup",
            spec={"minMember": self.min_member, "minResources": self.min_resources}
            | {key: value for key, value in further.items() if value},
        )

    def member(self, scheduler: str, template: api.PodTemplate, task: str = "") -> api.PodTemplate:
        name = self.metadata.name
        if scheduler != VOLCANO:
            return marked(template, {coscheduling.LABEL: name})
        return marked(template, annotations={VOLCANO_GROUP: name} | ({VOLCANO_TASK: task} if task else {}))

    def around(self, scheduler: str, tasks: Iterable[tuple[str, PodSet]]) -> Iterator[Part]:
        """The group, and the pods as its members."""
        yield self.made_for(scheduler)
        for task, pods in tasks:
            yield dataclasses.replace(pods, template=self.member(scheduler, pods.template, task))


def gang_scheduler(templates: Iterable[api.PodTemplate]) -> str:
    """An operator's own flags are not in a manifest, so it is taken to serve the scheduler that pods name."""
    names = (each.spec.scheduler_name for each in templates)
    return next((name for name in names if name in (VOLCANO, COSCHEDULING)), "")


def served_by(scheduler: str, pods: PodSet) -> PodSet:
    return dataclasses.replace(pods, template=with_spec(pods.template, scheduler_name=scheduler))


def requests_of(counts: Iterable[tuple[PodSet, int]], most: int | None = None) -> api.ResourceList:
    """The sum over so many pods of each set, or over the first `most` of those."""
    total, taken = Counter[str](), 0
    for pods, wanted in counts:
        number = wanted if most is None else max(min(wanted, most - taken), 0)
        taken += number
        check_pod_spec(pods.template.spec, f"{pods.path}.spec")
        spec = with_resource_defaults(pods.template.spec, api.Resources())
        total.update({name: amount * number for name, amount in pod_requests(spec, api.PodStatus()).amounts})
    return {name: shown(name, amount) for name, amount in total.items() if amount and name != PODS}


def task_groups(groups: Sequence[tuple[str, PodSet, int]]) -> Iterator[PodSet]:
    """The pods, with YuniKorn's description of each group and its minimum."""
    described = [
        {
            "name": name,
            "minMember": minimum,
            "minResource": requests_of([(pods, 1)]),
            "nodeSelector": pods.template.spec.node_selector,
            "tolerations": pods.template.spec.tolerations,
            "affinity": pods.template.spec.affinity,
        }
        for name, pods, minimum in groups
    ]
    text = msgspec.json.encode(described).decode()
    for name, pods, _ in groups:
        template = marked(pods.template, annotations={GROUPS: text, GROUP_NAME: name})
        yield dataclasses.replace(pods, template=template)
