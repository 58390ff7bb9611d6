"""The annotations that say when a pod comes, and for how long it runs."""

from berth.model.base import InputError, Metadata, at
from berth.model.quantity import parse_duration

ARRIVES_AFTER, RUNS_FOR = "berth/arrives-after", "berth/runs-for"
_MAX_HOURS = 100_000


def times_in(metadata: Metadata) -> dict[str, str]:
    return {
        key: metadata.annotations[key] for key in (ARRIVES_AFTER, RUNS_FOR) if key in metadata.annotations
    }


def seconds(metadata: Metadata, annotation: str, default: float) -> float:
    if (text := metadata.annotations.get(annotation)) is None:
        return default
    with at(f"annotation {annotation}"):
        duration = parse_duration(text)
        if not 0 <= duration <= _MAX_HOURS * 3600:
            raise InputError(f"{text!r} is not between 0s and the limit of {_MAX_HOURS}h")
    return duration
