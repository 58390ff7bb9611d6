"""Reads the objects in files, folders and streams."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar, cast

import msgspec
from msgspec.structs import replace

from berth.dialects.coscheduling import FINISHED_MEMBERS, POD_GROUPS
from berth.model.base import ApiObject, InputError, Wire
from berth.model.documents import Document, read_file
from berth.model.kinds import KINDS, NO_RIGHTS, NODES, PODS, Kind
from berth.simulate import objects
from berth.simulate.times import times_in

T = TypeVar("T", bound=ApiObject)

_SUFFIXES = (".yaml", ".yml", ".json")
_MAX_LIST_DEPTH = 10
_NO_ITEMS = msgspec.Raw(b"null")
#: What admission and the controllers apply to a new pod.
_FOR_NEW_PODS = (
    Kind(objects.PriorityClass, "scheduling.k8s.io/v1", "priorityclasses", namespaced=False),
    Kind(objects.RuntimeClass, "node.k8s.io/v1", "runtimeclasses", namespaced=False),
    Kind(objects.ResourceClaimTemplate, "resource.k8s.io/v1", "resourceclaimtemplates", optional=True),
    Kind(objects.LimitRange, "v1", "limitranges"),
)
#: What is read of a live cluster. Nodes and pods are the only kinds that it must let Berth list.
CLUSTER_KINDS = tuple(
    each if each in (NODES, PODS) else dataclasses.replace(each, needs_extra_rights=True)
    for each in (*KINDS, POD_GROUPS, FINISHED_MEMBERS, *_FOR_NEW_PODS)
)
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
        *_FOR_NEW_PODS,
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


@dataclass
class Snapshot:
    """What a live cluster holds."""

    objects: list[ApiObject] = field(default_factory=list)
    #: The kinds that it would not list, and why.
    unreadable: dict[Kind, str] = field(default_factory=dict)
    #: Its minor version, if it told.
    minor: int | None = None


@dataclass(slots=True)
class Manifest:
    place: str
    object: ApiObject
    #: It is from a live cluster, so admission and the controllers have had their say.
    stored: bool = False

    @contextmanager
    def blamed(self) -> Iterator[ApiObject]:
        """Input errors raised within name this object and its place."""
        try:
            yield self.object
        except InputError as error:
            raise self.fault(str(error)) from None

    def fault(self, cause: str) -> InputError:
        return InputError(f"{self.place}: {type(self.object).__name__} {self.object.metadata.key}: {cause}")


def files_at(path: Path) -> list[Path]:
    """A folder gives its YAML and JSON files, at any depth, in order of name. Hidden ones are left out."""
    if not path.is_dir():
        return [path]
    return [
        file
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() in _SUFFIXES
        and not file.is_dir()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]


def documents_at(path: Path) -> Iterator[Document]:
    if not (files := files_at(path)):
        raise InputError(f"{path}: has no {', '.join(_SUFFIXES)} files")
    for file in files:
        yield from read_file(file)


class Manifests:
    """Objects in the order given, each with a name, a UID and, if its kind has one, a namespace."""

    def __init__(self, documents: Iterable[Document], snapshot: Snapshot | None = None) -> None:
        """An object in the documents replaces the cluster's of the same name."""
        self.all: list[Manifest] = []
        self.is_live = snapshot is not None
        self.server_minor = snapshot.minor if snapshot else None
        self.unreadable = snapshot.unreadable if snapshot else {}
        #: How many objects of each kind were of no use to scheduling.
        self.ignored: Counter[str] = Counter()
        self._by_type: dict[type[ApiObject], dict[str, Manifest]] = defaultdict(dict)
        for found in sorted(snapshot.objects, key=_age) if snapshot else ():
            metadata = found.metadata
            self.put(Manifest("the cluster", _named(found, metadata.namespace, metadata.name), stored=True))
        for document in documents:
            self._read(document, _Header(), 0)

    @property
    def caveats(self) -> Iterator[str]:
        if ignored := sorted(self.ignored.items()):
            yield f"ignored: {', '.join(f'{count} {kind}' for kind, count in ignored)}"
        if kinds := [kind.plural for kind, why in self.unreadable.items() if why.startswith(NO_RIGHTS)]:
            yield f"going on as if there were no {', '.join(kinds)}, which this user may not list"

    @property
    def is_timed(self) -> bool:
        """Whether any pod that is not a cluster's says when it arrives, or for how long it runs."""
        given = (each.object for each in self.all if not each.stored)
        return any(
            times_in(each.metadata)
            or (isinstance(each, objects.Workload) and times_in(each.spec.template.metadata))
            for each in given
            if isinstance(each, PODS.type | objects.Workload)
        )

    def find(self, kind: type[ApiObject], key: str) -> Manifest | None:
        return self._by_type[kind].get(key)

    def remove(self, kind: type[ApiObject], key: str) -> None:
        if found := self._by_type[kind].pop(key, None):
            self.all = [each for each in self.all if each is not found]

    def put(self, manifest: Manifest) -> None:
        found = manifest.object
        earlier = self._by_type[type(found)].setdefault(found.metadata.key, manifest)
        if earlier is manifest:
            self.all.append(manifest)
        elif earlier.stored:
            earlier.place, earlier.object, earlier.stored = manifest.place, found, manifest.stored
        elif earlier.object != found:
            raise manifest.fault(f"is defined differently at {earlier.place}")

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
        for missing, value in (("kind", name), ("apiVersion", version)):
            if not value:
                raise InputError(f"{document.place}: not a Kubernetes object, since it has no {missing}")
        kind = _KINDS.get(name)
        group = version.rpartition("/")[0]
        if kind and (version == kind.api_version or version in kind.other_versions):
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
        self.put(Manifest(document.place, _named(found, namespace, name)))


def _named(found: ApiObject, namespace: str, name: str) -> ApiObject:
    """Names serve as UIDs, since an object copied from a cluster and renamed keeps its old UID."""
    metadata, key = found.metadata, f"{namespace}/{name}" if namespace else name
    owners = tuple([replace(each, uid=f"{namespace}/{each.name}") for each in metadata.owner_references])
    return replace(
        found, metadata=replace(metadata, name=name, namespace=namespace, uid=key, owner_references=owners)
    )


def _age(found: ApiObject) -> float:
    created = found.metadata.creation_timestamp
    return created.timestamp() if created else 0
