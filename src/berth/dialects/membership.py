"""The gang and the application that a pod is in, by whichever format it uses."""

from berth.dialects import coscheduling
from berth.dialects.yunikorn.metadata import application_id
from berth.dialects.yunikorn.task_groups import GROUP_NAME, GROUPS, application_of_gang
from berth.model.base import Metadata

# No PodGroup's name can start so.
_TASK_GROUPS = "app:"


def gang_and_role(pod: Metadata) -> tuple[str, str]:
    """The gang's key is empty for a pod in none."""
    if key := coscheduling.gang_key(pod):
        return key, ""
    if pod.annotations.get(GROUP_NAME) or pod.annotations.get(GROUPS):
        return f"{pod.namespace}/{_TASK_GROUPS}{application_of_gang(pod)}", pod.annotations.get(
            GROUP_NAME, ""
        )
    return "", ""


def is_described_by_pods(gang: str) -> bool:
    return gang.partition("/")[2].startswith(_TASK_GROUPS)


def application(pod: Metadata, gang: str) -> str:
    """A gang is one application, so that it is in one queue."""
    if not gang:
        return application_id(pod)
    return application_of_gang(pod) if is_described_by_pods(gang) else gang
