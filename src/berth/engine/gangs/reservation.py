"""Keeps room for one starving gang, so that a stream of small pods cannot take all that frees up."""

import math
from collections.abc import Callable, Iterable

from berth.engine.gangs.gang import Gang
from berth.engine.preemption import Clearing
from berth.state.cluster import Cluster

_MAX_BACKOFF_DOUBLINGS = 4


class Reservation:
    def __init__(self, cluster: Cluster, after: float) -> None:
        self.gang: Gang | None = None
        self.due = math.inf
        self._cluster = cluster
        self.after = after or math.inf
        self._held: list[str] = []
        self._in_the_way: list[str] = []

    @property
    def is_intact(self) -> bool:
        return all(uid in self._cluster.holds for uid in self._held)

    def expect(self, gang: Gang) -> None:
        if self.gang is None:
            self.due = min(self.due, self._eligible_at(gang))

    def review(self, now: float, waiting: Iterable[Gang], clear: Callable[[Gang], Clearing | None]) -> None:
        if self.gang:
            remaining = [uid for uid in self._in_the_way if uid in self._cluster.placed]
            if len(remaining) < len(self._in_the_way):
                self._in_the_way, self.due = remaining, now + self.after
            else:
                # What is in the way may be services, which never finish.
                self._back_off(self.gang, now)
                self.end(self.gang, now)
            return
        times = {gang: self._eligible_at(gang) for gang in waiting}
        first = min((gang for gang, time in times.items() if time <= now), key=_order, default=None)
        if first is None:
            self.due = min(times.values(), default=math.inf)
        elif cleared := clear(first):
            self.begin(first, cleared, now)
        else:
            self._back_off(first, now)

    def end(self, gang: Gang, now: float) -> None:
        if gang is self.gang:
            for uid in self._held:
                self._cluster.let_go(uid)
            self.gang, self.due, self._cluster.gangs.reserved_for = None, now, ""

    def stop(self, now: float) -> None:
        """For good."""
        if self.gang:
            self.end(self.gang, now)
        self.after = self.due = math.inf

    def begin(self, gang: Gang, cleared: Clearing, now: float) -> None:
        nodes, in_the_way = cleared
        self.gang, self.due, self._cluster.gangs.reserved_for = gang, now + self.after, gang.key
        self._held, self._in_the_way = [pod.uid for pod in nodes], [pod.uid for pod in in_the_way]
        for pod, node in nodes.items():
            self._cluster.hold(pod, node)

    def _back_off(self, gang: Gang, now: float) -> None:
        gang.reserve_not_before = now + self.after * 2 ** min(
            gang.reservations_lapsed, _MAX_BACKOFF_DOUBLINGS
        )
        gang.reservations_lapsed += 1

    def _eligible_at(self, gang: Gang) -> float:
        return (
            math.inf
            if gang.starving_since is None
            else max(gang.starving_since + self.after, gang.reserve_not_before)
        )


def _order(gang: Gang) -> tuple[float, ...]:
    assert gang.entry
    return -gang.entry.pod.shape.priority, gang.starving_since or 0, gang.entry.order
