"""The gang that a pod names by a label or a task group."""

from berth.dialects import coscheduling
from berth.dialects.yunikorn.task_groups import GROUP_NAME, GROUPS, application_of_gang
from berth.model import api


def gang_of(pod: api.Pod) -> str:
    """Empty for a pod in none."""
    metadata = pod.metadata
    name = metadata.labels.get(coscheduling.LABEL)
    described = metadata.annotations.get(GROUP_NAME) or metadata.annotations.get(GROUPS)
    return (name and f"{metadata.namespace}/{name}") or (
        f"{metadata.namespace}/app:{application_of_gang(metadata)}" if described else ""
    )
