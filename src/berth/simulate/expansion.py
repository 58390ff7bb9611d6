"""Works out what each workload in the input would make, or why it would make nothing."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import msgspec

from berth.model.base import ApiObject, Metadata, OwnerReference
from berth.model.documents import Document
from berth.simulate.kinds import DIALECT_TYPES
from berth.simulate.times import RUNS_FOR
from berth.simulate.workloads.base import (
    MAX_PODS,
    LeftOut,
    Lookup,
    NoPodsError,
    Part,
    PodSet,
    Untyped,
    Workload,
    too_many_pods,
)
from berth.simulate.workloads.builtin import TEMPLATE_HASH


@dataclass(frozen=True)
class Expansion:
    #: What the scheduler sees, in order, with the pods not yet made.
    parts: Sequence[PodSet | ApiObject] = ()
    #: Why there are no pods, if there are none.
    idle: str = ""
    #: The fields that are not simulated.
    left_out: Sequence[str] = ()


class Expander:
    def __init__(self, given: Iterable[Metadata], others: Lookup) -> None:
        self._others = others
        self._pods = 0
        #: The controllers of what is given, as (namespace, API group, kind, name).
        self._at_work: set[tuple[str, str, str, str]] = set()
        for metadata in given:
            if owner := metadata.controller:
                group = owner.api_version.rpartition("/")[0]
                self._at_work.add((metadata.namespace, group, owner.kind, owner.name))
                if suffix := metadata.labels.get(TEMPLATE_HASH):
                    name = owner.name.removesuffix(f"-{suffix}")
                    self._at_work.add((metadata.namespace, "apps", "Deployment", name))

    def is_at_work(self, namespace: str, owner: OwnerReference) -> bool:
        """Whether the input has something that it has made."""
        groups = (owner.api_version.rpartition("/")[0], "")
        return any((namespace, group, owner.kind, owner.name) in self._at_work for group in groups)

    def expand(self, workload: Workload) -> Expansion:
        namespace, parts, asked = workload.metadata.namespace, list[Part](), self._pods
        at_work = self.is_at_work(namespace, workload.reference)
        try:
            for part in workload.parts(self._others):
                if isinstance(part, PodSet):
                    part = _with_successors(part)
                    at_work = at_work or self.is_at_work(namespace, part.owner)
                    asked += len(part.indexes) + len(part.successors)
                    if asked > MAX_PODS and not at_work:
                        raise too_many_pods()
                parts.append(part)
        except NoPodsError as why:
            return Expansion(idle=f"it is {why}")
        if at_work:
            itself = [
                each for each in parts if isinstance(each, ApiObject) and each.metadata is workload.metadata
            ]
            return Expansion(itself, "what it has made is there already")
        has_pods = asked > self._pods or any(isinstance(each, PodSet) and each.on_each_node for each in parts)
        self._pods = asked
        return Expansion(
            list(_as_seen(parts)),
            "" if has_pods else "it asks for none",
            [each.path for each in parts if isinstance(each, LeftOut)],
        )


def _with_successors(pods: PodSet) -> PodSet:
    """Only pods that end have any."""
    ends = pods.is_prelude or RUNS_FOR in pods.template.metadata.annotations
    return pods if ends or not pods.successors else dataclasses.replace(pods, successors=range(0))


def _as_seen(parts: Iterable[Part]) -> Iterator[PodSet | ApiObject]:
    """The scheduler knows a made Job or PodGroup only if a dialect reads it, and in that dialect's type."""
    for part in parts:
        if isinstance(part, Workload | Untyped):
            name = (
                (part.api_version, part.kind)
                if isinstance(part, Untyped)
                else (part.API_VERSION, part.kind_name())
            )
            if known := DIALECT_TYPES.get(name):
                yield Document(f"its {name[1]}", msgspec.json.encode(part)).decode(known.type)
        elif not isinstance(part, LeftOut):
            yield part
