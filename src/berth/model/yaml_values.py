"""YAML as kubectl reads it, within limits.

Values are built straight from the parser's events. PyYAML's own composer recurses, hides repeated keys,
and refuses reused anchors and unknown tags, which kubectl takes.
"""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import yaml
from yaml.constructor import SafeConstructor
from yaml.resolver import Resolver

from berth.model.base import InputError

MAX_DEPTH = 100
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH}"
#: How many values a file's aliases may add, when written out.
MAX_ALIASED_VALUES = 5_000_000
_COMMENT = re.compile("^[ \t]*//", re.MULTILINE)
_ODD_SPACE = re.compile("^ *\xa0|[:-]\xa0", re.MULTILINE)
_LONGEST_NUMBER = 100
_RESOLVER, _CONSTRUCTOR = Resolver(), SafeConstructor()
_TYPES = {
    "tag:yaml.org,2002:bool": _CONSTRUCTOR.construct_yaml_bool,
    "tag:yaml.org,2002:int": _CONSTRUCTOR.construct_yaml_int,
    "tag:yaml.org,2002:float": _CONSTRUCTOR.construct_yaml_float,
    "tag:yaml.org,2002:null": _CONSTRUCTOR.construct_yaml_null,
}


@dataclass(frozen=True, slots=True)
class Repeat:
    place: str
    key: str
    #: It is an object's own `kind` or `metadata`, so that a whole object may be lost.
    joins_objects: bool = False

    def __str__(self) -> str:
        hint = ", as if a --- were missing" * self.joins_objects
        return f"{self.place}: {self.key!r} is given twice{hint}"


def yaml_values(name: str, text: str, as_text: bool) -> Iterator[tuple[int, object, tuple[Repeat, ...]]]:
    """The line, value and repeated keys of each document that is not empty."""
    try:
        yield from _Builder(name, as_text).documents(text)
    except yaml.MarkedYAMLError as error:
        mark, cause = error.problem_mark, " ".join(filter(None, (error.problem, error.context)))
        if mark is None:
            raise InputError(f"{name}: {cause}") from None
        line = "".join(text.split("\n", mark.line + 1)[mark.line : mark.line + 1])
        if line[mark.column :].startswith("\t") or line.lstrip(" ").startswith("\t"):
            cause = "a tab is used to indent, and YAML allows only spaces"
        elif line.startswith("```"):
            cause = "this is a Markdown fence, and not YAML"
        elif comment := _COMMENT.search(text, 0, mark.index):
            number = text.count("\n", 0, comment.start()) + 1
            cause += f"; line {number} has //, which begins a comment in neither JSON nor YAML"
        elif odd := _ODD_SPACE.search(text):
            number = text.count("\n", 0, odd.start()) + 1
            cause += f"; line {number} has a no-break space, which YAML does not take for a space"
        raise InputError(f"{name}:{mark.line + 1}:{mark.column + 1}: {cause}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{name}: {str(error).splitlines()[0]}") from None


@lru_cache(maxsize=8192)
def _typed(text: str, tag: str | None) -> object:
    """Dates, base-60 numbers and values with unknown tags stay text."""
    tag = tag or _RESOLVER.resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
    with contextlib.suppress(ValueError, LookupError):
        if ":" not in text:
            return _TYPES[tag](yaml.ScalarNode(tag, text))
    return text


@dataclass(slots=True)
class _Collection:
    start: yaml.CollectionStartEvent
    items: list[object] | dict[str, object]
    values_before: int
    #: In a mapping, the key whose value comes next.
    key: yaml.ScalarEvent | None = None
    #: What `<<` has brought in.
    merged: dict[str, object] | None = None


