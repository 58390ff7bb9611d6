"""A pod as the scheduler keeps it."""

import math
from datetime import datetime
from typing import Self

from msgspec import Struct

from berth.model import api
from berth.model.features import DEFAULT_FEATURES, Features
from berth.model.lifetime import MOVABLE, OPEN_ENDED, Lifetime
from berth.model.shape import Shape, shape_of


class Pod(Struct, frozen=True, eq=False, gc=False):
    uid: str
    namespace: str
    name: str
    shape: Shape
    node_name: str
    nominated_node: str
    phase: str
    generation: int
    gates: tuple[str, ...]
    #: Seconds since the epoch. Infinite for what has not happened, so that it sorts as newest.
    created: float
    started: float
    terminating: bool
    #: Terminating because a scheduler preempted it.
    preempted: bool
    #: The PodScheduled condition, while it is False.
    unscheduled: api.Condition | None
    #: It exists only in memory, and keeps room for a member of its gang.
    placeholder: bool = False
    lifetime: Lifetime = OPEN_ENDED
    #: Its `startTime`, or else the time of its binding; and when its grace period ends, if it is terminating.
    began: float = math.inf
    deleted: float = math.inf
    #: It has a controller, and says that it may be evicted if it fits elsewhere.
    movable: bool = False

    @classmethod
    def of(
        cls,
        pod: api.Pod,
        gang: str = "",
        role: str = "",
        leads: bool = False,
        features: Features = DEFAULT_FEATURES,
    ) -> Self:
        metadata, spec, status = pod.metadata, pod.spec, pod.status
        terminating = metadata.deletion_timestamp is not None
        scheduled = status.condition("PodScheduled")
        disruption = status.condition("DisruptionTarget") if terminating else None
        bound = scheduled.last_transition_time if scheduled and scheduled.status == "True" else None
        return cls(
            uid=metadata.uid,
            namespace=metadata.namespace,
            name=metadata.name,
            shape=shape_of(pod, gang, role, leads, features),
            node_name=spec.node_name,
            nominated_node=status.nominated_node_name,
            phase=status.phase,
            generation=metadata.generation,
            gates=tuple([gate.name for gate in spec.scheduling_gates]),
            created=_seconds(metadata.creation_timestamp),
            started=_seconds(status.start_time),
            terminating=terminating,
            preempted=disruption is not None
            and (disruption.status, disruption.reason) == ("True", "PreemptionByScheduler"),
            unscheduled=scheduled if scheduled and scheduled.status == "False" else None,
            lifetime=Lifetime.of(
                metadata, spec.active_deadline_seconds, spec.termination_grace_period_seconds
            ),
            began=_seconds(status.start_time or bound),
            deleted=_seconds(metadata.deletion_timestamp),
            movable=metadata.annotations.get(MOVABLE) == "true" and metadata.controller is not None,
        )

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


def _seconds(time: datetime | None) -> float:
    return time.timestamp() if time else math.inf
