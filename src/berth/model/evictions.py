"""The record of an eviction, which an Event carries so that it outlives the pods."""

import msgspec

from berth.model.base import ApiObject, InputError, Wire
from berth.model.kinds import Kind
from berth.model.words import counted, listed

#: Both the label that marks such an Event, and the annotation with its record.
EVICTION = "berth/eviction"
#: A record names no more pods than this.
MAX_NAMED = 500
_VERSION = 1
_WHY = {
    "priority": "it has a higher priority",
    "guarantee": "a guarantee was taken back",
    "move": "a move, with room held elsewhere for each replacement",
    "overrun": "an overrun of the estimate on which they were let into its reserved room",
    "broken": "the gang ran below its minimum for too long",
    "quota": "the queue was over its max",
}


class Event(ApiObject):
    """All that is read of one is in its metadata."""


EVICTION_EVENTS = Kind(
    Event,
    "v1",
    "events",
    label_selector=EVICTION,
    needs_extra_rights=True,
    other_versions=("events.k8s.io/v1",),
)


class EvictionRecord(Wire):
    """The victims of one plan that have one gang, or else one controller."""

    version: int
    cause: str
    #: As messages name it: "pod shop/web" or "gang research/train". Empty if the cause has none.
    asker: str
    count: int
    #: Each one's node, by name.
    pods: dict[str, str]
    #: Their gang's definition and their controllers, as KIND/NAME.
    owners: tuple[str, ...] = ()
    queue: str = ""
    asker_queue: str = ""

    @classmethod
    def of(
        cls, cause: str, asker: str, pods: dict[str, str], owners: tuple[str, ...], queues: tuple[str, str]
    ) -> "EvictionRecord":
        """`queues` are the victims' and the asker's."""
        return cls(_VERSION, cause, asker, len(pods), dict(list(pods.items())[:MAX_NAMED]), owners, *queues)

    @classmethod
    def stored_in(cls, event: Event) -> "EvictionRecord | None":
        if (text := event.metadata.annotations.get(EVICTION)) is None:
            return None
        try:
            record = msgspec.json.decode(text, type=cls)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"annotation {EVICTION}: {error}") from None
        if record.version != _VERSION:
            raise InputError(f"annotation {EVICTION}: version {record.version} is not known to this release")
        return record

    @property
    def purpose(self) -> str:
        """Follows "evicted"."""
        why = _WHY.get(self.cause, self.cause)
        queue = f" of queue {self.asker_queue}" if self.asker_queue else ""
        return f"for {self.asker}{queue}: {why}" if self.asker else f"because {why}"

    @property
    def note(self) -> str:
        whom = listed(self.pods) if self.count == len(self.pods) else f"such as {next(iter(self.pods), '')}"
        return f"Evicted {counted(self.count, 'pod')} ({whom}) {self.purpose}."
