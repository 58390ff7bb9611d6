"""Keeps track of what controllers wait for before they make further pods."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count

from berth.model.base import Value


class Milestone(Value):
    """So many of a stage's pods have started, or have finished. A stage is any named set of pods."""

    stage: str
    pods: int = 1
    finished: bool = False


@dataclass(slots=True)
class _Waiter:
    missing: int
    react: Callable[[], None]


@dataclass(slots=True)
class _Progress:
    #: The node of each pod that has come so far.
    nodes: dict[str, str] = field(default_factory=dict)
    #: A heap, by the number of pods that each waits for.
    waiters: list[tuple[int, int, _Waiter]] = field(default_factory=list)


class StartOrder:
    def __init__(self) -> None:
        self._stages: dict[str, Sequence[str]] = {}
        self._progress: dict[tuple[str, bool], _Progress] = defaultdict(_Progress)
        self._advanced: dict[tuple[str, bool], None] = {}
        self._tickets = count()

    @property
    def is_due(self) -> bool:
        return bool(self._advanced)

    def enrol(self, uid: str, stages: Sequence[str]) -> None:
        self._stages[uid] = stages

    def when(self, milestones: Sequence[Milestone], needed: int, react: Callable[[], None]) -> None:
        """`release` calls `react` once `needed` of the milestones have been reached."""
        waiter = _Waiter(needed, react)
        for each in milestones:
            key = each.stage, each.finished
            heapq.heappush(self._progress[key].waiters, (each.pods, next(self._tickets), waiter))
            self._advanced[key] = None

    def moved(self, uid: str, node: str | None, finished: bool) -> None:
        """`node` is None for a pod that waits, or has been evicted."""
        for stage in self._stages.get(uid, ()):
            if node is None:
                self._progress[stage, False].nodes.pop(uid, None)
            else:
                self._progress[stage, finished].nodes[uid] = node
                self._advanced[stage, finished] = None

    def node_of(self, stage: str) -> str:
        """Where the first of its pods started. Empty if all have been evicted since."""
        return next(iter(self._progress[stage, False].nodes.values()), "")

    def release(self) -> None:
        while self._advanced:
            advanced, self._advanced = self._advanced, {}
            for key in advanced:
                progress = self._progress[key]
                while progress.waiters and progress.waiters[0][0] <= len(progress.nodes):
                    waiter = heapq.heappop(progress.waiters)[2]
                    waiter.missing -= 1
                    if waiter.missing == 0:
                        waiter.react()
