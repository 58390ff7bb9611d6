"""Finds fields that are misspelt, misplaced or removed, in the parts of an object that Berth reads.

Kubernetes' own field names come from lightkube's models. Of other projects' kinds, only the fields that
Berth reads are known, so there it is only a near miss of one of those that is found.
"""

import contextlib
import importlib
import typing
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from berth.model import api, storage
from berth.model.base import Metadata
from berth.model.documents import Document, misspelt
from berth.simulate.workloads.builtin import JobSpec

#: The types that other projects' kinds take from Kubernetes.
_EMBEDDED: dict[type, tuple[str, str]] = {
    Metadata: ("meta_v1", "ObjectMeta"),
    JobSpec: ("batch_v1", "JobSpec"),
    api.PodTemplate: ("core_v1", "PodTemplateSpec"),
    api.PodSpec: ("core_v1", "PodSpec"),
    api.Container: ("core_v1", "Container"),
    api.Resources: ("core_v1", "ResourceRequirements"),
    api.Affinity: ("core_v1", "Affinity"),
    api.Toleration: ("core_v1", "Toleration"),
    api.Volume: ("core_v1", "Volume"),
    storage.ClaimSpec: ("core_v1", "PersistentVolumeClaimSpec"),
    storage.PersistentVolumeClaim: ("core_v1", "PersistentVolumeClaim"),
}
#: The commonest fields that Berth does not read. Input with no others spares the time to load the models.
_COMMON: dict[type, str] = {
    api.PodSpec: "dnsPolicy imagePullSecrets restartPolicy securityContext serviceAccountName",
    api.Container: "args command env envFrom imagePullPolicy livenessProbe readinessProbe securityContext",
    api.ContainerPort: "name",
    api.VolumeMount: "mountPath name readOnly subPath",
    api.Volume: "configMap emptyDir hostPath secret",
    JobSpec: "backoffLimit ttlSecondsAfterFinished",
}
_TYPE_FIELDS = ("apiVersion", "kind")
#: How many levels down a misplaced field's home is looked for.
_REACH = 4


class Stray(NamedTuple):
    path: str
    #: Follows the path in a message.
    hint: str
    #: Equal for the same mistake in another object.
    topic: object

    def __str__(self) -> str:
        return f"unknown field {self.path}{self.hint}"


@dataclass(frozen=True, eq=False)
class _Level:
    """One mapping within an object."""

    read: frozenset[str]
    known: frozenset[str]
    #: `known` has all of its fields.
    is_complete: bool
    #: The fields that are mappings, or lists of them; and those that are maps of them.
    inner: dict[str, "_Level"]
    maps: frozenset[str]

    @cached_property
    def strict(self) -> Any:
        """A type that a clean mapping decodes into. It clears most input at the speed of C."""
        names = {f"field{index}": name for index, name in enumerate(self.known)}
        fields = [(field, self._type_of(name), None) for field, name in names.items()]
        return msgspec.defstruct(
            "Level", fields, rename=names, forbid_unknown_fields=self.is_complete, gc=False
        )

    def clears(self, document: Document) -> bool:
        try:
            self._decoder.decode(document.json)
        except msgspec.ValidationError:
            return False
        return True

    @cached_property
    def _decoder(self) -> "msgspec.json.Decoder[object]":
        return msgspec.json.Decoder(self.strict)

    def _type_of(self, name: str) -> Any:
        if name not in self.inner:
            return msgspec.Raw
        each = self.inner[name].strict
        return dict[str, each] | None if name in self.maps else each | list[each] | None  # type: ignore[valid-type]


def strays(document: Document, own: type[Struct], api_version: str, kind: str) -> list[Stray]:
    """`own` is the type that Berth reads the document into."""
    if _common(own, _TYPE_FIELDS).clears(document):
        return []
    level = _root(own, api_version, kind)
    if level.is_complete and level.clears(document):
        return []
    return list(_strays(msgspec.json.decode(document.json), level, "", None))


