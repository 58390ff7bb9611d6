"""A pod as the recorder watches it: with what tells when and why it ended."""

from datetime import datetime

from berth.dialects.yunikorn.metadata import PREFIX as YUNIKORN
from berth.model import api
from berth.model.base import Wire
from berth.model.gangs import is_pause_pod


class _Terminated(Wire):
    finished_at: datetime | None = None


class _ContainerState(Wire):
    terminated: _Terminated | None = None


class _ContainerStatus(api.ContainerStatus):
    state: _ContainerState = _ContainerState()


class _PodStatus(api.PodStatus):
    container_statuses: tuple[_ContainerStatus, ...] = ()


class Pod(api.Pod):
    status: _PodStatus = _PodStatus()

    @property
    def finished_at(self) -> datetime | None:
        ends = [each.state.terminated for each in self.status.container_statuses]
        return max([each.finished_at for each in ends if each and each.finished_at], default=None)

    @property
    def eviction(self) -> api.Condition | None:
        for each in self.status.conditions:
            if each.type == "DisruptionTarget" and each.status == "True":
                # The condition is taken back if no deletion follows.
                return each if self.metadata.deletion_timestamp or self.status.finished else None
        return None

    @property
    def is_stand_in(self) -> bool:
        """A scheduler's own, for a pod that does not exist yet."""
        return is_pause_pod(self) or self.metadata.annotations.get(f"{YUNIKORN}placeholder") == "true"
