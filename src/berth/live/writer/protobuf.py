"""Adds to a ResourceClaim without disturbing a byte of the rest.

The API server compares a claim's opaque parameters byte for byte, and any JSON write reformats them. So
a claim that was created with other spacing or key order refuses every patch as a change to an immutable
field. In protobuf, bytes appended to a message are merged into it, which needs no schema but these fields.
"""

from berth.model.devices import Consumer

MEDIA_TYPE = "application/vnd.kubernetes.protobuf"

_MAGIC = b"k8s\x00"
_ENVELOPE_OBJECT = 2
_METADATA, _RESOURCE_VERSION, _FINALIZERS = 1, 6, 14
_STATUS, _RESERVED_FOR = 3, 2
_CONSUMER_RESOURCE, _CONSUMER_NAME, _CONSUMER_UID = 3, 4, 5


def finalizer(name: str) -> bytes:
    return _field(_METADATA, _field(_FINALIZERS, name.encode()))


def reservation(consumer: Consumer) -> bytes:
    fields = {
        _CONSUMER_RESOURCE: consumer.resource,
        _CONSUMER_NAME: consumer.name,
        _CONSUMER_UID: consumer.uid,
    }
    return _field(
        _STATUS, _field(_RESERVED_FOR, b"".join(_field(n, text.encode()) for n, text in fields.items()))
    )


def with_addition(stored: bytes, addition: bytes, resource_version: str) -> bytes:
    """The body of an update that succeeds only if the object still has this version."""
    addition += _field(_METADATA, _field(_RESOURCE_VERSION, resource_version.encode()))
    parts, position = [_MAGIC], len(_MAGIC)
    # Every field of the envelope is a tag of one byte, a length, and that many bytes.
    while position < len(stored):
        number, length, shift = stored[position] >> 3, 0, 0
        while shift == 0 or stored[position] & 0x80:
            position += 1
            length |= (stored[position] & 0x7F) << shift
            shift += 7
        content = stored[position + 1 : position + 1 + length]
        parts.append(_field(number, content + addition if number == _ENVELOPE_OBJECT else content))
        position += 1 + length
    return b"".join(parts)


def _field(number: int, content: bytes) -> bytes:
    head, length = [number << 3 | 2], len(content)
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + content
