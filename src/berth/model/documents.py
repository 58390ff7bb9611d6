"""Reading YAML and JSON files as people save them, within limits, with errors that say where."""

import contextlib
import difflib
import json
import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from typing import BinaryIO, TypeVar

import msgspec
import yaml

from berth.model.base import InputError

T = TypeVar("T")

MAX_BYTES = 2 << 30
MAX_DEPTH = 100
_NOT_SPACE = re.compile(r"\S")
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH}"
#: How many values a file's aliases may add, when written out.
MAX_ALIASED_VALUES = 5_000_000
# In these maps the API server reads null as an empty string. Anywhere else it means "not set".
_STRING_MAPS = ("labels", "annotations", "matchLabels", "nodeSelector")


@dataclass(frozen=True, slots=True)
class Document:
    #: The file and the position in it.
    place: str
    json: bytes | msgspec.Raw

    @property
    def is_array(self) -> bool:
        return memoryview(self.json)[0] == ord("[")

    def decode(self, into: type[T]) -> T:
        try:
            try:
                return msgspec.json.decode(self.json, type=into)
            except msgspec.ValidationError:
                return msgspec.json.decode(msgspec.json.encode(self.plain()), type=into)
        except (msgspec.ValidationError, RecursionError) as error:
            raise InputError(f"{self.place}: {_explained(error)}") from None

    def plain(self) -> object:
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
            return [Document(name, msgspec.json.decode(text, type=msgspec.Raw))]
    except (msgspec.DecodeError, RecursionError):
        with contextlib.suppress(ValueError, RecursionError):
            return list(_json_documents(name, text))
    try:
        _check_structure(name, text)
        return list(_yaml_documents(name, _TextLoader(text) if as_text else _Loader(text)))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"{name}:{mark.line + 1}:{mark.column + 1}" if mark else name
        raise InputError(f"{place}: {' '.join(filter(None, (error.problem, error.context)))}") from None
    except RecursionError:
        raise InputError(f"{name}: {_TOO_DEEP}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{name}: {str(error).splitlines()[0]}") from None


def convert_strictly(data: object, into: type[T], path: str = "") -> T:
    """For configuration, where an unknown field is a mistake. `path` locates `data` in its file."""
    _check_fields(data, msgspec.inspect.type_info(into), path)
    try:
        return msgspec.convert(data, into)
    except msgspec.ValidationError as error:
        raise InputError(_explained(error, path)) from None


def closest(word: str, known: Iterable[str]) -> str:
    """What a misspelt word may have meant; empty if nothing is near."""
    return next(iter(difflib.get_close_matches(word, sorted(set(known) - {word}), 1)), "")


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
        return _TOO_DEEP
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


class _Loader(yaml.CSafeLoader):
    """YAML as Kubernetes reads it: keys are text, and so are dates and base-60 numbers."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, object]:
        self.flatten_mapping(node)
        return {str(key.value): self.construct_object(value, deep) for key, value in node.value}

    def construct_text(self, node: yaml.ScalarNode) -> object:
        return node.value

    def construct_number(self, node: yaml.ScalarNode) -> object:
        with contextlib.suppress(ValueError):
            if ":" not in node.value:
                return (
                    self.construct_yaml_int(node)
                    if node.tag.endswith("int")
                    else self.construct_yaml_float(node)
                )
        return node.value


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_text)
_Loader.add_constructor("tag:yaml.org,2002:value", _Loader.construct_text)


class _TextLoader(_Loader):
    pass


for _tag in ("int", "float", "bool"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_text)


def _json_documents(name: str, text: str) -> Iterator[Document]:
    """Objects one after another, as `jq '.items[]'` prints them."""
    decoder, end, line = json.JSONDecoder(), 0, 1
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", end, found.start())
        data, end = decoder.raw_decode(text, found.start())
        yield Document(f"{name}:{line}", msgspec.json.encode(data))
        line += text.count("\n", found.start(), end)


def _yaml_documents(name: str, loader: _Loader) -> Iterator[Document]:
    while loader.check_node():
        node = loader.get_node()
        if node is not None and (data := loader.construct_document(node)) is not None:
            yield Document(f"{name}:{node.start_mark.line + 1}", msgspec.json.encode(data))


@dataclass(slots=True)
class _Collection:
    anchor: str | None
    values_before: int
    #: None for a sequence.
    keys: set[str] | None
    children: int = 0

    def take(self, child: yaml.NodeEvent) -> str:
        """Returns what is wrong with the child as a key, if anything."""
        self.children += 1
        if self.keys is None or self.children % 2 == 0 or isinstance(child, yaml.AliasEvent):
            return ""
        if not isinstance(child, yaml.ScalarEvent):
            return "a key must be plain text; is this a template that has not been rendered?"
        if child.value in self.keys and child.value != "<<":
            return f"{child.value!r} is given twice"
        self.keys.add(child.value)
        return ""


def _check_structure(name: str, text: str) -> None:
    """Run before anything is built, since building recurses, multiplies aliases and hides repeated keys."""
    sizes: dict[str | None, int] = {}
    unclosed: list[_Collection] = []
    values = aliased = 0
    for event in yaml.parse(text, yaml.CSafeLoader):
        problem = unclosed[-1].take(event) if unclosed and isinstance(event, yaml.NodeEvent) else ""
        if isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = size = 1 + len(event.value) // 64
            values += size
        elif isinstance(event, yaml.CollectionStartEvent):
            unclosed.append(
                _Collection(
                    event.anchor, values, set() if isinstance(event, yaml.MappingStartEvent) else None
                )
            )
            values += 1
            if len(unclosed) > MAX_DEPTH:
                problem = _TOO_DEEP
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = unclosed.pop()
            sizes[closed.anchor] = values - closed.values_before
        elif isinstance(event, yaml.AliasEvent):
            values += sizes.get(event.anchor, 0)
            aliased += sizes.get(event.anchor, 0)
            if any(each.anchor == event.anchor for each in unclosed):
                problem = f"alias *{event.anchor} is inside its own anchor"
            elif aliased > MAX_ALIASED_VALUES:
                problem = f"aliases expand to more than the limit of {MAX_ALIASED_VALUES:,} values"
        if problem:
            mark = event.start_mark
            raise InputError(f"{name}:{mark.line + 1}:{mark.column + 1}: {problem}" if mark else problem)
