"""Pods that have finished. Scheduling has no use for them, but someone may look for one."""

from berth.dialects.coscheduling import FINISHED_MEMBERS
from berth.model.base import ApiObject, Wire
from berth.model.kinds import Kind


class _Spec(Wire):
    node_name: str = ""


class _Status(Wire):
    phase: str = ""


class FinishedPod(ApiObject):
    spec: _Spec = _Spec()
    status: _Status = _Status()


FINISHED_PODS = Kind(FinishedPod, "v1", "pods", field_selector=FINISHED_MEMBERS.field_selector)