class _Builder:
    def __init__(self, name: str, as_text: bool) -> None:
        self._name, self._as_text = name, as_text
        self._unclosed: list[_Collection] = []
        #: Each one's event, value and size. None while it is still open.
        self._anchors: dict[str | None, tuple[yaml.NodeEvent, object, int] | None] = {}
        self._repeats: list[Repeat] = []
        self._values = self._aliased = 0

    def documents(self, text: str) -> Iterator[tuple[int, object, tuple[Repeat, ...]]]:
        node: yaml.NodeEvent
        for event in iter(yaml.CSafeLoader(text).get_event, None):
            before = self._values
            if isinstance(event, yaml.ScalarEvent):
                self._values += 1 + len(event.value) // 64
                node, value = event, self._scalar(event)
            elif isinstance(event, yaml.CollectionStartEvent):
                self._open(event)
                continue
            elif isinstance(event, yaml.CollectionEndEvent):
                closed = self._unclosed.pop()
                node, value, before = closed.start, closed.items, closed.values_before
                if closed.merged and isinstance(value, dict):
                    value = closed.merged | value
            elif isinstance(event, yaml.AliasEvent):
                node, value = self._follow(event)
            else:
                self._anchors.clear()
                continue
            if node.anchor:
                self._anchors[node.anchor] = node, value, self._values - before
            if self._unclosed:
                self._add(self._unclosed[-1], node, value)
            elif value is not None and node.start_mark:
                yield node.start_mark.line + 1, value, tuple(self._repeats)
                self._repeats.clear()

    def _scalar(self, event: yaml.ScalarEvent) -> object:
        if (event.style and not event.tag) or len(event.value) > _LONGEST_NUMBER:
            return event.value
        value = _typed(event.value, event.tag)
        return event.value if self._as_text and value is not None else value

    def _open(self, event: yaml.CollectionStartEvent) -> None:
        if len(self._unclosed) == MAX_DEPTH:
            raise InputError(f"{self._place(event)}: {TOO_DEEP}")
        is_mapping = isinstance(event, yaml.MappingStartEvent)
        self._unclosed.append(_Collection(event, {} if is_mapping else [], self._values))
        self._values += 1
        if event.anchor:
            self._anchors[event.anchor] = None

    def _follow(self, alias: yaml.AliasEvent) -> tuple[yaml.NodeEvent, object]:
        if (found := self._anchors.get(alias.anchor)) is None:
            fault = "is inside its own anchor" if alias.anchor in self._anchors else "has no anchor"
            raise InputError(f"{self._place(alias)}: alias *{alias.anchor} {fault}")
        node, value, size = found
        self._values += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            fault = f"aliases expand to more than the limit of {MAX_ALIASED_VALUES:,} values"
            raise InputError(f"{self._place(alias)}: {fault}")
        return node, value

    def _add(self, parent: _Collection, node: yaml.NodeEvent, value: object) -> None:
        items, key = parent.items, parent.key
        if isinstance(items, list):
            items.append(value)
        elif key is None:
            if not isinstance(node, yaml.ScalarEvent):
                fault = "a key must be plain text; is this a template that has not been rendered?"
                raise InputError(f"{self._place(node)}: {fault}")
            parent.key = node
        elif key.value == "<<" and not key.style:
            parent.key, parent.merged = None, (parent.merged or {}) | self._to_merge(key, value)
        else:
            if key.value in items and items[key.value] != value:
                joins = len(self._unclosed) == 1 and key.value in ("kind", "metadata")
                self._repeats.append(Repeat(self._place(key), key.value, joins))
            parent.key, items[key.value] = None, value

    def _to_merge(self, key: yaml.ScalarEvent, value: object) -> dict[str, object]:
        merged: dict[str, object] = {}
        for each in reversed(value) if isinstance(value, list) else [value]:
            if not isinstance(each, dict):
                raise InputError(f"{self._place(key)}: << needs a mapping, or a list of mappings")
            merged |= each
        return merged

    def _place(self, event: yaml.Event) -> str:
        mark = event.start_mark
        return f"{self._name}:{mark.line + 1}:{mark.column + 1}" if mark else self._name
