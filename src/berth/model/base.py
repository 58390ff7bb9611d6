"""Base classes and the metadata that every Kubernetes object has."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import dataclass_transform

from msgspec import Struct, field


class InputError(Exception):
    """Something that a user supplied cannot be used. The message says where and why."""


@contextmanager
def at(place: str) -> Iterator[None]:
    """Puts the place in front of the message of any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


# The decorators tell type checkers that subclasses are frozen too.
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Wire(Struct, rename="camel", frozen=True, gc=False, omit_defaults=True):
    """Part of an API object, with only the fields that Berth reads. Never write one back whole.

    Enumerations are plain strings, so that an object from a newer release still decodes.
    """


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Setting(Struct, rename="camel", frozen=True, omit_defaults=True):
    """Part of a configuration file, with every field that it may have."""


@dataclass_transform(frozen_default=True)
class Result(Struct, rename="camel", frozen=True):
    """Part of a command's JSON output. Programs read it, so a field is never renamed or dropped."""


@dataclass_transform(frozen_default=True)
class Value(Struct, frozen=True, gc=False, cache_hash=True):
    """An immutable value that can key a cache."""


class OwnerReference(Wire):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Wire):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[OwnerReference, ...] = ()

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None


class ApiObject(Wire):
    metadata: Metadata = Metadata()

    @property
    def key(self) -> str:
        """What tells this object from the others of its kind."""
        return self.metadata.key
