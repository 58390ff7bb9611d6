"""What a simulation reads for the dialects, and what it says of the marks that had no effect."""

import dataclasses
from collections.abc import Iterable, Iterator

from berth.dialects.catalog import DIALECT_KINDS, QUEUE_KINDS, kinds_for
from berth.dialects.finished import FinishedMember
from berth.dialects.formats import Formats
from berth.dialects.priorities import PriorityClass
from berth.dialects.translator import Translator
from berth.model.base import ApiObject
from berth.model.kinds import Kind
from berth.model.words import listed


def with_formats(kinds: Iterable[Kind], formats: Formats) -> tuple[Kind, ...]:
    """Of the dialects' kinds, just those that are wanted. Admission reads priority classes already."""
    theirs = {FinishedMember, *[each.type for each in DIALECT_KINDS]}
    wanted = [each for each in kinds_for(formats) if each.type is not PriorityClass]
    return (
        *[each for each in kinds if each.type not in theirs],
        *[dataclasses.replace(each, needs_extra_rights=True) for each in wanted],
    )


def caveats(translator: Translator, formats: Formats, given: Iterable[type[ApiObject]]) -> Iterator[str]:
    """`given` are the kinds of which there are objects. Nothing is said of a pod twice."""
    for kind in given:
        if kind in QUEUE_KINDS and QUEUE_KINDS[kind][0] != formats.queues_from:
            yield f"no effect: {QUEUE_KINDS[kind][1]}"
    yield from translator.take_notices()
    pods: dict[str, list[str]] = {}
    for warning in translator.take_warnings():
        for cause in warning.causes:
            pods.setdefault(cause, []).append(warning.pod.metadata.key)
    for cause, names in pods.items():
        yield f"pod{'s' * (len(names) > 1)} {listed(names)}: {cause}"
