"""The last good queue file as it is stored, beside the history. Every later release must go on reading it."""

import base64
import gzip
import io
import zlib
from typing import Annotated

import msgspec

from berth.model.base import InputError, Wire
from berth.quota.stored_history import NewerFormatError

#: The key in the ConfigMap's `binaryData`.
KEY = "last-good-queues.json.gz"
VERSION = 1
#: What the history leaves of a ConfigMap, and how far that may unpack.
MAX_BYTES, _MAX_UNPACKED = 300 << 10, 32 << 20


class _Versioned(Wire):
    version: Annotated[int, msgspec.Meta(ge=1)]


class StoredQueues(_Versioned):
    #: The namespace and name of the ConfigMap that it came from.
    source: str
    #: The queue file, as JSON.
    file: str


def encode(source: str, file: str) -> str:
    packed = gzip.compress(msgspec.json.encode(StoredQueues(VERSION, source, file)), mtime=0)
    if len(packed) > MAX_BYTES:
        raise InputError(f"packed, the queue file is past the limit of {MAX_BYTES >> 10} KiB")
    return base64.b64encode(packed).decode()


def decode(text: str) -> StoredQueues:
    try:
        data = gzip.GzipFile(fileobj=io.BytesIO(base64.b64decode(text))).read(_MAX_UNPACKED)
        if (version := msgspec.json.decode(data, type=_Versioned).version) > VERSION:
            raise NewerFormatError(f"{KEY} has version {version}, and this release reads up to {VERSION}")
        return msgspec.json.decode(data, type=StoredQueues)
    except (OSError, EOFError, ValueError, zlib.error, msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{KEY}: {error}") from None
