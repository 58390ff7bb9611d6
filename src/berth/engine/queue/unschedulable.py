"""Unschedulable pods and gangs, filed by the changes that could help them.

Alike units wait as one class. When a change may help the class, only its first is woken, as its
representative. The next follows if that is placed, so one freed slot costs two attempts however many wait.
"""

from collections.abc import Hashable, Iterable, Iterator

from berth.engine.placement.hints import Hints
from berth.engine.placement.rejection import Rejection
from berth.engine.queue.queued_unit import QueuedUnit
from berth.engine.queue.room_index import MinRequestIndex
from berth.model.devices import ResourceClaim
from berth.quota.reclaim import Reclaim
from berth.state.cluster import Cluster
from berth.state.events import (
    ClusterEvents,
    EventType,
    ObjectChanged,
    PodArrived,
    PodLeft,
    RepellerLeft,
    Topic,
)
from berth.state.indexes import IdentityIndex, QueryIndex

_NO_HINTS = Hints()
_NO_HINTS.topics.clear()


class EquivalenceClass:
    __slots__ = ("entries", "hints", "key", "nominated", "reclaim", "rejection", "representative")

    def __init__(self, key: Hashable, nominated: bool) -> None:
        self.key = key
        #: Nominees wait apart from the others, since they may not preempt again yet.
        self.nominated = nominated
        #: In order of arrival. The representative stays listed while it is being tried.
        self.entries: dict[QueuedUnit, None] = {}
        self.representative: QueuedUnit | None = None
        self.hints = _NO_HINTS
        #: The last one for which nodes were asked, and what the last of any kind said about taking back.
        self.rejection = Rejection()
        self.reclaim: Reclaim | None = None

    @property
    def first(self) -> QueuedUnit:
        return next(iter(self.entries))


def _subscriptions(hints: Hints) -> set[Topic]:
    return hints.topics.keys() - ({EventType.ROOM_FREED} if hints.min_requests else set())


class UnschedulableUnits:
    def __init__(self, cluster: Cluster) -> None:
        namespaces = cluster.namespaces
        self.classes: dict[Hashable, EquivalenceClass] = {}
        self.class_of: dict[QueuedUnit, EquivalenceClass] = {}
        self._subscribers: dict[Topic, dict[EquivalenceClass, None]] = {}
        #: Lone pods with like claims wait as one class, whose hints name the claims of only one of them.
        self._claimants: dict[ObjectChanged, dict[QueuedUnit, None]] = {}
        self._claims_of: dict[QueuedUnit, set[ObjectChanged]] = {}
        self._devices = cluster.devices
        self._arrivals: QueryIndex[Topic] = QueryIndex(namespaces)
        self._departures: QueryIndex[Topic] = QueryIndex(namespaces)
        self._repelled = IdentityIndex(namespaces)
        self._by_size: MinRequestIndex[EquivalenceClass] = MinRequestIndex(cluster)

    @property
    def follows_pods(self) -> bool:
        return bool(self._arrivals or self._departures)

    def join(self, entry: QueuedUnit, key: Hashable, nominated: bool) -> EquivalenceClass:
        alike = self.classes.get(key)
        if alike is None:
            alike = self.classes[key] = EquivalenceClass(key, nominated)
        alike.entries[entry] = None
        self.class_of[entry] = alike
        if (names := entry.pod.shape.claims.devices) and not (entry.is_gang or entry in self._claims_of):
            self._claims_of[entry] = {ObjectChanged(ResourceClaim, name.key) for name in names}
            for claim in self._claims_of[entry]:
                self._claimants.setdefault(claim, {})[entry] = None
        return alike

    def leave(self, entry: QueuedUnit) -> EquivalenceClass | None:
        """Returns the entry's class if it now needs another representative."""
        alike = self.class_of.pop(entry, None)
        if alike is None:
            return None
        del alike.entries[entry]
        for claim in self._claims_of.pop(entry, ()):
            del self._claimants[claim][entry]
            if not self._claimants[claim]:
                del self._claimants[claim]
        if not alike.entries:
            self.set_hints(alike, _NO_HINTS)
            del self.classes[alike.key]
        elif alike.representative is entry:
            alike.representative = None
            return alike
        return None

    def set_hints(self, alike: EquivalenceClass, hints: Hints) -> None:
        before, after = _subscriptions(alike.hints), _subscriptions(hints)
        self._unsubscribe(alike, before - after)
        for request in alike.hints.min_requests - hints.min_requests:
            self._by_size.remove(alike, request)
        for request in hints.min_requests - alike.hints.min_requests:
            self._by_size.add(alike, request)
        for topic in after - before:
            if topic not in self._subscribers:
                self._subscribers[topic] = {}
                self._index(topic)
            self._subscribers[topic][alike] = None
        alike.hints = hints

    def add_hints(self, alike: EquivalenceClass, more: Hints) -> None:
        hints = Hints()
        hints.extend(alike.hints)
        hints.extend(more)
        hints.veto = more.veto
        if min_requests := more.min_requests or alike.hints.min_requests:
            hints.insist_on(*min_requests)
        self.set_hints(alike, hints)

    def estranged(self, events: ClusterEvents) -> list[QueuedUnit]:
        """The pods that are no longer like their class, since a claim of theirs has changed."""
        changed = {each for claim in events.objects for each in self._claimants.get(claim, ())}
        likeness = self._devices.likeness
        unlike = [e for e in changed if likeness(e.pod.shape) != self.class_of[e].rejection.likeness]
        return sorted(unlike, key=lambda each: each.order)

    def concerned(self, events: ClusterEvents) -> dict[EquivalenceClass, set[int] | None]:
        """The classes that the events could help, and on which rows; None stands for any row."""
        found: dict[EquivalenceClass, set[int] | None] = {}
        for topic, rows in self._topics(events):
            for alike in self._subscribers.get(topic, ()):
                known = found.setdefault(alike, rows)
                if known is None or not rows or alike.hints.topics[topic]:
                    found[alike] = None
                elif known is not rows:
                    found[alike] = known | rows
        for row in events.rows.get(EventType.ROOM_FREED, ()):
            for alike in self._by_size.served_at(row):
                if (known := found.get(alike, set())) is not None:
                    found[alike] = known | {row}
        return found

    def _topics(self, events: ClusterEvents) -> Iterator[tuple[Topic, set[int]]]:
        yield from events.rows.items()
        topics: set[Topic] = {*events.objects}
        if self.follows_pods:
            topics.update(topic for pod in events.arrived for topic in self._arrivals.matching(pod))
            topics.update(topic for pod in events.left for topic in self._departures.matching(pod))
        for term in events.repellers_left:
            topics.update(map(RepellerLeft, self._repelled.matching(term)))
        for topic in topics:
            yield topic, set()

    def _index(self, topic: Topic) -> None:
        match topic:
            case PodArrived(pods):
                self._arrivals.add(topic, pods)
            case PodLeft(pods):
                self._departures.add(topic, pods)
            case RepellerLeft(pod):
                self._repelled.add(pod)

    def _unsubscribe(self, alike: EquivalenceClass, topics: Iterable[Topic]) -> None:
        for topic in topics:
            del self._subscribers[topic][alike]
            if not self._subscribers[topic]:
                del self._subscribers[topic]
                self._arrivals.remove(topic)
                self._departures.remove(topic)
                if isinstance(topic, RepellerLeft):
                    self._repelled.remove(topic.pod)
