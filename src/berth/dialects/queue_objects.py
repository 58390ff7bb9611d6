"""What the dialects have in common whose objects are the quota queues."""

import zlib
from collections.abc import Iterable
from typing import ClassVar

from berth.dialects.dialect import Dialect, Reading
from berth.dialects.yunikorn.metadata import application_id
from berth.engine.changes import Change, QueuesConfigured, QueuesUnavailable
from berth.model import api
from berth.model.base import ApiObject, Value
from berth.model.kinds import NO_RIGHTS
from berth.model.queues import Audience, Enrolment, QueueConfig, Rule, Source, Submission
from berth.model.resources import Amounts, amounts_of

#: Each pod is sent to a queue by its whole path, and any may go anywhere.
BY_PATH, OPEN_TO_ALL = (Rule(Source.POD),), (Audience(everyone=True),)
_LONGEST_NAME = 64


class Destination(Value):
    path: str
    #: Why no more pods may start there.
    refusal: str = ""


def queue_name(name: str) -> str:
    """An object's name, as one part of a path."""
    name = name.lower().replace(".", "_dot_")
    return name if len(name) <= _LONGEST_NAME else f"{name[:55]}#{zlib.crc32(name.encode()):08x}"


def with_zeros(resources: api.ResourceList) -> dict[str, int]:
    return dict.fromkeys(resources, 0) | amounts_of(resources)


def in_order(amounts: dict[str, int]) -> Amounts:
    return tuple(sorted(amounts.items()))


class QueueObjects(Dialect):
    """The tree is built once all have been listed, and again at each change."""

    reads_all_pods = True
    source: ClassVar[type[ApiObject]]
    _config: QueueConfig | None = None

    def build(self) -> tuple[QueueConfig, dict[str, Destination]]:
        raise NotImplementedError

    def changed(self, kind: type[ApiObject], key: str, found: ApiObject | None) -> Iterable[Change]:
        return self.listed(kind)

    def listed(self, kind: type[ApiObject]) -> Iterable[Change]:
        if not all(map(self.store.is_listed, (self.source, *self.overhears))):
            return ()
        if (why := self.store.why_unreadable(self.source)).startswith(NO_RIGHTS):
            self.notices[
                f"cannot read the queues, so {'the last stay' if self._config else 'pods wait'}: {why}"
            ] = None
            return [QueuesUnavailable(f"there are no queues yet: {why}")]
        before, (self._config, destinations) = self._config, self.build()
        self.store.put_all(Destination, destinations)
        told = set(before.no_effect if before else ())
        self.notices |= {f"no effect: {each}": None for each in self._config.no_effect if each not in told}
        return [QueuesConfigured(self._config)] if self._config != before else ()

    def enrol(self, reading: Reading, to: Destination) -> None:
        pod = reading.pod
        application = reading.gang or application_id(pod.metadata)
        who = Submission(to.path, "nobody", (), signed=False)
        reading.enrolment = Enrolment(application, who, None, pod.spec.priority_class_name, to.refusal)
