"""Alike lone pods share a rejection for as long as nothing changes."""

from collections.abc import Callable, Hashable

from berth.engine.placement.attempt import Attempt
from berth.engine.placement.rejection import Rejection
from berth.state.cluster import Cluster


class RejectionCache:
    """`standing` gives all else that a rejection may depend on, such as the pod's quota."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._known: dict[Hashable, Rejection] = {}
        self._version = -1

    def find(self, attempt: Attempt, standing: Callable[[], Hashable]) -> Rejection | None:
        if self._version != self._cluster.version:
            self._known.clear()
        if not self._known or _is_personal(attempt):
            return None
        return self._known.get((attempt.unit.pods[0].shape, standing()))

    def keep(self, attempt: Attempt, standing: Callable[[], Hashable], rejection: Rejection) -> None:
        """Since `find`, the cluster must have been changed only by trials that were undone."""
        self._version = self._cluster.version
        shape = attempt.unit.pods[0].shape
        if not _is_personal(attempt) and rejection.likeness in (shape, None):
            self._known[shape, standing()] = rejection


def _is_personal(attempt: Attempt) -> bool:
    unit = attempt.unit
    return bool(unit.gang or unit.evicting or attempt.rooms or unit.pods[0].shape.claims.devices)
