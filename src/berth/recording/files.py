"""A recording on disk: whole gzip members, one after another, so that an unfinished write spoils no other."""

import contextlib
import fcntl
import gzip
import os
import zlib
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO, Self

import msgspec

from berth.model.base import InputError
from berth.recording import lines
from berth.recording.lines import FORMAT, VERSION, Line

#: The API server stores no object of over 1.5 MiB.
MAX_LINE = 16 << 20
#: So much of a file's start tells whether it is a recording.
HEAD = 4096
_GZIP, _GZIP_WINDOW = b"\x1f\x8b", 31
_CHUNK, _MEMBER = 1 << 14, 1 << 20
# The year 5000.
_LAST_TIME = 1e11


class _Version(msgspec.Struct):
    format: str = ""
    version: int = VERSION


def is_recording(head: bytes) -> bool:
    """Compressed or not."""
    if head.startswith(_GZIP):
        with contextlib.suppress(zlib.error):
            head = zlib.decompressobj(_GZIP_WINDOW).decompress(head, HEAD)
    first = head.partition(b"\n")[0]
    return first.startswith(b"{") and f'"{FORMAT}"'.encode() in first and b'"started"' in first


class Reader:
    """Several may read one stream at once."""

    def __init__(self, name: str, stream: BinaryIO) -> None:
        self.name = name
        #: Once it has been read through: where the last whole member ends, and how many bytes follow.
        self.whole = self.torn = 0
        self._descriptor = stream.fileno()
        self.is_compressed = os.pread(self._descriptor, len(_GZIP), 0) == _GZIP

    def lines(self, most: int | None = None) -> Iterator[Line]:
        """Up to the first that was not written whole."""
        time = 0.0
        for number, text in enumerate(islice(self._texts(), most), 1):
            try:
                line = lines.decoder.decode(text)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                self._check_version(text)
                raise InputError(f"{self.name}:{number}: {error}") from None
            if isinstance(line, lines.Started):
                self._check_version(text)
            if not time <= line.time < _LAST_TIME:
                raise InputError(f"{self.name}:{number}: its time is out of order or out of range")
            time = line.time
            yield line

    def measure(self) -> None:
        for _ in self._unpacked():
            pass

    def _check_version(self, text: bytes) -> None:
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            found = msgspec.json.decode(text, type=_Version)
            if found.format == FORMAT and found.version > VERSION:
                raise InputError(
                    f"{self.name}: has format version {found.version}, and this Berth reads up to {VERSION}"
                )

    def _texts(self) -> Iterator[bytes]:
        rest = b""
        for data in self._unpacked() if self.is_compressed else self._chunks():
            *whole, rest = (rest + data).split(b"\n")
            if len(rest) > MAX_LINE:
                raise InputError(f"{self.name}: a line is longer than the limit of {MAX_LINE >> 20} MiB")
            yield from filter(bytes.strip, whole)
        self.torn = self.torn or len(rest)

    def _chunks(self, size: int = _MEMBER) -> Iterator[bytes]:
        position = 0
        while chunk := os.pread(self._descriptor, size, position):
            position += len(chunk)
            yield chunk

    def _unpacked(self) -> Iterator[bytes]:
        member, position, self.whole = zlib.decompressobj(_GZIP_WINDOW), 0, 0
        for data in self._chunks(_CHUNK):
            position += len(data)
            while data:
                try:
                    # One chunk cannot unpack to more than about 16 MiB.
                    yield member.decompress(data)
                except zlib.error:
                    self.torn = os.fstat(self._descriptor).st_size - self.whole
                    return
                data = member.unused_data
                if member.eof:
                    member, self.whole = zlib.decompressobj(_GZIP_WINDOW), position - len(data)
        self.torn = position - self.whole


class WriteError(Exception):
    """The file is as it was after the last write that succeeded."""


class Appender:
    """Opens a recording to go on with it, or makes one. It never writes to a file that is anything else."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            if path.exists() and not path.is_file():
                raise InputError(f"{path}: is not a regular file")
            self._stream = open(path, "a+b", buffering=0, opener=private)  # noqa: SIM115
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        self.reader = Reader(str(path), self._stream)
        #: How many bytes it has, and how many of an unfinished write were cut off.
        self.size = self.dropped = 0

    def __enter__(self) -> Self:
        try:
            self._take_over()
        except BaseException:
            self._stream.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if not self.size:
            self.path.unlink(missing_ok=True)
        self._stream.close()

    def write(self, some: Iterable[Line]) -> None:
        text = bytearray()
        for line in some:
            text += lines.encode(line) + b"\n"
            if len(text) >= _MEMBER:
                self._append(text)
                text.clear()
        if text:
            self._append(text)

    def sync(self) -> None:
        try:
            os.fsync(self._stream.fileno())
        except OSError as error:
            raise WriteError(f"{self.path}: {error.strerror}") from None

    def _take_over(self) -> None:
        reader, descriptor = self.reader, self._stream.fileno()
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{self.path}: another berth record is writing to it") from None
        if (head := os.pread(descriptor, HEAD, 0)) and not (reader.is_compressed and is_recording(head)):
            raise InputError(f"{self.path}: exists, and is not a file that berth record wrote")
        reader.measure()
        if reader.torn > _MEMBER:
            raise InputError(f"{self.path}: is damaged after byte {reader.whole:,}; record to another file")
        self.size, self.dropped, reader.is_compressed = reader.whole, reader.torn, True
        self._stream.truncate(self.size)

    def _append(self, text: bytearray) -> None:
        member = memoryview(gzip.compress(text, 6, mtime=0))
        try:
            written = 0
            while written < len(member):
                written += self._stream.write(member[written:])
        except OSError as error:
            with contextlib.suppress(OSError):
                self._stream.truncate(self.size)
            raise WriteError(f"{self.path}: {error.strerror}") from None
        self.size += len(member)


def private(path: str, flags: int) -> int:
    """Opens a file that, if it is new, only its owner can read."""
    return os.open(path, flags, 0o600)
