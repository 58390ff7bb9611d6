"""Pods as a kubelet sees them, and the statuses that it reports."""

from datetime import UTC, datetime

from berth.model.api import Container, PodStatus
from berth.model.base import ApiObject, Wire

# As for a process that SIGTERM ended.
TERMINATED = 143


class _Spec(Wire):
    node_name: str = ""
    restart_policy: str = "Always"
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()


class Pod(ApiObject):
    spec: _Spec = _Spec()
    status: PodStatus = PodStatus()

    @property
    def key(self) -> str:
        return self.metadata.uid


def running(pod: Pod, started: datetime) -> object:
    """A patch of the status, as is `ended`."""
    return _report(pod, "Running", started, {"running": {"startedAt": started}})


def ended(pod: Pod, started: datetime, exit_code: int) -> object:
    phase = "Failed" if exit_code else "Succeeded"
    return _report(pod, phase, started, _exited(exit_code, started, datetime.now(UTC)))


def _exited(code: int, started: datetime, finished: datetime) -> dict[str, object]:
    reason = "Error" if code else "Completed"
    return {"terminated": {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": finished}}


def _report(pod: Pod, phase: str, started: datetime, state: dict[str, object]) -> object:
    ready, now = str(phase == "Running"), datetime.now(UTC)
    status = {
        "phase": phase,
        "startTime": started,
        "conditions": [
            {"type": "Initialized", "status": "True", "lastTransitionTime": started},
            {"type": "ContainersReady", "status": ready, "lastTransitionTime": now},
            {"type": "Ready", "status": ready, "lastTransitionTime": now},
        ],
        "initContainerStatuses": [
            _container(each, state if each.is_sidecar else _exited(0, started, started))
            for each in pod.spec.init_containers
        ],
        "containerStatuses": [_container(each, state) for each in pod.spec.containers],
    }
    # With the UID, the patch cannot land on a successor of the same name.
    return {"metadata": {"uid": pod.metadata.uid}, "status": status}


def _container(container: Container, state: dict[str, object]) -> object:
    runs = "running" in state
    return {"name": container.name, "image": container.image, "state": state, "ready": runs, "started": runs}
