"""Reading YAML and JSON files as people save them, within limits, with errors that say where."""

import contextlib
import difflib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from io import BufferedIOBase
from pathlib import Path
from typing import BinaryIO, TypeVar

import msgspec

from berth.model.base import InputError
from berth.model.yaml_values import TOO_DEEP, Repeat, yaml_values

T = TypeVar("T")

MAX_BYTES = 2 << 30
_CONFIGURATIONS = {
    r"kind\W+KubeSchedulerConfiguration": "a KubeSchedulerConfiguration",
    r"partitions\W": "a queue file",
    r"tiers\W": "Volcano's scheduler configuration",
}
_GZIP = b"\x1f\x8b"
_NOT_SPACE = re.compile(r"\S")
#: Longer JSON was written by a program, and is not searched for repeated keys.
_HANDWRITTEN = 64 << 10
# In these maps the API server reads null as an empty string. Anywhere else it means "not set".
_STRING_MAPS = ("labels", "annotations", "matchLabels", "nodeSelector")


class Document(msgspec.Struct, frozen=True, gc=False):
    #: The file and the position in it.
    place: str
    json: bytes | msgspec.Raw
    #: Keys that were given two different values, of which the last stands, as for kubectl.
    repeats: tuple[Repeat, ...] = ()

    @property
    def is_array(self) -> bool:
        return memoryview(self.json)[0] == ord("[")

    def decode(self, into: type[T]) -> T:
        try:
            try:
                return msgspec.json.decode(self.json, type=into)
            except msgspec.ValidationError:
                cleaned = _without_nulls(msgspec.json.decode(self.json))
                return msgspec.json.decode(msgspec.json.encode(cleaned), type=into)
        except (msgspec.ValidationError, RecursionError) as error:
            raise InputError(f"{self.place}: {_explained(error)}") from None

    def plain(self) -> object:
        """For configuration, where a repeated key is a mistake."""
        for repeat in self.repeats:
            raise InputError(str(repeat))
        return _without_nulls(msgspec.json.decode(self.json))


def read_file(path: Path, limit: int = MAX_BYTES, as_text: bool = False) -> list[Document]:
    try:
        _check_size(str(path), path.stat().st_size, limit)
        with path.open("rb") as stream:
            return read_stream(str(path), stream, limit, as_text)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def read_stream(
    name: str, stream: BinaryIO | BufferedIOBase, limit: int = MAX_BYTES, as_text: bool = False
) -> list[Document]:
    data = bytearray()
    while chunk := stream.read(1 << 20):
        data += chunk
        _check_size(name, len(data), limit)
    if data.startswith(_GZIP):
        raise InputError(f"{name}: is compressed; if it is a recording, only berth simulate replays it")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise InputError(f"{name}: byte {error.start} is not {error.encoding} text") from None
    del data
    return parse(name, text, as_text)


def parse(name: str, text: str, as_text: bool = False) -> list[Document]:
    """The documents that are not empty. `as_text` keeps numbers and booleans as they were typed."""
    try:
        # JSON is YAML too, but is read a hundred times faster as itself.
        if not as_text and re.match(r"\s*[{\[]", text):
            return [Document(name, msgspec.json.decode(text, type=msgspec.Raw), _repeats_in(name, text))]
    except (msgspec.DecodeError, RecursionError):
        with contextlib.suppress(ValueError, RecursionError):
            return list(_json_documents(name, text))
    return [
        Document(f"{name}:{line}", msgspec.json.encode(value), repeats)
        for line, value, repeats in yaml_values(name, text, as_text)
    ]


def convert_strictly(data: object, into: type[T], path: str = "") -> T:
    """For configuration, where an unknown field is a mistake. `path` locates `data` in its file."""
    _check_fields(data, msgspec.inspect.type_info(into), path)
    try:
        return msgspec.convert(data, into)
    except msgspec.ValidationError as error:
        raise InputError(_explained(error, path)) from None


def holdings(files: Mapping[str, str]) -> str:
    """What a ConfigMap's data is, to follow "a ConfigMap" in a message about the wrong one."""
    for key, text in files.items():
        for mark, what in _CONFIGURATIONS.items():
            if re.search(rf"^\W{{0,9}}{mark}", text, re.MULTILINE):
                return f" that holds {what} under the key {key}"
    return ""


def closest(word: str, known: Iterable[str]) -> str:
    """What a misspelt word may have meant; empty if nothing is near."""
    return next(iter(difflib.get_close_matches(word, sorted(set(known) - {word}), 1)), "")


def misspelt(word: str, known: Iterable[str]) -> str:
    """As `closest`, for where the word may well be right, and only unknown: a few letters may differ."""
    near = {each.lower(): each for each in known if abs(len(each) - len(word)) <= 3}
    return next((near[each] for each in difflib.get_close_matches(word.lower(), sorted(near), 1, 0.8)), "")


def suggestion(word: str, known: Iterable[str]) -> str:
    return f"; did you mean {close!r}?" if (close := closest(word, known)) else ""


def _check_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{name}: larger than the limit of {limit >> 20} MiB")


def _check_fields(data: object, expected: msgspec.inspect.Type, path: str) -> None:
    if isinstance(expected, msgspec.inspect.UnionType):
        for option in expected.types:
            _check_fields(data, option, path)
    elif isinstance(expected, msgspec.inspect.VarTupleType) and isinstance(data, list):
        for index, item in enumerate(data):
            _check_fields(item, expected.item_type, f"{path}[{index}]")
    elif isinstance(expected, msgspec.inspect.StructType) and isinstance(data, dict):
        fields = {field.encode_name: field.type for field in expected.fields}
        for key, value in data.items():
            where = f"{path}.{key}".lstrip(".")
            if key not in fields:
                raise InputError(f"unknown field {where!r}{suggestion(key, list(fields))}")
            _check_fields(value, fields[key], where)


def _explained(error: Exception, path: str = "") -> str:
    if isinstance(error, RecursionError):
        return TOO_DEEP
    cause, _, where = str(error).partition(" - at `$")
    where = f"{path}{where.rstrip('`')}".lstrip(".")
    if re.match(r"Expected `str`, got `(int|float|bool)`", cause):
        cause += "; put the value in quotes"
    return f"{where}: {cause}" if where else cause


def _without_nulls(data: object, key: str = "") -> object:
    if isinstance(data, list):
        return [_without_nulls(item) for item in data]
    if not isinstance(data, dict):
        return data
    if key in _STRING_MAPS:
        return {name: "" if value is None else value for name, value in data.items()}
    return {name: _without_nulls(value, name) for name, value in data.items() if value is not None}


def _json_documents(name: str, text: str) -> Iterator[Document]:
    """Objects one after another, as `jq '.items[]'` prints them."""
    decoder, end, line = json.JSONDecoder(), 0, 1
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", end, found.start())
        data, end = decoder.raw_decode(text, found.start())
        yield Document(f"{name}:{line}", msgspec.json.encode(data))
        line += text.count("\n", found.start(), end)


def _repeats_in(name: str, text: str) -> tuple[Repeat, ...]:
    found: list[Repeat] = []

    def mapping(pairs: list[tuple[str, object]]) -> dict[str, object]:
        last = dict(pairs)
        found.extend(Repeat(name, key) for key, value in pairs if value is not last[key] != value)
        return last

    if len(text) <= _HANDWRITTEN:
        json.loads(text, object_pairs_hook=mapping, parse_int=str)
    return tuple(found)
