"""Cluster Autoscaler's ProvisioningRequest, and what Berth writes on its own ones."""

from berth.model import api
from berth.model.base import ApiObject, Wire
from berth.model.kinds import Kind

ATOMIC_SCALE_UP = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
#: A pod with these annotations causes no scale-up of its own.
CONSUMES = "autoscaling.x-k8s.io/consume-provisioning-request"
CLASS_NAME = "autoscaling.x-k8s.io/provisioning-class-name"

#: The label of Berth's requests. Its value is the version of their names and annotations.
FORMAT_LABEL, FORMAT = "berth/provisioning-format", "1"
GANG, SCHEDULER = "berth/for-gang", "berth/scheduler-name"
NAME_PREFIX = "berth-gang-"

_ENDINGS = ("Failed", "BookingExpired", "CapacityRevoked")


class _Spec(Wire):
    pod_sets: tuple[api.Present, ...] = ()


class _Status(Wire):
    conditions: tuple[api.Condition, ...] = ()


class ProvisioningRequest(ApiObject):
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def ending(self) -> api.Condition | None:
        """Why the autoscaler will do no more for it, if so."""
        return next((e for e in self.status.conditions if e.type in _ENDINGS and e.status == "True"), None)


PROVISIONING_REQUESTS = Kind(
    ProvisioningRequest,
    "autoscaling.x-k8s.io/v1",
    "provisioningrequests",
    optional=True,
    needs_extra_rights=True,
    label_selector=f"{FORMAT_LABEL}={FORMAT}",
    other_versions=("autoscaling.x-k8s.io/v1beta1",),
)
