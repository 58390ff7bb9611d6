"""Keeps pods from being victims for a time, and tells the waiting units when that time is over."""

import math
from collections.abc import Iterable

from berth.engine.preemption.policy import Shield
from berth.engine.unit import Unit
from berth.model.pod import Pod
from berth.state.cluster import Cluster
from berth.state.events import EventType
from berth.state.heap import Heap


class Protection:
    """Only a pod that some search has had to pass over gets a timer, so the others cost nothing."""

    def __init__(self, cluster: Cluster, min_runtime: float) -> None:
        #: When the next protection ends that a waiting unit may care about.
        self.due = math.inf
        #: For a simulation of one moment: what is protected at this time stays so.
        self.frozen_at = math.inf
        self._cluster = cluster
        self._min_runtime = min_runtime
        #: When each running gang's minimum was bound. A member that comes later does not change it.
        self._gang_starts: dict[str, float] = {}
        self._ends: dict[str, float] = {}
        self._timers: Heap[str] = Heap()

    def shield_against(self, unit: Unit) -> Shield:
        held_up = self._min_runtime and not all(pod.shape.is_essential for pod in unit.pods)
        return self._is_young if held_up else None

    def until(self, pod: Pod) -> float:
        """When a placed pod has had its minimum runtime."""
        timeline, gang = self._cluster.timeline, pod.shape.gang
        if pod.terminating or not self._min_runtime:
            return -math.inf
        if pod.placeholder and gang not in self._gang_starts:
            return -math.inf
        end = self._gang_starts.get(gang, timeline.began(pod)) + self._min_runtime
        return min(end, timeline.overruns_at(pod)) if pod.uid in timeline.on_estimate else end

    def time_left(self, pod: Pod) -> float:
        return max(self.until(pod) - min(self._cluster.timeline.now, self.frozen_at), 0)

    def lasts(self, pod: Pod, until: float) -> bool:
        """Whether that time is still to come. If so, the pod is offered as a victim then."""
        if until <= min(self._cluster.timeline.now, self.frozen_at):
            return False
        if self.frozen_at == math.inf and until < self._ends.get(pod.uid, math.inf):
            self._ends[pod.uid], self.due = until, min(self.due, until)
            self._timers.push((until,), pod.uid)
        return True

    def expire(self, now: float) -> None:
        cluster = self._cluster
        while (first := self._timers.first()) and first[0][0] <= now:
            self._timers.discard(uid := first[1])
            del self._ends[uid]
            if host := cluster.placed.get(uid):
                cluster.version += 1
                cluster.nodes.touch(host)
                cluster.events.note(EventType.ROOM_FREED, host.row)
        self.due = first[0][0] if first else math.inf

    def follow_gangs(self, keys: Iterable[str]) -> None:
        """For gangs whose members have changed. A clock runs until no member is left."""
        cluster = self._cluster
        for key in keys if self._min_runtime else ():
            members = [pod for pod in cluster.gangs.standing(key, cluster.evicting) if not pod.placeholder]
            if not members:
                self._gang_starts.pop(key, None)
            elif key not in self._gang_starts:
                bound, needed = [pod for pod in members if pod.node_name], max(cluster.gangs.minimum(key), 1)
                if len(bound) >= needed:
                    self._gang_starts[key] = sorted(map(cluster.timeline.began, bound))[needed - 1]

    def _is_young(self, pod: Pod) -> bool:
        return self.lasts(pod, self.until(pod))
