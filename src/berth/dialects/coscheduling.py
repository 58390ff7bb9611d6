"""The PodGroups of scheduler-plugins' Coscheduling."""

from berth.model import api
from berth.model.base import ApiObject, Metadata, Wire
from berth.model.gangs import TOPOLOGY_PREFERRED, TOPOLOGY_REQUIRED, GangDefinition, GangSpec, Headcount
from berth.model.kinds import Kind
from berth.model.lifetime import expected_runtime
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


class PodGroup(GangDefinition):
    spec: PodGroupSpec = PodGroupSpec()
    status: _Status = _Status()

    def gang(self) -> GangSpec:
        return GangSpec(
            minimum=max(self.spec.min_member, 1),
            min_resources=tuple(amounts_of(self.spec.min_resources).items()),
            required_topology=self.metadata.annotations.get(TOPOLOGY_REQUIRED, ""),
            preferred_topology=self.metadata.annotations.get(TOPOLOGY_PREFERRED, ""),
            timeout=self.spec.schedule_timeout_seconds,
            estimate=expected_runtime(self.metadata),
        )

    def status_for(self, pods: Headcount, trust_own: bool) -> dict[str, object] | None:
        """What Coscheduling's controller would write; None if there is no need.

        `trust_own` says that this object's status is current: no earlier write is still on its way.
        """
        minimum, started = self.gang().minimum, pods.running + pods.succeeded
        if pods.succeeded >= minimum:
            phase = "Finished"
        elif pods.failed and started + pods.failed >= minimum > pods.existing - pods.failed:
            phase = "Failed"
        elif started >= minimum:
            phase = "Running"
        else:
            phase = "Scheduling" if pods.existing >= minimum else "Pending"
        ended = self.status.phase in ("Finished", "Failed") and pods.existing == pods.succeeded + pods.failed
        if (ended and phase not in ("Finished", "Failed")) or (
            trust_own and self.status == _Status(phase, pods.running, pods.succeeded, pods.failed)
        ):
            return None
        return {"phase": phase, "running": pods.running, "succeeded": pods.succeeded, "failed": pods.failed}


class _Phase(Wire):
    phase: str = ""


class _SchedulerName(Wire):
    scheduler_name: str = ""


class FinishedMember(ApiObject):
    """A member that has succeeded or failed. The watch on pods leaves those out."""

    spec: _SchedulerName = _SchedulerName()
    status: _Phase = _Phase()

    @classmethod
    def of(cls, pod: api.Pod) -> "FinishedMember":
        return cls(pod.metadata, _SchedulerName(pod.spec.scheduler_name), _Phase(pod.status.phase))

    @property
    def key(self) -> str:
        return self.metadata.uid


def gang_key(pod: Metadata) -> str:
    """Empty for a pod in no gang."""
    name = pod.labels.get(LABEL)
    return f"{pod.namespace}/{name}" if name else ""


POD_GROUPS = Kind(
    PodGroup, "scheduling.x-k8s.io/v1alpha1", "podgroups", optional=True, needs_extra_rights=True
)
FINISHED_MEMBERS = Kind(
    FinishedMember,
    "v1",
    "pods",
    field_selector="status.phase!=Pending,status.phase!=Running,status.phase!=Unknown",
    label_selector=LABEL,
)
