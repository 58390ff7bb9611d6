"""What pods, namespaces and priority classes say to YuniKorn."""

from functools import lru_cache
from typing import TypeVar

import msgspec

from berth.dialects.yunikorn.values import checked_key, whole_number
from berth.model import api
from berth.model.base import ApiObject, InputError, Metadata, Wire, at
from berth.model.kinds import Kind
from berth.model.queues import Bounds, Enrolment, NamespaceTerms, Submission, resource_of
from berth.model.resources import Amounts, amounts_of

T = TypeVar("T")

PREFIX = "yunikorn.apache.org/"
USER_INFO = f"{PREFIX}user.info"
_APP_ID, QUEUE, _ALLOW_PREEMPTION = f"{PREFIX}app-id", f"{PREFIX}queue", f"{PREFIX}allow-preemption"
QUOTA, MAX_APPLICATIONS = f"{PREFIX}namespace.quota", f"{PREFIX}namespace.maxApps"
DEFAULT_USER = "nobody"


class PriorityClass(ApiObject):
    value: int = 0

    @property
    def last_choice(self) -> bool:
        return self.metadata.annotations.get(_ALLOW_PREEMPTION) == "false"


PRIORITY_CLASSES = Kind(
    PriorityClass, "scheduling.k8s.io/v1", "priorityclasses", namespaced=False, needs_extra_rights=True
)


class _UserInfo(Wire):
    user: str = ""
    groups: tuple[str, ...] | None = None


def application_id(pod: Metadata) -> str:
    labels = pod.labels
    return (
        labels.get(_APP_ID)
        or pod.annotations.get(_APP_ID)
        or labels.get("applicationId")
        or labels.get("spark-app-selector", "")
    )


def enrolment_of(pod: api.Pod, application: str) -> Enrolment:
    labels, notes = pod.metadata.labels, pod.metadata.annotations
    queue = labels.get(QUEUE) or notes.get(QUEUE) or labels.get("queue", "")
    last_choice = {"true": False, "false": True}.get(notes.get(_ALLOW_PREEMPTION, ""))
    try:
        submission, fault = _submission(queue, notes.get(USER_INFO, "")), ""
    except InputError as error:
        submission, fault = _submission(queue, ""), str(error)
    return Enrolment(application, submission, last_choice, pod.spec.priority_class_name, fault)


def terms_of(namespace: Metadata) -> NamespaceTerms:
    notes = namespace.annotations

    def amounts(key: str) -> Amounts:
        given = decoded(key, notes.get(key) or "{}", api.ResourceList)
        with at(f"annotation {key}"):
            names = {each: resource_of(checked_key(each)) for each in given}
            return tuple(sorted((e, amounts_of({name: given[e]}).get(name, 0)) for e, name in names.items()))

    with at(f"annotation {MAX_APPLICATIONS}"):
        applications = whole_number(notes.get(MAX_APPLICATIONS, ""))
    guaranteed = tuple([each for each in amounts(f"{PREFIX}namespace.guaranteed") if each[1]])
    return NamespaceTerms(
        notes.get(f"{PREFIX}parentqueue", ""),
        Bounds(guaranteed, amounts(QUOTA), applications),
    )


def decoded(annotation: str, text: str, into: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=into)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"annotation {annotation}: {error}") from None


@lru_cache(maxsize=1024)
def _submission(queue: str, user_info: str) -> Submission:
    who = decoded(USER_INFO, user_info or "{}", _UserInfo)
    return Submission(queue, who.user or DEFAULT_USER, who.groups or (), signed=bool(who.user))
