"""Makes an anonymized copy of a recording."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from berth.model.api import ConfigMap
from berth.model.base import ApiObject
from berth.recording import lines
from berth.recording.anonymize import Pseudonyms
from berth.recording.kept import BY_RESOURCE, QUEUE_FILE, resource_of
from berth.recording.lines import Line
from berth.recording.recording import Recording


def anonymized(recording: Recording, queues: ConfigMap | None) -> Iterator[Line]:
    """A queue file that is given takes the place of the recording's own."""
    names = Pseudonyms.for_cluster(_objects(recording, queues))
    for line in recording.all_lines():
        match line:
            case lines.Started():
                yield replace(line, cluster="", anonymized=names.digest)
            case lines.Synced(time) if queues:
                yield lines.Stored(time, resource_of(QUEUE_FILE), msgspec.Raw(lines.encode(names.of(queues))))
                yield line
            case lines.Stored():
                if (found := recording.object_in(line)) and not (queues and isinstance(found, ConfigMap)):
                    yield replace(line, object=msgspec.Raw(lines.encode(names.of(found))))
            case lines.Removed(_, resource, key):
                if kind := BY_RESOURCE.get(resource):
                    yield replace(line, key=names.key(kind, key))
            case lines.Arrived() | lines.Changed():
                yield replace(line, pod=names.of(line.pod))
            case lines.Bound():
                yield replace(line, node=names.text(line.node))
            case lines.Evicted():
                yield replace(line, reason=names.reason(line.reason))
            case _:
                yield line


def _objects(recording: Recording, queues: ConfigMap | None) -> Iterator[ApiObject]:
    """Pods last, since the order of only so many words is kept."""
    yield from filter(None, [queues])
    yield from filter(
        None, (recording.object_in(e) for e in recording.all_lines() if isinstance(e, lines.Stored))
    )
    yield from (each.pod for each in recording.all_lines() if isinstance(each, lines.Arrived))
