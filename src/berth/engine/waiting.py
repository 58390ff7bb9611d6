"""Unschedulable pods, filed by the changes that could help them.

Alike pods wait as one group. When a change may help the group, only its first pod is woken, as a scout.
The next follows when the scout finds a place, so one freed slot costs two attempts however many wait.
"""

from collections.abc import Hashable, Iterable, Iterator

from berth.engine.appetites import MinRequestIndex
from berth.engine.entry import QueuedUnit
from berth.engine.findings import Hints
from berth.state.cluster import Cluster
from berth.state.events import ClusterEvents, EventType, PodArrived, PodLeft, RepellerLeft, Topic
from berth.state.indexes import IdentityIndex, QueryIndex

_NO_HINTS = Hints()
_NO_HINTS.topics.clear()


class Group:
    __slots__ = ("entries", "hints", "key", "nominated", "reasons", "remark", "scout")

    def __init__(self, key: Hashable, nominated: bool) -> None:
        self.key = key
        #: Nominees wait apart from the others, since they may not preempt again yet.
        self.nominated = nominated
        #: In order of arrival. The scout stays listed while it is out.
        self.entries: dict[QueuedUnit, None] = {}
        self.scout: QueuedUnit | None = None
        self.hints = _NO_HINTS
        #: The reasons in the message that its pods were given.
        self.reasons: frozenset[str] = frozenset()
        self.remark = ""

    @property
    def first(self) -> QueuedUnit:
        return next(iter(self.entries))


def _subscriptions(hints: Hints) -> set[Topic]:
    return hints.topics.keys() - ({EventType.ROOM_FREED} if hints.appetites else set())


class WaitingRoom:
    def __init__(self, cluster: Cluster) -> None:
        namespaces = cluster.namespaces
        self.groups: dict[Hashable, Group] = {}
        self.group_of: dict[QueuedUnit, Group] = {}
        self._subscribers: dict[Topic, dict[Group, None]] = {}
        self._arrivals: QueryIndex[Topic] = QueryIndex(namespaces)
        self._departures: QueryIndex[Topic] = QueryIndex(namespaces)
        self._repelled = IdentityIndex(namespaces)
        self._hungry: MinRequestIndex[Group] = MinRequestIndex(cluster)

    @property
    def follows_pods(self) -> bool:
        return bool(self._arrivals or self._departures)

    def join(self, entry: QueuedUnit, key: Hashable, nominated: bool) -> Group:
        group = self.groups.get(key)
        if group is None:
            group = self.groups[key] = Group(key, nominated)
        group.entries[entry] = None
        self.group_of[entry] = group
        return group

    def leave(self, entry: QueuedUnit) -> Group | None:
        """Returns the entry's group if it now needs another scout."""
        group = self.group_of.pop(entry, None)
        if group is None:
            return None
        del group.entries[entry]
        if not group.entries:
            self.set_hints(group, _NO_HINTS)
            del self.groups[group.key]
        elif group.scout is entry:
            group.scout = None
            return group
        return None

    def set_hints(self, group: Group, hints: Hints) -> None:
        before, after = _subscriptions(group.hints), _subscriptions(hints)
        self._unsubscribe(group, before - after)
        for appetite in group.hints.appetites - hints.appetites:
            self._hungry.remove(group, appetite)
        for appetite in hints.appetites - group.hints.appetites:
            self._hungry.add(group, appetite)
        for topic in after - before:
            if topic not in self._subscribers:
                self._subscribers[topic] = {}
                self._index(topic)
            self._subscribers[topic][group] = None
        group.hints = hints

    def add_hints(self, group: Group, more: Hints) -> None:
        hints = Hints()
        hints.extend(group.hints)
        hints.extend(more)
        hints.veto = more.veto
        if appetites := more.appetites or group.hints.appetites:
            hints.crave(*appetites)
        self.set_hints(group, hints)

    def concerned(self, events: ClusterEvents) -> dict[Group, set[int] | None]:
        """The groups that the news could help, and on which rows; None stands for any row."""
        found: dict[Group, set[int] | None] = {}
        for topic, rows in self._topics(events):
            for group in self._subscribers.get(topic, ()):
                known = found.setdefault(group, rows)
                if known is None or not rows or group.hints.topics[topic]:
                    found[group] = None
                elif known is not rows:
                    found[group] = known | rows
        for row in events.rows.get(EventType.ROOM_FREED, ()):
            for group in self._hungry.served_at(row):
                if (known := found.get(group, set())) is not None:
                    found[group] = known | {row}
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

    def _unsubscribe(self, group: Group, topics: Iterable[Topic]) -> None:
        for topic in topics:
            del self._subscribers[topic][group]
            if not self._subscribers[topic]:
                del self._subscribers[topic]
                self._arrivals.remove(topic)
                self._departures.remove(topic)
                if isinstance(topic, RepellerLeft):
                    self._repelled.remove(topic.pod)
