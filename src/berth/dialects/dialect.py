"""What a dialect is: the kinds that it follows, what it reads in them and in pods, and what it writes."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal, TypeVar

from msgspec.structs import replace

from berth.dialects.formats import Formats
from berth.dialects.store import Store
from berth.engine.actions import Report, ShowGang
from berth.engine.changes import Change
from berth.engine.inspect import View
from berth.model import api
from berth.model.base import ApiObject, InputError, Metadata
from berth.model.gangs import Description, GangDefinition, GangSpec, Rank, Subgroup
from berth.model.kinds import Kind
from berth.model.queues import Enrolment

T = TypeVar("T", bound=ApiObject)


class Foreign(ApiObject):
    """An object of another project's."""

    def check(self) -> None:
        """Raises InputError if it cannot be used."""


@dataclass(frozen=True, slots=True)
class Definer:
    """Works out a gang's definition from the store. Members that have equal ones share the work."""

    define: Callable[..., GangDefinition]
    arguments: tuple[Hashable, ...]


@dataclass(slots=True)
class Reading:
    """What the dialects make of one pod. Each adds to it in turn."""

    #: As the engine is to see it.
    pod: api.Pod
    is_ours: bool
    #: Its gang's key. A gang has a definer unless its pods describe it.
    gang: str = ""
    definer: Definer | None = None
    description: Description | None = None
    role: str = ""
    rank: Rank | None = None
    subgroups: tuple[Subgroup, ...] = ()
    #: Why its gang must wait.
    fault: str = ""
    #: The queue that it names in a format other than YuniKorn's, until a dialect honours that; and the mark.
    foreign_queue: str = ""
    queue_mark: str = ""
    enrolment: Enrolment | None = None
    #: What it asks for and will not get.
    warnings: list[str] = field(default_factory=list)

    def join(self, name: str, define: Callable[..., GangDefinition], *arguments: Hashable) -> None:
        """The name must be one that no other format gives."""
        self.gang, self.definer = f"{self.pod.metadata.namespace}/{name}", Definer(define, arguments)

    def key_of(self, name: str) -> str:
        """For an object in the pod's namespace."""
        return f"{self.pod.metadata.namespace}/{name}"

    def amend(self, **fields: object) -> None:
        """Changes the pod's spec."""
        self.pod = replace(self.pod, spec=replace(self.pod.spec, **fields))


@dataclass(frozen=True, slots=True)
class Write:
    kind: type[ApiObject]
    target: Metadata
    #: Without its metadata.
    body: Mapping[str, object]
    #: A merge patch of the status or of the object, a strategic one of the status, or a new object.
    how: Literal["status", "object", "strategic status", "create"] = "status"


class Dialect:
    #: The kinds that it follows. The store has their objects.
    kinds: ClassVar[tuple[Kind, ...]] = ()
    #: The engine's own kinds of which it hears too.
    overhears: ClassVar[tuple[type[ApiObject], ...]] = ()
    #: It has nothing to say of a pod with none of these labels and annotations, unless it reads all.
    marks: ClassVar[frozenset[str]] = frozenset()
    reads_all_pods: ClassVar[bool] = False

    def __init__(self, store: Store, view: View, formats: Formats) -> None:
        self.store = store
        self.view = view
        self.formats = formats
        #: What there is to tell the operator, until it has been taken.
        self.notices: dict[str, None] = {}

    def changed(self, kind: type[ApiObject], key: str, found: ApiObject | None) -> Iterable[Change]:
        """An object has come, changed or gone."""
        return ()

    def listed(self, kind: type[ApiObject]) -> Iterable[Change]:
        """All of a kind has been seen for the first time, or whether it can be read has changed."""
        return ()

    def declared_by(self, kind: type[ApiObject], key: str) -> tuple[str, Definer] | None:
        """The key and the definer of the gang that such an object is, even while it has no pods."""
        return None

    def read(self, reading: Reading) -> None:
        """It is asked again whenever anything changes that it took from the store."""

    def note(self, action: ShowGang | Report) -> None:
        """The engine has said something about a gang, or about one of its members."""

    def writes(self, now: float, served: Mapping[type[ApiObject], Kind]) -> Iterable[Write]:
        """What has fallen due since it was last asked. Only the leader of a `berth run` asks."""
        return ()

    def join_declared(self, reading: Reading, kind: type[ApiObject], name: str) -> None:
        reading.gang, reading.definer = self.declared_by(kind, reading.key_of(name)) or ("", None)

    def defined_by(self, kind: type[T], key: str, spec_of: Callable[[T], GangSpec]) -> GangDefinition:
        if (found := self.store.get(kind, key)) is None:
            return GangDefinition(kind.__name__, fault=self.store.why_unreadable(kind))
        try:
            return GangDefinition(kind.__name__, found, spec_of(found))
        except InputError as error:
            return GangDefinition(kind.__name__, found, fault=str(error))
