"""Berth's own annotations, on whichever object defines a gang, or on its pods."""

from collections.abc import Mapping

from msgspec.structs import replace

from berth.model.base import InputError, Metadata
from berth.model.gangs import (
    SUBGROUP_REQUIRED,
    SUBGROUP_SIZE,
    TOPOLOGY_PREFERRED,
    TOPOLOGY_REQUIRED,
    GangSpec,
    Subgroup,
)
from berth.model.lifetime import expected_runtime

MAX_LEVELS = 16


def annotated(spec: GangSpec, metadata: Metadata) -> GangSpec:
    """They win over what the object's own fields say."""
    notes = metadata.annotations
    return replace(
        spec,
        required_topology=level_in(notes, TOPOLOGY_REQUIRED) or spec.required_topology,
        preferred_topology=levels_in(notes, TOPOLOGY_PREFERRED) or spec.preferred_topology,
        slices=slices_in(notes, SUBGROUP_REQUIRED, SUBGROUP_SIZE),
        estimate=expected_runtime(metadata),
    )


def levels_in(notes: Mapping[str, str], key: str) -> tuple[str, ...]:
    levels = tuple(dict.fromkeys(filter(None, map(str.strip, notes.get(key, "").split(",")))))
    if len(levels) > MAX_LEVELS:
        raise InputError(f"annotation {key}: more than the limit of {MAX_LEVELS} labels")
    return levels


def level_in(notes: Mapping[str, str], key: str) -> str:
    if len(levels := levels_in(notes, key)) > 1:
        raise InputError(f"annotation {key}: takes one label; name the narrowest")
    return levels[0] if levels else ""


def slices_in(notes: Mapping[str, str], level_key: str, size_key: str) -> tuple[Subgroup, ...]:
    level = level_in(notes, level_key)
    if not (level or size_key in notes):
        return ()
    if not (level and size_key in notes):
        raise InputError(f"annotations {level_key} and {size_key}: each needs the other")
    if not (size := number_in(notes[size_key])):
        raise InputError(f"annotation {size_key}: {notes[size_key][:100]!r} is not a whole number above 0")
    return (slice_of(level, size),)


def slice_of(level: str, size: int) -> Subgroup:
    return Subgroup("slice", required_topology=level, slice_size=size)


def number_in(text: str | None) -> int | None:
    """None unless it is a whole number that Kubernetes' own counts could hold."""
    digits = (text or "").strip()
    return int(digits) if digits.isascii() and digits.isdecimal() and len(digits) < 10 else None
