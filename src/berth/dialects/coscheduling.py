"""The PodGroups of scheduler-plugins' Coscheduling."""

from collections.abc import Iterable, Mapping
from functools import cached_property

from berth.dialects.annotations import annotated
from berth.dialects.dialect import Definer, Dialect, Foreign, Reading, Write
from berth.dialects.finished import finished_with
from berth.engine.actions import Report, ShowGang
from berth.model import api
from berth.model.base import ApiObject, Wire
from berth.model.gangs import GangSpec, Headcount
from berth.model.kinds import Kind
from berth.model.resources import amounts_of

LABEL = "scheduling.x-k8s.io/pod-group"


class PodGroupSpec(Wire):
    min_member: int = 1
    min_resources: api.ResourceList = {}
    schedule_timeout_seconds: int | None = None


class _Status(Wire):
    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0


class PodGroup(Foreign):
    spec: PodGroupSpec = PodGroupSpec()
    status: _Status = _Status()

    def gang(self) -> GangSpec:
        spec = GangSpec(
            minimum=max(self.spec.min_member, 1),
            min_resources=tuple(amounts_of(self.spec.min_resources).items()),
            timeout=self.spec.schedule_timeout_seconds,
        )
        return annotated(spec, self.metadata)

    def check(self) -> None:
        self.gang()

    def status_for(self, pods: Headcount, trust_own: bool) -> dict[str, object] | None:
        """What Coscheduling's controller would write; None if there is no need.

        `trust_own` says that this object's status is current: no earlier write is still on its way.
        """
        minimum, started = self.gang().minimum, pods.running + pods.succeeded
        if pods.succeeded >= minimum:
            phase = "Finished"
        elif pods.failed and pods.existing == pods.succeeded + pods.failed >= minimum:
            # While any member is left, its controller may yet replace those that have failed.
            phase = "Failed"
        elif started >= minimum:
            phase = "Running"
        elif started + pods.in_doubt >= minimum:
            phase = "Unknown"
        else:
            phase = "Scheduling" if pods.existing >= minimum else "Pending"
        ended = self.status.phase in ("Finished", "Failed") and pods.existing == pods.succeeded + pods.failed
        if (ended and phase not in ("Finished", "Failed")) or (
            trust_own and self.status == _Status(phase, pods.running, pods.succeeded, pods.failed)
        ):
            return None
        return {"phase": phase, "running": pods.running, "succeeded": pods.succeeded, "failed": pods.failed}


POD_GROUPS = Kind(
    PodGroup, "scheduling.x-k8s.io/v1alpha1", "podgroups", optional=True, needs_extra_rights=True
)
FINISHED_MEMBERS = finished_with(LABEL)


class Coscheduling(Dialect):
    kinds = (POD_GROUPS, FINISHED_MEMBERS)
    marks = frozenset({LABEL})

    @cached_property
    def _shown(self) -> dict[str, tuple[Headcount, bool]]:
        """The counts that are still to be written, and whether they are the first."""
        return {}

    def declared_by(self, kind: type[ApiObject], key: str) -> tuple[str, Definer] | None:
        return (key, Definer(self.defined_by, (kind, key, PodGroup.gang))) if kind is PodGroup else None

    def read(self, reading: Reading) -> None:
        if name := reading.pod.metadata.labels.get(LABEL):
            self.join_declared(reading, PodGroup, name)

    def note(self, action: ShowGang | Report) -> None:
        """It writes only when its own counts change, so it cannot fight a controller that disagrees."""
        if not isinstance(action, ShowGang) or not action.headcount.ours:
            return
        if isinstance(group := action.definition.source, PodGroup):
            _, first = self._shown.get(group.key, (None, False))
            self._shown[group.key] = action.headcount, first or action.first

    def writes(self, now: float, served: Mapping[type[ApiObject], Kind]) -> Iterable[Write]:
        while self._shown:
            key, (headcount, first) = self._shown.popitem()
            group = self.store.get(PodGroup, key)
            if group and (status := group.status_for(headcount, trust_own=first)):
                yield Write(PodGroup, group.metadata, {"status": status})
