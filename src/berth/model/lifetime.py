"""What a pod or gang says about how long it runs."""

import math
from datetime import UTC, datetime

import msgspec

from berth.model.base import InputError, Metadata, Value, at
from berth.model.quantity import parse_duration
from berth.model.words import duration

EXPECTED_RUNTIME, MOVABLE = "berth/expected-runtime", "berth/movable"
#: Berth writes it with the binding, so that an estimate stays as it was then, across a restart too.
BOUND_ESTIMATE = "berth/bound-estimate"
#: A longer time counts as none.
MAX_HOURS = 100_000
#: The API server's default for `terminationGracePeriodSeconds`.
DEFAULT_GRACE = 30


class BoundEstimate(Value):
    version: int
    seconds: float
    #: The pod was let into reserved room on the strength of it.
    backfilled: bool

    @classmethod
    def of(cls, seconds: float, backfilled: bool) -> "BoundEstimate":
        return cls(1, seconds, backfilled)

    @classmethod
    def stored_in(cls, metadata: Metadata) -> "BoundEstimate | None":
        """The pod's owner can edit it, so anything but this version's counts as absent."""
        try:
            found = msgspec.json.decode(metadata.annotations[BOUND_ESTIMATE], type=cls)
        except (KeyError, msgspec.DecodeError):
            return None
        return found if found.version == 1 and 0 < found.seconds <= MAX_HOURS * 3600 else None

    @property
    def annotations(self) -> dict[str, str]:
        return {BOUND_ESTIMATE: msgspec.json.encode(self).decode()}


def expected_runtime(metadata: Metadata) -> float:
    """In seconds; infinite if there is none."""
    if (text := metadata.annotations.get(EXPECTED_RUNTIME)) is None:
        return math.inf
    with at(f"annotation {EXPECTED_RUNTIME}"):
        if not 0 < (seconds := parse_duration(text.strip())) <= MAX_HOURS * 3600:
            raise InputError(f"{text!r} is not above 0s and within the limit of {MAX_HOURS}h")
    return seconds


def instant(time: float, is_virtual: bool) -> str:
    if is_virtual:
        return f"{duration(time)} into the simulation"
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def capped(seconds: int | None, default: float) -> float:
    if seconds is None:
        return default
    return max(seconds, 0) if seconds <= MAX_HOURS * 3600 else math.inf


class Lifetime(Value):
    """In seconds; infinite for what is not given."""

    #: The kubelet enforces it.
    limit: float = math.inf
    #: Nothing enforces it.
    estimate: float = math.inf
    grace: float = DEFAULT_GRACE
    #: Why the pod's estimate cannot be read.
    fault: str = ""

    @classmethod
    def of(cls, metadata: Metadata, limit: int | None, grace: int | None) -> "Lifetime":
        if limit is None and grace in (None, DEFAULT_GRACE) and EXPECTED_RUNTIME not in metadata.annotations:
            return OPEN_ENDED
        try:
            estimate, fault = expected_runtime(metadata), ""
        except InputError as error:
            estimate, fault = math.inf, str(error)
        return cls(capped(limit, math.inf), estimate, capped(grace, DEFAULT_GRACE), fault)

    def estimate_or(self, gangs: float) -> float:
        return self.estimate if self.estimate < math.inf else gangs


OPEN_ENDED = Lifetime()
