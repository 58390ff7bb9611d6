"""The objects that a simulation starts from, out of files, folders and a cluster."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar, cast

from berth.model import api
from berth.model.base import ApiObject, InputError
from berth.model.documents import Document, read_file
from berth.model.kinds import NO_RIGHTS, Kind
from berth.simulate.expansion import Expander, Expansion
from berth.simulate.fields import Stray
from berth.simulate.kinds import TRAINING_RUNTIMES
from berth.simulate.reading import Reader, mention, named
from berth.simulate.remarks import Remarks
from berth.simulate.times import times_in
from berth.simulate.workloads.base import NotSimulatedError, PodSet, Workload
from berth.simulate.workloads.trainer import TrainJob

T = TypeVar("T", bound=ApiObject)

_SUFFIXES = (".yaml", ".yml", ".json")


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
    strays: Sequence[Stray] = ()
    #: For a workload: what it makes, and itself as a dialect reads it.
    expansion: Expansion | None = None
    as_parent: ApiObject | None = None

    @property
    def title(self) -> str:
        return f"{type(self.object).__name__} {self.object.metadata.key}"

    @property
    def pod_sets(self) -> list[PodSet]:
        return [each for each in self.expansion.parts if isinstance(each, PodSet)] if self.expansion else []

    @contextmanager
    def blamed(self) -> Iterator[ApiObject]:
        """Input errors raised within name this object and its place."""
        try:
            yield self.object
        except InputError as error:
            raise self.fault(str(error)) from None

    def fault(self, cause: str) -> InputError:
        return InputError(f"{self.place}: {self.title}: {cause}{mention(self.strays)}")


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
        yield from read_file(file) if file != path else or_empty_list(str(file), read_file(file))


def or_empty_list(name: str, documents: list[Document]) -> list[Document]:
    """An input that holds nothing, as a failed export leaves it, is then named as an empty list is."""
    return documents or [Document(name, b'{"apiVersion": "v1", "kind": "List", "items": []}')]


class Manifests:
    """Objects in the order given, each with a name, a UID and, if its kind has one, a namespace."""

    def __init__(self, documents: Iterable[Document], snapshot: Snapshot | None = None) -> None:
        """An object in the documents replaces the cluster's of the same name."""
        self.all: list[Manifest] = []
        self.is_live = snapshot is not None
        self.server_minor = snapshot.minor if snapshot else None
        self.unreadable = snapshot.unreadable if snapshot else {}
        #: What may make the result wrong, and the workloads whose pods are missing from it.
        self.remarks, self.not_simulated = Remarks(), Remarks()
        self._reader = Reader(self.remarks)
        self._by_type: dict[type[ApiObject], dict[str, Manifest]] = defaultdict(dict)
        for found in sorted(snapshot.objects, key=_age) if snapshot else ():
            metadata = found.metadata
            self.put(Manifest("the cluster", named(found, metadata.namespace, metadata.name), stored=True))
        for document in documents:
            for place, given, strays, as_parent in self._reader.read(document):
                self.put(manifest := Manifest(place, given, strays=strays, as_parent=as_parent))
                for each in strays:
                    self.remarks.add(place, manifest.title, str(each), each.topic)
        self._expand()

    @property
    def caveats(self) -> Iterator[str]:
        if ignored := sorted(self._reader.ignored.items()):
            yield f"ignored: {', '.join(f'{count} {kind}' for kind, count in ignored)}"
        unread = {
            kind: why
            for kind, why in self.unreadable.items()
            if self.of(TrainJob) or kind not in TRAINING_RUNTIMES
        }
        if kinds := [kind.plural for kind, why in unread.items() if why.startswith(NO_RIGHTS)]:
            yield f"going on as if there were no {', '.join(kinds)}, which this user may not list"
        yield from self.remarks
        yield from self.not_simulated

    @property
    def is_timed(self) -> bool:
        """Whether any pod that is not a cluster's says when it arrives, or for how long it runs."""
        return any(
            times_in(each.object.metadata)
            if isinstance(each.object, api.Pod)
            else any(times_in(pods.template.metadata) for pods in each.pod_sets)
            for each in self.all
            if not each.stored
        )

    def get(self, kind: type[T], key: str) -> T | None:
        found = self.find(kind, key)
        return cast(T, found.object) if found else None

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
            earlier.strays, earlier.as_parent = manifest.strays, manifest.as_parent
        elif earlier.object != found:
            raise manifest.fault(f"is defined differently at {earlier.place}")

    def of(self, kind: type[T]) -> list[T]:
        return [cast(T, each.object) for each in self._by_type[kind].values()]

    def _expand(self) -> None:
        if not (self._reader.strangers or any(issubclass(each, Workload) for each in self._by_type)):
            return
        expander = Expander((each.object.metadata for each in self.all), self)
        for place, namespace, stranger in self._reader.strangers:
            if expander.is_at_work(namespace, stranger):
                self._reader.ignored[stranger.kind] += 1
            else:
                kind = f"{stranger.kind} of {stranger.api_version}"
                why = f"not simulated: Berth does not know which pods a {kind} makes"
                self.not_simulated.add(place, f"{stranger.kind} {namespace}/{stranger.name}", why)
        for manifest in self.all:
            if isinstance(manifest.object, Workload):
                self._expand_one(manifest, manifest.object, expander)

    def _expand_one(self, manifest: Manifest, workload: Workload, expander: Expander) -> None:
        try:
            with manifest.blamed():
                expansion = manifest.expansion = expander.expand(workload)
        except NotSimulatedError as why:
            self.not_simulated.add(manifest.place, manifest.title, f"not simulated: {why}")
            return
        if expansion.idle:
            self.remarks.add(manifest.place, manifest.title, f"makes no pods, since {expansion.idle}")
        for path in expansion.left_out:
            self.remarks.add(manifest.place, manifest.title, f"no effect: {path}")


def _age(found: ApiObject) -> float:
    created = found.metadata.creation_timestamp
    return created.timestamp() if created else 0
