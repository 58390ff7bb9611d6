"""When placed pods began, and when they can be expected to have left."""

import math
from dataclasses import dataclass

from berth.model.lifetime import BoundEstimate
from berth.model.pod import Pod
from berth.state.assignments import Hold

#: Seconds for which a pod may be late in leaving before its time is no longer believed.
LATENESS = 300


@dataclass(slots=True)
class _Tenure:
    #: When it was placed, or first seen on its node.
    since: float
    estimate: BoundEstimate | None


class Timeline:
    def __init__(self) -> None:
        #: As of the change or the step at hand.
        self.now = 0.0
        self.reservation: Hold | None = None
        #: During an attempt: the unit will have left before the reservation starts.
        self.is_backfilling = False
        #: The UIDs of the pods that were let into reserved room on an estimate.
        self.on_estimate: dict[str, None] = {}
        self._tenures: dict[str, _Tenure] = {}

    def record(self, pod: Pod, estimate: BoundEstimate | None) -> None:
        """For a pod that has just been given its node, or is first seen on one. Never inside a trial."""
        self.forget(pod.uid)
        self._tenures[pod.uid] = _Tenure(self.now, estimate)
        if estimate and estimate.backfilled:
            self.on_estimate[pod.uid] = None

    def forget(self, uid: str) -> None:
        if self._tenures.pop(uid, None):
            self.on_estimate.pop(uid, None)

    def ends_in_time(self, stay: float) -> bool:
        """Whether what starts now, and stays for so many seconds, is gone before the reservation starts."""
        return self.reservation is not None and self.now + stay <= self.reservation.start < math.inf

    def estimate(self, uid: str) -> BoundEstimate | None:
        """As it was at the binding."""
        tenure = self._tenures.get(uid)
        return tenure.estimate if tenure else None

    def began(self, pod: Pod) -> float:
        """For a placed pod. Never in the future."""
        if pod.began <= self.now:
            return pod.began
        tenure = self._tenures.get(pod.uid)
        return tenure.since if tenure else self.now

    def overruns_at(self, pod: Pod) -> float:
        estimate = self.estimate(pod.uid)
        return self.began(pod) + estimate.seconds + pod.lifetime.grace if estimate else math.inf

    def has_overrun(self, pod: Pod) -> bool:
        """Whether it was let in on an estimate, and has passed it."""
        return pod.uid in self.on_estimate and self.now >= self.overruns_at(pod)

    def end(self, pod: Pod) -> float:
        """Infinite if nothing says when. Never in the past."""
        now, lifetime = self.now, pod.lifetime
        enforced = min(self.began(pod) + lifetime.limit + lifetime.grace, pod.deleted)
        enforced = max(enforced, now) if enforced + LATENESS > now else math.inf
        estimated = self.overruns_at(pod)
        if estimated <= now:
            # One that was let in on its estimate can now be evicted. Any other's was simply wrong.
            return now if pod.uid in self.on_estimate else enforced
        return min(estimated, enforced)
