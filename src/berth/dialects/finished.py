"""Pods that have succeeded or failed. The watch on pods leaves those out, but their gangs count them."""

import dataclasses

from berth.model import api
from berth.model.base import ApiObject, Wire
from berth.model.kinds import Kind


class _Phase(Wire):
    phase: str = ""


class _SchedulerName(Wire):
    scheduler_name: str = ""


class FinishedMember(ApiObject):
    spec: _SchedulerName = _SchedulerName()
    status: _Phase = _Phase()

    @classmethod
    def of(cls, pod: api.Pod) -> "FinishedMember":
        return cls(pod.metadata, _SchedulerName(pod.spec.scheduler_name), _Phase(pod.status.phase))

    @property
    def key(self) -> str:
        return self.metadata.uid

    @property
    def pod(self) -> api.Pod:
        spec = api.PodSpec(scheduler_name=self.spec.scheduler_name)
        return api.Pod(self.metadata, spec, api.PodStatus(self.status.phase))


#: A cluster may keep very many, so only a format that has no one label follows them all.
FINISHED_PODS = Kind(
    FinishedMember,
    "v1",
    "pods",
    field_selector="status.phase!=Pending,status.phase!=Running,status.phase!=Unknown",
)


def finished_with(label: str) -> Kind:
    return dataclasses.replace(FINISHED_PODS, label_selector=label)
