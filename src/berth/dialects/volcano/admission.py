"""Which of Volcano's groups may have pods: those whose queue has room for their `minResources`."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from berth.dialects.priorities import PriorityClass
from berth.dialects.store import Store
from berth.dialects.volcano.objects import DEFAULT_QUEUE, PodGroup
from berth.dialects.volcano.queues import destination_of
from berth.model.base import InputError
from berth.model.queues import QueueConfig, parent_path
from berth.model.resources import Amounts, shown


class Admission:
    """What a group holds beyond its `minResources` can be taken back, and so counts for nothing here."""

    def __init__(self, store: Store, has_queues: bool) -> None:
        self._store = store
        self._has_queues = has_queues
        #: The queue and size of each admitted group, and their sums by queue.
        self._admitted: dict[str, tuple[str, Amounts]] = {}
        self._by_queue: dict[str, Counter[str]] = defaultdict(Counter)

    def count(self, key: str, group: PodGroup | None) -> bool:
        """None for one that is not admitted, or has ended. Returns whether room may have been freed."""
        before = self._admitted.pop(key, None)
        if before:
            self._by_queue[before[0]].subtract(dict(before[1]))
            if not any(self._by_queue[before[0]].values()):
                del self._by_queue[before[0]]
        if group and not _fault(group):
            queue, size = self._admitted[key] = _queue(group), group.spec.admission_size()
            self._by_queue[queue].update(dict(size))
        return before is not None and before != self._admitted.get(key)

    def judge(self, waiting: Iterable[PodGroup]) -> Iterator[tuple[PodGroup, str]]:
        """Each with why it must go on waiting, or with nothing if it is admitted."""
        taken: dict[str, Counter[str]] = defaultdict(Counter)
        for queue, amounts in self._by_queue.items() if self._has_queues else ():
            for path in _lineage(destination_of(self._store, queue).path):
                taken[path].update(amounts)
        for group in sorted(waiting, key=self._turn):
            yield group, _fault(group) or (self._refusal(group, taken) if self._has_queues else "")

    def _refusal(self, group: PodGroup, taken: dict[str, Counter[str]]) -> str:
        to, config = destination_of(self._store, _queue(group)), self._store.get(QueueConfig)
        if to.refusal or config is None:
            return to.refusal
        size = dict(group.spec.admission_size())
        for path in _lineage(to.path):
            for name, most in config.queues[path].bounds.max:
                if name in size and taken[path][name] + size[name] > most:
                    asked, limit = shown(name, size[name]), shown(name, most)
                    return (
                        f"queue {path} has too little left of its {limit} {name} for minResources of {asked}"
                    )
        for path in _lineage(to.path):
            taken[path].update(size)
        return ""

    def _turn(self, group: PodGroup) -> tuple[int, float, str]:
        named, created = group.spec.priority_class_name, group.metadata.creation_timestamp
        found = self._store.get(PriorityClass, named)
        return -found.value if found else 0, created.timestamp() if created else math.inf, group.key


def _queue(group: PodGroup) -> str:
    return group.spec.queue or DEFAULT_QUEUE


def _fault(group: PodGroup) -> str:
    try:
        group.check()
    except InputError as error:
        return str(error)
    return ""


def _lineage(path: str) -> Iterator[str]:
    while path:
        yield path
        path = parent_path(path)
