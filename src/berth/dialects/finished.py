"""Pods that have succeeded or failed. The watch on pods leaves those out, but their gangs count them."""

import dataclasses

from msgspec.structs import asdict

from berth.model import api
from berth.model.base import ApiObject, Wire
from berth.model.kinds import Kind


class _Phase(Wire):
    phase: str = ""


class _Spec(Wire):
    scheduler_name: str = ""
    workload_ref: api.WorkloadReference | None = None
    scheduling_group: api.SchedulingGroup | None = None


class FinishedMember(ApiObject):
    spec: _Spec = _Spec()
    status: _Phase = _Phase()

    @classmethod
    def of(cls, pod: api.Pod) -> "FinishedMember":
        spec = _Spec(pod.spec.scheduler_name, pod.spec.workload_ref, pod.spec.scheduling_group)
        return cls(pod.metadata, spec, _Phase(pod.status.phase))

    @property
    def key(self) -> str:
        return self.metadata.uid

    @property
    def pod(self) -> api.Pod:
        return api.Pod(self.metadata, api.PodSpec(**asdict(self.spec)), api.PodStatus(self.status.phase))


#: A cluster may keep very many, so only a format that has no one label follows them all.
FINISHED_PODS = Kind(
    FinishedMember,
    "v1",
    "pods",
    field_selector="status.phase!=Pending,status.phase!=Running,status.phase!=Unknown",
)


def finished_with(label: str) -> Kind:
    return dataclasses.replace(FINISHED_PODS, label_selector=label)
