"""YuniKorn's task groups, and the pods and namespaces that go into the queues of a queue file."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from berth.dialects.dialect import Dialect, Reading
from berth.dialects.priorities import PRIORITY_CLASSES, PriorityClass
from berth.dialects.queue_objects import queue_name
from berth.dialects.yunikorn.metadata import application_id, enrolment_of, terms_of
from berth.dialects.yunikorn.task_groups import GROUP_NAME, GROUPS, application_of_gang, description_in
from berth.engine.changes import Change, LastChoiceSet, TermsSet
from berth.model import api
from berth.model.base import ApiObject
from berth.model.queues import QueueConfig


class TaskGroups(Dialect):
    marks = frozenset({GROUP_NAME, GROUPS})

    def read(self, reading: Reading) -> None:
        pod = reading.pod
        notes = pod.metadata.annotations
        # Another scheduler keeps its own placeholders.
        if reading.is_ours and not reading.gang and (notes.get(GROUP_NAME) or notes.get(GROUPS)):
            reading.gang = reading.key_of(f"app:{application_of_gang(pod.metadata)}")
            reading.role, reading.description = notes.get(GROUP_NAME, ""), description_in(pod)


def application_of(reading: Reading) -> str:
    """A gang is one application, so that it is in one queue."""
    if not reading.gang:
        return application_id(reading.pod.metadata)
    return reading.gang if reading.definer else application_of_gang(reading.pod.metadata)


class FileQueues(Dialect):
    kinds = (PRIORITY_CLASSES,)
    overhears = (api.Namespace,)
    reads_all_pods = True

    def changed(self, kind: type[ApiObject], key: str, found: ApiObject | None) -> Iterable[Change]:
        if kind is PriorityClass:
            return [LastChoiceSet(key, isinstance(found, PriorityClass) and found.last_choice)]
        # If its annotations cannot be read, its labels still count and its last terms stay.
        return [TermsSet(key, terms_of(found.metadata))] if found else ()

    def read(self, reading: Reading) -> None:
        if not reading.is_ours:
            return
        reading.enrolment = said = enrolment_of(reading.pod, application_of(reading))
        if reading.foreign_queue and not said.submission.queue:
            leaves = self.store.part(QueueConfig, "", _leaves_by_name) or {}
            if not (path := leaves.get(queue_name(reading.foreign_queue))):
                return
            reading.enrolment = replace(said, submission=replace(said.submission, queue=path))
        reading.foreign_queue = ""


def _leaves_by_name(config: QueueConfig) -> dict[str, str]:
    """Those whose name no other leaf has."""
    paths = [path for path, spec in config.queues.items() if spec.is_leaf]
    uses = Counter(path.rpartition(".")[2] for path in paths)
    return {name: path for path in paths if uses[name := path.rpartition(".")[2]] == 1}