def _strays(data: object, level: _Level, path: str, outer: _Level | None) -> Iterator[Stray]:
    if isinstance(data, list):
        for index, item in enumerate(data):
            if isinstance(item, dict):
                yield from _strays(item, level, f"{path}[{index}]", outer)
    if not isinstance(data, dict):
        return
    for key, value in data.items():
        if (key in level.known and key not in level.inner) or key in _TYPE_FIELDS:
            continue
        where = f"{path}.{key[:100]}".removeprefix(".")
        if key in level.maps:
            for name, item in value.items() if isinstance(value, dict) else ():
                yield from _strays(item, level.inner[key], f"{where}.{name}", level)
        elif key in level.inner:
            yield from _strays(value, level.inner[key], where, level)
        elif (meant := _meant(key, level)) and meant not in data:
            yield Stray(where, f"; did you mean {meant!r}?", (level, key))
        elif level.is_complete:
            wraps = isinstance(value, dict) and bool(value) and value.keys() <= level.read
            hint = "; what it holds belongs one level up" if wraps else _home(key, level, outer)
            yield Stray(where, hint, (level, key))


@lru_cache(maxsize=4096)
def _meant(key: str, level: _Level) -> str:
    if not level.is_complete:
        return misspelt(key, level.read)
    cut_short = (each for each in level.read if len(key) > len(each) / 2 and each.startswith(key))
    return misspelt(key, level.known) or min(cut_short, default="")


@lru_cache(maxsize=4096)
def _home(key: str, level: _Level, outer: _Level | None) -> str:
    if outer and key in outer.read:
        return "; it belongs one level up"
    below = list(level.inner.items())
    for _ in range(_REACH):
        if homes := [path for path, each in below if key in each.read]:
            return f"; it belongs under {homes[0]}"
        below = [(f"{path}.{name}", each) for path, above in below for name, each in above.inner.items()]
    return ", which has no effect unless a newer release knows it"


@cache
def _common(own: type[Struct], also: tuple[str, ...] = ()) -> _Level:
    mine = _fields(own)
    inner = {name: _common(each) for name, each in _mappings(mine).items()}
    known = frozenset((*mine, *also, *_COMMON.get(own, "").split()))
    return _Level(frozenset(mine), known, True, inner, frozenset(e for e in inner if _is_map(mine[e])))


@cache
def _root(own: type[Struct], api_version: str, kind: str) -> _Level:
    group, _, version = api_version.rpartition("/")
    is_built_in = "." not in group or group.endswith(".k8s.io")
    model = _model(f"{group.partition('.')[0] or 'core'}_{version}", kind) if is_built_in else None
    return _level(own, model, _TYPE_FIELDS)


@cache
def _level(own: type[Struct], model: type[Struct] | None, also: tuple[str, ...] = ()) -> _Level:
    model = model or next((_model(*_EMBEDDED[each]) for each in own.__mro__ if each in _EMBEDDED), None)
    mine, theirs = _fields(own), _fields(model) if model else {}
    inner = {name: _level(each, _struct_in(theirs.get(name))) for name, each in _mappings(mine).items()}
    maps = frozenset(name for name in inner if _is_map(mine[name]))
    return _Level(frozenset(mine), frozenset((*mine, *theirs, *also)), model is not None, inner, maps)


def _model(module: str, name: str) -> type[Struct] | None:
    """None for an alpha version that the newest release has dropped."""
    with contextlib.suppress(ModuleNotFoundError):
        return getattr(importlib.import_module(f"lightkube.models.{module}"), name, None)
    return None


def _fields(struct: type[Struct]) -> dict[str, object]:
    return {each.encode_name: each.type for each in msgspec.structs.fields(struct)}


def _mappings(fields: dict[str, object]) -> dict[str, type[Struct]]:
    """Those within which Berth reads something."""
    found = {name: _struct_in(hint) for name, hint in fields.items()}
    return {name: each for name, each in found.items() if each and each.__struct_fields__}


def _struct_in(hint: object) -> type[Struct] | None:
    if isinstance(hint, type) and issubclass(hint, Struct):
        return hint
    return next(filter(None, map(_struct_in, typing.get_args(hint))), None)


def _is_map(hint: object) -> bool:
    return typing.get_origin(hint) is dict or any(map(_is_map, typing.get_args(hint)))
