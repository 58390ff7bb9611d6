"""What a workload is to a simulation: sets of pods, and the objects that are made with them."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, Protocol, TypeVar

from msgspec.structs import replace

from berth.model import api
from berth.model.base import ApiObject, InputError, Metadata, OwnerReference, Wire
from berth.model.storage import PersistentVolumeClaim
from berth.simulate.start_order import Milestone
from berth.simulate.times import times_in

T = TypeVar("T", bound=ApiObject)

#: How many pods all the workloads together may ask for.
MAX_PODS = 1_000_000
#: How many Jobs or groups one workload may be made of.
MAX_GROUPS = 20_000
SUSPENDED, FINISHED = "suspended", "finished"


class NoPodsError(Exception):
    """The workload's controller would make no pods. The message, such as "suspended", says why."""


class NotSimulatedError(Exception):
    """It would make pods, and the input does not tell which."""


@dataclass(frozen=True)
class After:
    """What a controller waits for before it makes some pods."""

    milestones: tuple[Milestone, ...]
    #: Follows "once".
    text: str
    #: One of the milestones is enough.
    any: bool = False


@dataclass(frozen=True)
class PodSet:
    """Pods that one controller makes from one template."""

    owner: OwnerReference
    template: api.PodTemplate
    #: Where the template is in the manifest.
    path: str
    indexes: range
    #: A pod's name, and the labels and annotations that are its own.
    identity: Callable[[int], Metadata]
    #: The pods that follow, one for each of the first stage's pods that succeeds.
    successors: range = range(0)
    #: Each pod gets a claim from each.
    claim_templates: tuple[PersistentVolumeClaim, ...] = ()
    #: The names by which milestones count these pods. They are the workload's own.
    stages: tuple[str, ...] = ()
    after: After | None = None
    #: A stage and a node label: the pods are confined to the domain where that stage started.
    beside: tuple[str, str] | None = None
    #: Other pods wait for these to finish.
    is_prelude: bool = False
    #: In place of `indexes`, there is a pod for each node that the template suits.
    on_each_node: bool = False


class Untyped(ApiObject, kw_only=True):
    """An object of another scheduler's format, for whichever dialect reads it."""

    api_version: str
    kind: str
    spec: Mapping[str, object]


@dataclass(frozen=True)
class LeftOut:
    """A field that could change where the pods go, and that is not simulated."""

    path: str


Part = PodSet | ApiObject | LeftOut


class Lookup(Protocol):
    def get(self, kind: type[T], key: str) -> T | None: ...


class Workload(ApiObject):
    API_VERSION: ClassVar[str]
    #: If it is not the name of the class.
    KIND: ClassVar[str] = ""

    def parts(self, others: Lookup) -> Iterator[Part]:
        """What its controller makes, and what theirs make in turn. Claims come before their pods."""
        raise NotImplementedError

    @classmethod
    def kind_name(cls) -> str:
        return cls.KIND or cls.__name__

    @property
    def reference(self) -> OwnerReference:
        metadata = self.metadata
        return OwnerReference(self.API_VERSION, self.kind_name(), metadata.name, metadata.uid, True)

    @property
    def suffix(self) -> str:
        """Stands for a random one. It is of the name, so that `cpu: 1` and `cpu: "1"` give the same."""
        return f"{zlib.crc32(self.key.encode()) % 16**5:05x}"

    def child(self, name: str, given: Metadata | None = None) -> Metadata:
        """For an object that it owns, with the labels and annotations that are `given`."""
        namespace, given = self.metadata.namespace, given or Metadata()
        return Metadata(
            name=name,
            namespace=namespace,
            uid=f"{namespace}/{name}",
            labels=given.labels,
            annotations=times_in(self.metadata) | given.annotations,
            owner_references=(self.reference,),
        )

    def pod_set(
        self, template: api.PodTemplate, path: str, indexes: range, identity: Callable[[int], Metadata]
    ) -> PodSet:
        if len(indexes[: MAX_PODS + 1]) > MAX_PODS:
            raise too_many_pods()
        annotations = times_in(self.metadata) | template.metadata.annotations
        return PodSet(self.reference, marked(template, annotations=annotations), path, indexes, identity)


class Conditions(Wire):
    conditions: tuple[api.Condition, ...] = ()

    @property
    def ended(self) -> bool:
        endings = ("Complete", "Completed", "Succeeded", "Failed")
        return any(each.type in endings and each.status == "True" for each in self.conditions)


def check_is_live(suspended: bool, ended: bool) -> None:
    if ended or suspended:
        raise NoPodsError(FINISHED if ended else SUSPENDED)


def too_many_pods() -> InputError:
    return InputError(f"takes the workloads past the limit of {MAX_PODS:,} pods")


def checked(number: int, path: str) -> int:
    if number < 0:
        raise InputError(f"{path}: must not be negative")
    if number >= 2**31:
        raise InputError(f"{path}: is out of range")
    return number


def check_groups(number: int) -> None:
    if number > MAX_GROUPS:
        raise InputError(f"has more than the limit of {MAX_GROUPS:,} Jobs or groups")


def check_names(names: Iterable[str], path: str) -> None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise InputError(f"{path}: the name {name!r} is used twice")
        seen.add(name)


def numbered(stem: str, *labels: str) -> Callable[[int], Metadata]:
    """Pods that have their index at the end of their name, and in these labels."""
    return lambda index: Metadata(name=f"{stem}-{index}", labels=dict.fromkeys(labels, str(index)))


def marked(
    template: api.PodTemplate, labels: dict[str, str] | None = None, annotations: dict[str, str] | None = None
) -> api.PodTemplate:
    given = template.metadata
    metadata = Metadata(
        labels=given.labels | (labels or {}), annotations=given.annotations | (annotations or {})
    )
    return api.PodTemplate(metadata, template.spec)


def with_spec(template: api.PodTemplate, **changes: object) -> api.PodTemplate:
    return api.PodTemplate(template.metadata, replace(template.spec, **changes))


def alone_in_domain(
    template: api.PodTemplate, topology_key: str, label: str, *scope: str, everywhere: bool = False
) -> api.PodTemplate:
    """Pods with one value of `label` share a domain, and keep out others that are alike in `scope`."""
    labelled = api.LabelSelector(match_expressions=(api.Expression(label, "Exists"),))
    term = api.PodAffinityTerm(topology_key, labelled, (), api.LabelSelector() if everywhere else None)
    affinity = template.spec.affinity
    near, apart = affinity.pod_affinity, affinity.pod_anti_affinity
    rivals = replace(term, match_label_keys=scope, mismatch_label_keys=(label,))
    affinity = replace(
        affinity,
        pod_affinity=replace(near, required=(*near.required, replace(term, match_label_keys=(label,)))),
        pod_anti_affinity=replace(apart, required=(*apart.required, rivals)),
    )
    return with_spec(template, affinity=affinity)
