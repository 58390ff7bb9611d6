"""The changes that could help a waiting unit."""

from berth.engine.placement.min_request import MinRequest
from berth.framework.plugin import Filter, Reads, Reason
from berth.state.events import EventType, Topic


class Hints:
    __slots__ = ("min_requests", "plugins", "topics", "veto")

    def __init__(self) -> None:
        #: Every node is refused by at least one of these.
        self.plugins: set[str] = set()
        #: True for a topic that can help on other nodes than the one where it happened.
        self.topics: dict[Topic, bool] = {EventType.NODE_ADDED: False}
        self.veto: Reason | None = None
        #: If there are any, freed room is of no help unless it serves one of them.
        self.min_requests: frozenset[MinRequest] = frozenset()

    def insist_on(self, *min_requests: MinRequest) -> None:
        local = self.topics.get(EventType.ROOM_FREED) is False
        if local and min_requests and all(each.amounts for each in min_requests):
            self.min_requests = frozenset(min_requests)
            # Room that was passed over as too small may grow, or its resource come from devices.
            self.topics = {EventType.NODE_ALLOCATABLE: False, EventType.DEVICE_CLASSES: False} | self.topics
            if any(each.within for each in min_requests):
                # Or it was passed over for the node that it is on.
                self.topics = {EventType.NODE_LABELS: False, EventType.NODE_TAINTS: False} | self.topics

    def note(self, plugin: str, rule: Filter, reason: Reason) -> None:
        self.plugins.add(plugin)
        for topic in reason.helped_by:
            self.topics[topic] = self.topics.get(topic, False) or rule.reads is Reads.CLUSTER

    def extend(self, other: "Hints") -> None:
        self.plugins |= other.plugins
        for topic, wide in other.topics.items():
            self.topics[topic] = self.topics.get(topic, False) or wide
