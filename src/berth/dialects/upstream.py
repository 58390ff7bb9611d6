"""Kubernetes' own gangs: the Workloads of 1.35, and the PodGroups of later releases."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import cached_property

from msgspec.structs import replace

from berth.dialects.annotations import annotated
from berth.dialects.dialect import Definer, Dialect, Foreign, Reading, Write
from berth.dialects.priorities import PRIORITY_CLASSES, take_priority
from berth.engine.actions import Report, ShowGang
from berth.engine.reasons import SCHEDULER_ERROR, WAITING_FOR_GANG
from berth.framework.plugin import UNSCHEDULABLE
from berth.model import api
from berth.model.base import ApiObject, InputError, Wire
from berth.model.gangs import Disruption, GangDefinition, GangSpec
from berth.model.kinds import Kind

_GROUP = "scheduling.k8s.io"
_POD_GROUP = "podgroup:"
_SCHEDULED = "Scheduled", ""
_DISRUPTIONS = {
    "Pod": Disruption.ANY,
    "single": Disruption.ANY,
    "PodGroup": Disruption.NONE,
    "all": Disruption.NONE,
}


class _Gang(Wire):
    min_count: int = 1


class _Policy(Wire):
    #: None for `basic`, whose pods go one by one.
    gang: _Gang | None = None

    @property
    def minimum(self) -> int:
        return max(self.gang.min_count, 1) if self.gang else 0


class _Template(Wire):
    name: str = ""
    policy: _Policy = _Policy()


class _WorkloadSpec(Wire):
    pod_groups: tuple[_Template, ...] = ()


class Workload(Foreign):
    spec: _WorkloadSpec = _WorkloadSpec()

    def gang(self, name: str) -> GangSpec:
        for each in self.spec.pod_groups:
            if each.name == name:
                return annotated(GangSpec(each.policy.minimum), self.metadata)
        raise InputError(f"it has no pod group {name}")

    def check(self) -> None:
        annotated(GangSpec(0), self.metadata)


class _Level(Wire):
    key: str = ""


class _Constraints(Wire):
    topology: tuple[_Level, ...] = ()


class _PodGroupSpec(Wire):
    scheduling_policy: _Policy = _Policy()
    scheduling_constraints: _Constraints | None = None
    #: A word in 1.36, and later an object with one key.
    disruption_mode: str | dict[str, api.Present] | None = None
    priority: int | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    resource_claims: tuple[api.Present, ...] = ()
    parent_composite_pod_group_name: str = ""


class _Status(Wire):
    conditions: tuple[api.Condition, ...] = ()


class PodGroup(Foreign):
    spec: _PodGroupSpec = _PodGroupSpec()
    status: _Status = _Status()

    def gang(self) -> GangSpec:
        levels = self.spec.scheduling_constraints.topology if self.spec.scheduling_constraints else ()
        mode = self.spec.disruption_mode
        mode = next(iter(mode), "") if isinstance(mode, dict) else mode
        if mode and mode not in _DISRUPTIONS:
            raise InputError(f"spec.disruptionMode: {mode!r} is not one of {', '.join(_DISRUPTIONS)}")
        if len(levels) > 1:
            raise InputError("spec.schedulingConstraints.topology: takes one key")
        spec = GangSpec(
            self.spec.scheduling_policy.minimum,
            required_topology=levels[0].key if levels else "",
            disruption=_DISRUPTIONS[mode] if mode else Disruption.SURPLUS,
        )
        return annotated(spec, self.metadata)

    def check(self) -> None:
        self.gang()


WORKLOADS = Kind(Workload, f"{_GROUP}/v1alpha1", "workloads", optional=True, needs_extra_rights=True)
POD_GROUPS = Kind(
    PodGroup,
    f"{_GROUP}/v1beta1",
    "podgroups",
    optional=True,
    needs_extra_rights=True,
    other_versions=(f"{_GROUP}/v1alpha3", f"{_GROUP}/v1alpha2"),
)


def is_member(pod: api.Pod) -> bool:
    return bool(pod.spec.scheduling_group or pod.spec.workload_ref)


class Upstream(Dialect):
    kinds = (WORKLOADS, POD_GROUPS, PRIORITY_CLASSES)

    @cached_property
    def _verdicts(self) -> dict[str, tuple[str, str]]:
        """The reason and message that are still to be written, by the group's key."""
        return {}

    def declared_by(self, kind: type[ApiObject], key: str) -> tuple[str, Definer] | None:
        gang = key.replace("/", f"/{_POD_GROUP}", 1)
        return (gang, Definer(self.defined_by, (kind, key, self._gang))) if kind is PodGroup else None

    def read(self, reading: Reading) -> None:
        spec = reading.pod.spec
        if reading.gang:
            if is_member(reading.pod):
                reading.warnings.append(f"it names two gangs, and is scheduled with {reading.gang} alone")
        elif spec.scheduling_group:
            name = spec.scheduling_group.pod_group_name
            self.join_declared(reading, PodGroup, name)
            if group := self.store.part(PodGroup, reading.key_of(name), _spec):
                self._follow(reading, group)
        elif ref := spec.workload_ref:
            name = "/".join(filter(None, (ref.name, ref.pod_group, ref.pod_group_replica_key)))
            reading.join(f"workload:{name}", self._define, reading.key_of(ref.name), ref.pod_group)

    def note(self, action: ShowGang | Report) -> None:
        if isinstance(action, Report):
            namespace, found, name = action.pod.shape.gang.partition(f"/{_POD_GROUP}")
            key = f"{namespace}/{name}"
            if found and action.reason != WAITING_FOR_GANG and self._verdicts.get(key) != _SCHEDULED:
                reason = SCHEDULER_ERROR if action.reason == SCHEDULER_ERROR else UNSCHEDULABLE
                self._verdicts[key] = reason, action.message
        elif isinstance(group := action.definition.source, PodGroup):
            pods = action.headcount
            if pods.ours and pods.bound >= max(group.spec.scheduling_policy.minimum, 1):
                self._verdicts[group.key] = _SCHEDULED

    def writes(self, now: float, served: Mapping[type[ApiObject], Kind]) -> Iterable[Write]:
        """Once true, the condition stays so."""
        is_first_version = served[PodGroup].api_version.endswith("/v1alpha2")
        name = "PodGroupScheduled" if is_first_version else "PodGroupInitiallyScheduled"
        while self._verdicts:
            key, (reason, message) = self._verdicts.popitem()
            if (group := self.store.get(PodGroup, key)) is None:
                continue
            old = next((each for each in group.status.conditions if each.type == name), api.Condition())
            if old.status == "True" or (old.reason, old.message) == (reason, message):
                continue
            status = str((reason, message) == _SCHEDULED)
            since = old.last_transition_time if old.status == status else None
            condition = {
                "type": name,
                "status": status,
                "reason": reason,
                "message": message,
                "observedGeneration": group.metadata.generation,
                "lastTransitionTime": since or datetime.fromtimestamp(int(now), UTC),
            }
            yield Write(PodGroup, group.metadata, {"status": {"conditions": [condition]}}, "strategic status")

    def _define(self, key: str, name: str) -> GangDefinition:
        return self.defined_by(Workload, key, lambda found: self._counting(found.gang(name)))

    def _gang(self, group: PodGroup) -> GangSpec:
        return self._counting(group.gang())

    def _counting(self, spec: GangSpec) -> GangSpec:
        """No selector finds its finished members."""
        return replace(spec, sees_successes=self.formats.follows_all_finished_pods)

    def _follow(self, reading: Reading, group: _PodGroupSpec) -> None:
        if group.priority is not None:
            reading.amend(priority=group.priority)
        elif group.priority_class_name:
            take_priority(self.store, reading, group.priority_class_name)
        if group.preemption_policy:
            reading.amend(preemption_policy=group.preemption_policy)
        if group.resource_claims:
            reading.warnings.append(
                "its PodGroup's resourceClaims are reserved for each pod, not for the group"
            )
        if group.parent_composite_pod_group_name:
            reading.warnings.append(
                "Berth does not read CompositePodGroups, so its PodGroup starts by itself"
            )


def _spec(group: PodGroup) -> _PodGroupSpec:
    return group.spec
