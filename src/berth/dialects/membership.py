"""The gang and the application that a pod is in, by whichever format it uses."""

from berth.dialects import coscheduling
from berth.dialects.yunikorn.metadata import application_id
from berth.dialects.yunikorn.task_groups import GROUP_NAME, GROUPS, application_of_gang, description_in
from berth.model import api
from berth.model.base import Metadata
from berth.model.gangs import Membership

# No PodGroup's name can start so.
_TASK_GROUPS = "app:"
_KUBEFLOW_LEADERS = ("master", "launcher", "chief")
#: The labels by which operators mark the member that the others cannot do without.
_LEADERS = {
    "spark-role": ("driver",),
    "training.kubeflow.org/job-role": _KUBEFLOW_LEADERS,
    "training.kubeflow.org/replica-type": _KUBEFLOW_LEADERS,
    "leaderworkerset.sigs.k8s.io/worker-index": ("0",),
    "ray.io/node-type": ("head",),
}


def membership_of(pod: api.Pod) -> Membership | None:
    metadata, notes = pod.metadata, pod.metadata.annotations
    if not (metadata.labels or notes):
        return None
    if key := coscheduling.gang_key(metadata):
        return Membership(key, coscheduling.PodGroup, leads=_leads(metadata))
    if notes.get(GROUP_NAME) or notes.get(GROUPS):
        key = f"{metadata.namespace}/{_TASK_GROUPS}{application_of_gang(metadata)}"
        return Membership(key, None, notes.get(GROUP_NAME, ""), _leads(metadata), description_in(pod))
    return None


def gang_of(pod: api.Pod) -> str:
    """Empty for a pod in none."""
    membership = membership_of(pod)
    return membership.gang if membership else ""


def application_of(pod: Metadata, membership: Membership | None) -> str:
    """A gang is one application, so that it is in one queue."""
    if membership is None:
        return application_id(pod)
    return membership.gang if membership.source else application_of_gang(pod)


def _leads(pod: Metadata) -> bool:
    return any(pod.labels.get(label, "").lower() in values for label, values in _LEADERS.items())
