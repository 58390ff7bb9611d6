"""Turns documents into typed objects, and notes what in them is ignored."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from berth.model.base import ApiObject, InputError, Metadata, OwnerReference, Wire
from berth.model.documents import Document, misspelt
from berth.model.evictions import EVICTION, Event
from berth.model.jobs import JobRetries
from berth.model.yaml_values import TOO_DEEP
from berth.simulate.fields import Stray, strays
from berth.simulate.kinds import DIALECT_TYPES, FILE_TYPES, REQUIRED_VERSIONS, Readable
from berth.simulate.remarks import Remarks
from berth.simulate.workloads.builtin import Job

_MAX_LIST_DEPTH = 10
_NO_ITEMS = msgspec.Raw(b"null")
_LISTS = {"List", *[f"{name}List" for _, name in FILE_TYPES]}
#: They hold a pod template, but make no pods of it.
_TEMPLATE_KINDS = ("PodTemplate", "ControllerRevision", "Workload", "JobTemplate", "WorkflowTemplate")
_POLICY_GROUPS = ("kyverno.io", "gatekeeper.sh")


class _Header(Wire):
    api_version: str = ""
    kind: str = ""
    items: msgspec.Raw = _NO_ITEMS


class _Name(Wire):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""


class _Named(Wire):
    metadata: _Name = _Name()


class Found(NamedTuple):
    place: str
    object: ApiObject
    strays: list[Stray]
    #: For a workload: itself, as a dialect reads the parent of a pod.
    as_parent: ApiObject | None


class Stranger(NamedTuple):
    """An object of a kind that Berth does not read, and that seems to make pods."""

    place: str
    namespace: str
    reference: OwnerReference


class Reader:
    def __init__(self, remarks: Remarks) -> None:
        #: How many objects of each kind were of no use to scheduling.
        self.ignored: Counter[str] = Counter()
        self.strangers: list[Stranger] = []
        self._remarks = remarks
        self._seen: dict[str, int] = {}

    def read(self, document: Document) -> list[Found]:
        found: list[Found] = []
        try:
            self._read(document, _Header(), 0, found)
        except RecursionError:
            raise InputError(f"{document.place}: {TOO_DEEP}") from None
        return found

    def _read(self, document: Document, outer: _Header, depth: int, into: list[Found]) -> None:
        header = (
            _Header(kind="List", items=msgspec.Raw(document.json))
            if document.is_array
            else document.decode(_Header)
        )
        # The API server's own lists name the kind once, for all items.
        name = header.kind or outer.kind.removesuffix("List")
        version = header.api_version or outer.api_version
        known = FILE_TYPES.get((version, name))
        if known and known.type is Event and EVICTION not in document.decode(Event).metadata.annotations:
            known = None
        # As for kubectl, whatever has items is a list.
        is_list = not known and (name in _LISTS or Document("", header.items).is_array)
        for repeat in document.repeats:
            if is_list or known or repeat.joins_objects:
                self._remarks.add("", "", f"{repeat}; the last one counts")
        if known:
            into.append(found := self._found(document, known, version, name))
            if isinstance(found.object, Job):
                own = found.object.metadata
                metadata = Metadata(name=own.name, namespace=own.namespace, uid=own.uid)
                retries = replace(document.decode(JobRetries), metadata=metadata)
                into.append(Found(document.place, retries, [], None))
        elif is_list:
            if depth == _MAX_LIST_DEPTH:
                raise InputError(f"{document.place}: lists are nested deeper than the limit of {depth}")
            where = f"{document.place}: items"
            items = (
                [] if header.items == _NO_ITEMS else Document(where, header.items).decode(list[msgspec.Raw])
            )
            if not (items or depth):
                self._remarks.add("", document.place, "has no objects")
            for index, item in enumerate(items):
                self._read(Document(f"{where}[{index}]", item), header, depth + 1, into)
        else:
            self._skip(document, version, name)

    def _skip(self, document: Document, version: str, name: str) -> None:
        for missing, value in (("kind", name), ("apiVersion", version)):
            if not value:
                raise InputError(f"{document.place}: not a Kubernetes object, since it has no {missing}")
        group, required = version.rpartition("/")[0], REQUIRED_VERSIONS.get(name)
        if required and ("." not in group or group == required.rpartition("/")[0]):
            raise InputError(f"{document.place}: apiVersion: must be {required} for a {name}, not {version}")
        if not required and "." not in group and name.lower() in map(str.lower, REQUIRED_VERSIONS):
            raise InputError(f"{document.place}: kind: {name!r} has the wrong case")
        if meant := misspelt(name, [each for each, its in REQUIRED_VERSIONS.items() if its == version]):
            raise InputError(f"{document.place}: kind: {version} has no {name!r}; did you mean {meant!r}?")
        if name in _TEMPLATE_KINDS or group.endswith(_POLICY_GROUPS) or not _describes_pods(document):
            self.ignored[name] += 1
        else:
            given = _name_in(document)
            reference = OwnerReference(version, name, given.name or given.generate_name)
            self.strangers.append(Stranger(document.place, given.namespace or "default", reference))

    def _found(self, document: Document, kind: Readable, version: str, name: str) -> Found:
        unknown = strays(document, kind.type, version, name)
        parent = DIALECT_TYPES.get((version, name))
        try:
            found = document.decode(kind.type)
            as_parent = document.decode(parent.type) if parent and parent.type is not kind.type else None
        except InputError as error:
            cause = str(error).removeprefix(f"{document.place}: ")
            title = f"{name} {_name_in(document).name}".rstrip()
            raise InputError(f"{document.place}: {title}: {cause}{mention(unknown)}") from None
        metadata = found.metadata
        if not (metadata.name or metadata.generate_name):
            raise InputError(f"{document.place}: {name}: metadata.name is required{mention(unknown)}")
        own = metadata.name or f"{metadata.generate_name}{self._seen.get(name, 0)}"
        self._seen[name] = self._seen.get(name, 0) + 1
        namespace = (metadata.namespace or "default") if kind.namespaced else ""
        as_parent = as_parent and named(as_parent, namespace, own)
        return Found(document.place, named(found, namespace, own), unknown, as_parent)


def named(found: ApiObject, namespace: str, name: str) -> ApiObject:
    """Names serve as UIDs, since an object copied from a cluster and renamed keeps its old UID."""
    metadata, key = found.metadata, f"{namespace}/{name}" if namespace else name
    if owners := metadata.owner_references:
        owners = tuple([replace(each, uid=f"{namespace}/{each.name}") for each in owners])
    return replace(
        found, metadata=replace(metadata, name=name, namespace=namespace, uid=key, owner_references=owners)
    )


def mention(unknown: Sequence[Stray]) -> str:
    """For the end of an error, of which an unknown field may be the cause."""
    return f" (it has the {unknown[0]})" if unknown else ""


def _name_in(document: Document) -> _Name:
    with suppress(InputError):
        return document.decode(_Named).metadata
    return _Name()


def _describes_pods(document: Document) -> bool:
    unseen = [document.decode(dict[str, object]).get("spec")]
    while unseen:
        if isinstance(value := unseen.pop(), list):
            unseen += value
        elif isinstance(value, dict):
            many = value.get("containers")
            for each in many if isinstance(many, list) else map(value.get, ("container", "executor")):
                if isinstance(each, dict) and each.keys() & {"image", "resources", "cores"}:
                    return True
            unseen += value.values()
    return False
