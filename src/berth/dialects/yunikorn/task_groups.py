"""The `task-groups` annotations, which describe a gang's members before they exist."""

from functools import partial

from berth.dialects.yunikorn.metadata import PREFIX, application_id, decoded
from berth.dialects.yunikorn.values import choice, whole_number
from berth.model import api
from berth.model.base import InputError, Metadata, Wire, at
from berth.model.gangs import Description, Role, TaskGroupSpec
from berth.model.resources import is_extended, pod_requests

GROUPS, GROUP_NAME = f"{PREFIX}task-groups", f"{PREFIX}task-group-name"
_PARAMETERS = f"{PREFIX}schedulingPolicyParameters"
_DEFAULT_TIMEOUT = 900
MAX_MEMBERS = 20_000


class _TaskGroup(Wire):
    name: str
    min_member: int
    min_resource: api.ResourceList | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    node_selector: dict[str, str] | None = None
    tolerations: tuple[api.Toleration, ...] | None = None
    affinity: api.Affinity | None = None
    topology_spread_constraints: tuple[api.SpreadConstraint, ...] | None = None


def application_of_gang(pod: Metadata) -> str:
    """For a pod in a task group. Two jobs that name no application must not become one gang."""
    owner = pod.controller
    return application_id(pod) or (owner.name if owner else f"yunikorn-{pod.namespace}-autogen")


def description_in(pod: api.Pod) -> Description | None:
    """None if the pod lists no groups."""
    notes = pod.metadata.annotations
    groups = notes.get(GROUPS)
    return Description((groups, notes.get(_PARAMETERS, "")), partial(_read, pod)) if groups else None


def _read(pod: api.Pod) -> TaskGroupSpec:
    notes = pod.metadata.annotations
    groups = decoded(GROUPS, notes[GROUPS], tuple[_TaskGroup, ...])
    with at(f"annotation {GROUPS}"):
        if len({each.name for each in groups} - {""}) < len(groups):
            raise InputError("each group needs a name of its own")
        if any(each.min_member < 0 for each in groups):
            raise InputError("minMember cannot be negative")
        if sum(each.min_member for each in groups) > MAX_MEMBERS:
            raise InputError(f"more than the limit of {MAX_MEMBERS:,} members")
        roles = {Role(each.name, each.min_member): _template(each, pod) for each in groups if each.min_member}
    with at(f"annotation {_PARAMETERS}"):
        given = dict(each.partition("=")[::2] for each in notes.get(_PARAMETERS, "").split())
        return TaskGroupSpec(
            roles,
            timeout=whole_number(given.get("placeholderTimeoutInSeconds", "")) or _DEFAULT_TIMEOUT,
            fails_at_timeout=choice(given.get("gangSchedulingStyle", ""), ("soft", "hard")) == "hard",
        )


def _template(group: _TaskGroup, author: api.Pod) -> api.PodTemplate:
    requests = group.min_resource or {}
    # What ExtendedResourceToleration would add to the real members.
    implied = [api.Toleration(name, "Exists", effect="NoSchedule") for name in requests if is_extended(name)]
    spec = api.PodSpec(
        containers=(api.Container("pause", resources=api.Resources(requests, requests)),),
        scheduler_name=author.spec.scheduler_name,
        priority=author.spec.priority,
        priority_class_name=author.spec.priority_class_name,
        preemption_policy=author.spec.preemption_policy,
        node_selector=group.node_selector or {},
        affinity=group.affinity or api.Affinity(),
        tolerations=(*(group.tolerations or ()), *implied),
        topology_spread_constraints=group.topology_spread_constraints or (),
    )
    with at(f"group {group.name[:100]!r}"):
        pod_requests(spec, api.PodStatus())
    notes = {key: value for key, value in (group.annotations or {}).items() if not key.startswith(PREFIX)}
    metadata = Metadata(namespace=author.metadata.namespace, labels=group.labels or {}, annotations=notes)
    return api.PodTemplate(metadata, spec)
