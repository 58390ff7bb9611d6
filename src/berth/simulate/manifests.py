"""Reads the objects in files, folders and streams."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, cast

import msgspec
from msgspec.structs import replace

from berth.dialects.coscheduling import POD_GROUPS
from berth.model.base import ApiObject, InputError, Wire
from berth.model.documents import Document, read_file
from berth.model.kinds import KINDS, Kind
from berth.simulate import objects

T = TypeVar("T", bound=ApiObject)

_SUFFIXES = (".yaml", ".yml", ".json")
_MAX_LIST_DEPTH = 10
_NO_ITEMS = msgspec.Raw(b"null")
_KINDS = {
    kind.name: kind
    for kind in (
        *KINDS,
        POD_GROUPS,
        Kind(objects.Deployment, "apps/v1", "deployments"),
        Kind(objects.ReplicaSet, "apps/v1", "replicasets"),
        Kind(objects.StatefulSet, "apps/v1", "statefulsets"),
        Kind(objects.DaemonSet, "apps/v1", "daemonsets"),
        Kind(objects.Job, "batch/v1", "jobs"),
        Kind(objects.PriorityClass, "scheduling.k8s.io/v1", "priorityclasses", namespaced=False),
        Kind(objects.RuntimeClass, "node.k8s.io/v1", "runtimeclasses", namespaced=False),
        Kind(objects.ResourceClaimTemplate, "resource.k8s.io/v1", "resourceclaimtemplates"),
        Kind(objects.LimitRange, "v1", "limitranges"),
        Kind(objects.PodDisruptionBudget, "policy/v1", "poddisruptionbudgets"),
    )
}


class _Header(Wire):
    api_version: str = ""
    kind: str = ""
    items: msgspec.Raw = _NO_ITEMS


class _Name(Wire):
    name: str = ""


class _Named(Wire):
    metadata: _Name = _Name()


@dataclass(slots=True)
class Manifest:
    place: str
    object: ApiObject

    @contextmanager
    def blamed(self) -> Iterator[ApiObject]:
        """Input errors raised within name this object and its place."""
        try:
            yield self.object
        except InputError as error:
            raise self.fault(str(error)) from None

    def fault(self, cause: str) -> InputError:
        return InputError(f"{self.place}: {type(self.object).__name__} {self.object.metadata.key}: {cause}")


def documents_at(path: Path) -> Iterator[Document]:
    """A folder gives its YAML and JSON files, at any depth, in order of name. Hidden ones are left out."""
    if not path.is_dir():
        yield from read_file(path)
        return
    files = [
        file
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() in _SUFFIXES
        and not file.is_dir()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    if not files:
        raise InputError(f"{path}: has no {', '.join(_SUFFIXES)} files")
    for file in files:
        yield from read_file(file)


class Manifests:
    """Objects in the order given, each with a name, a UID and, if its kind has one, a namespace."""

    def __init__(self, documents: Iterable[Document]) -> None:
        self.all: list[Manifest] = []
        #: How many objects of each kind were of no use to scheduling.
        self.ignored: Counter[str] = Counter()
        self._by_type: dict[type[ApiObject], dict[str, Manifest]] = defaultdict(dict)
        for document in documents:
            self._read(document, _Header(), 0)

    def of(self, kind: type[T]) -> list[T]:
        return [cast(T, each.object) for each in self._by_type[kind].values()]

    def _read(self, document: Document, outer: _Header, depth: int) -> None:
        header = (
            _Header(kind="List", items=msgspec.Raw(document.json))
            if document.is_array
            else document.decode(_Header)
        )
        # The API server's own lists name the kind once, for all items.
        name, version = (
            header.kind or outer.kind.removesuffix("List"),
            header.api_version or outer.api_version,
        )
        if name == "List" or (name.endswith("List") and name.removesuffix("List") in _KINDS):
            if depth == _MAX_LIST_DEPTH:
                raise InputError(f"{document.place}: lists are nested deeper than the limit of {depth}")
            items = Document(f"{document.place}: items", header.items)
            for index, item in enumerate(
                () if header.items == _NO_ITEMS else items.decode(list[msgspec.Raw])
            ):
                self._read(Document(f"{document.place}: items[{index}]", item), header, depth + 1)
            return
        for field, value in (("kind", name), ("apiVersion", version)):
            if not value:
                raise InputError(f"{document.place}: not a Kubernetes object, since it has no {field}")
        kind = _KINDS.get(name)
        group = version.rpartition("/")[0]
        if kind and version == kind.api_version:
            self._add(document, kind)
        elif kind and ("." not in group or group == kind.api_version.rpartition("/")[0]):
            raise InputError(
                f"{document.place}: apiVersion: must be {kind.api_version} for a {name}, not {version}"
            )
        elif not kind and "." not in group and name.lower() in map(str.lower, _KINDS):
            raise InputError(f"{document.place}: kind: {name!r} has the wrong case")
        else:
            self.ignored[name] += 1

    def _add(self, document: Document, kind: Kind) -> None:
        try:
            found = document.decode(kind.type)
        except InputError:
            named = f"{document.place}: {kind.name} {document.decode(_Named).metadata.name}".rstrip()
            found = Document(named, document.json).decode(kind.type)
        metadata, known = found.metadata, self._by_type[kind.type]
        if not (metadata.name or metadata.generate_name):
            raise InputError(f"{document.place}: {kind.name}: metadata.name is required")
        name = metadata.name or f"{metadata.generate_name}{len(known)}"
        namespace = (metadata.namespace or "default") if kind.namespaced else ""
        key = f"{namespace}/{name}" if namespace else name
        # Names serve as UIDs, since an object copied from a cluster and renamed keeps its old UID.
        owners = tuple([replace(each, uid=f"{namespace}/{each.name}") for each in metadata.owner_references])
        found = replace(
            found,
            metadata=replace(metadata, name=name, namespace=namespace, uid=key, owner_references=owners),
        )
        manifest = Manifest(document.place, found)
        earlier = known.setdefault(key, manifest)
        if earlier is manifest:
            self.all.append(manifest)
        elif earlier.object != found:
            raise manifest.fault(f"is defined differently at {earlier.place}")
