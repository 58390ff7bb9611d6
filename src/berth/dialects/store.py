"""What the dialects know, and who has read which part of it, so that a change reaches just those readers."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")
V = TypeVar("V")

_Address = tuple[type, Hashable]


@dataclass(eq=False, slots=True)
class _Part:
    address: _Address
    of: Callable[[Any], object]
    value: Any
    readers: dict["Reader", None] = field(default_factory=dict)


class Reader:
    """A pod or a gang, whose meaning depends on what was read for it."""

    __slots__ = ("parts",)

    def __init__(self) -> None:
        self.parts: list[_Part] = []


@dataclass(frozen=True)
class _Listing:
    unreadable: str


def _whole(value: T) -> T:
    return value


class Store:
    """Objects by their type and key; and likewise whatever a dialect works out from several."""

    def __init__(self) -> None:
        #: The readers of what has changed since.
        self.stale: dict[Reader, None] = {}
        self._values: dict[type, dict[Hashable, Any]] = defaultdict(dict)
        self._parts: dict[_Address, dict[Callable[[Any], object], _Part]] = {}
        self._reader: Reader | None = None

    def all(self, kind: type[T]) -> Mapping[Any, T]:
        """This makes nobody a reader."""
        return self._values[kind]

    def get(self, kind: type[T], key: Hashable = "") -> T | None:
        return self.part(kind, key, _whole)

    def part(self, kind: type[T], key: Hashable, of: Callable[[T], V]) -> V | None:
        """`of` a value, or None without one. Its readers share one call, and hear only if it changes."""
        address = kind, key
        part = self._parts[address].get(of) if address in self._parts else None
        if part is None:
            found = self._values[kind].get(key)
            part = _Part(address, of, None if found is None else of(found))
        if self._reader and self._reader not in part.readers:
            self._parts.setdefault(address, {})[of] = part
            part.readers[self._reader] = None
            self._reader.parts.append(part)
        value: V | None = part.value
        return value

    def put(self, kind: type[T], key: Hashable, value: T | None) -> None:
        if value is None:
            self._values[kind].pop(key, None)
        else:
            self._values[kind][key] = value
        for part in self._parts.get((kind, key), {}).values():
            if (new := None if value is None else part.of(value)) != part.value:
                part.value = new
                self.stale |= part.readers

    def put_all(self, kind: type[T], values: Mapping[str, T]) -> None:
        """In place of all others."""
        for key in [*values, *[each for each in self._values[kind] if each not in values]]:
            self.put(kind, key, values.get(str(key)))

    def set_listed(self, kind: type, unreadable: str) -> bool:
        """Returns whether that is news."""
        before = self._values[_Listing].get(kind)
        self.put(_Listing, kind, listing := _Listing(unreadable))
        return bool(listing != before)

    def is_listed(self, kind: type) -> bool:
        return kind in self._values[_Listing]

    def why_unreadable(self, kind: type) -> str:
        """Empty for a kind that can be read."""
        listing = self.get(_Listing, kind)
        return listing.unreadable if listing else ""

    @contextmanager
    def read_by(self, reader: Reader) -> Iterator[None]:
        """In place of what it read before."""
        before, reader.parts, self._reader = reader.parts, [], reader
        self.stale.pop(reader, None)
        for part in before:
            del part.readers[reader]
        try:
            yield
        finally:
            self._reader = None
            for part in before:
                if not part.readers:
                    del self._parts[part.address][part.of]
                    if not self._parts[part.address]:
                        del self._parts[part.address]

    def forget(self, reader: Reader) -> None:
        with self.read_by(reader):
            pass
