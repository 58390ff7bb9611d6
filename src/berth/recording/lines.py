"""The lines of a recording. This is a stored format: see docs/recording.md before changing any."""

from typing import Literal

import msgspec

from berth.model import api
from berth.model.base import Wire

FORMAT, VERSION = "berth-recording", 1
#: The reason that a scheduler gives for an eviction of its own.
PREEMPTION = "PreemptionByScheduler"

#: `lost` is for a pod that went during a gap.
How = Literal["succeeded", "failed", "deleted", "lost"]


class _Line(Wire, tag_field="event", tag=str.lower):
    #: Seconds since the epoch, by the recorder's clock. No line is earlier than the one before.
    time: float


class Started(_Line):
    """The first line of each run of the recorder."""

    format: str
    version: int
    berth: str = ""
    #: Digests, by which a later run knows that it has the same cluster, and the same key for names.
    cluster: str = ""
    anonymized: str = ""


class Release(_Line):
    minor: int


class Synced(_Line):
    """The lines so far tell how the cluster stood at the start. What follows is history."""


class Alive(_Line):
    """Nothing has happened."""


class Gap(_Line):
    since: float
    why: str


class Unreadable(_Line):
    resource: str
    why: str


class Stored(_Line):
    """An object other than a pod was added or changed."""

    resource: str
    object: msgspec.Raw


class Removed(_Line):
    resource: str
    key: str


class Arrived(_Line):
    pod: api.Pod
    #: It was first seen after its end, when its claims and its gang may have gone.
    missed: bool = False


class Changed(_Line):
    pod: api.Pod


class Bound(_Line):
    uid: str
    node: str


class Evicted(_Line):
    """The pod was told to leave. It keeps its room until it has ended."""

    uid: str
    reason: str


class Ended(_Line):
    uid: str
    how: How


Line = (
    Started | Release | Synced | Alive | Gap | Unreadable | Stored | Removed
    | Arrived | Changed | Bound | Evicted | Ended
)  # fmt: skip

encode = msgspec.json.Encoder().encode
decoder: msgspec.json.Decoder[Line] = msgspec.json.Decoder(Line)
