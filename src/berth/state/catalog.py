"""The objects that select pods: Services and controllers for default spreading, and disruption budgets."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from berth.model import api
from berth.model.base import ApiObject, Value
from berth.model.pod import Pod
from berth.model.selectors import EVERYTHING, Labels, PodQuery, Selector
from berth.model.shape import Shape
from berth.state.indexes import QueryIndex

Selecting = api.Service | api.ReplicationController | api.ReplicaSet | api.StatefulSet

_CONTROLLERS: dict[tuple[str, str], type[ApiObject]] = {
    ("v1", "ReplicationController"): api.ReplicationController,
    ("apps/v1", "ReplicaSet"): api.ReplicaSet,
    ("apps/v1", "StatefulSet"): api.StatefulSet,
}


class Selectors:
    def __init__(self, namespaces: Mapping[str, Labels]) -> None:
        self._selectors: dict[type[ApiObject], dict[str, Selector]] = defaultdict(dict)
        self._services: QueryIndex[str] = QueryIndex(namespaces)

    def keys(self, kind: type[ApiObject]) -> Iterable[str]:
        return self._selectors[kind]

    def update(self, owner: Selecting) -> bool:
        """Returns whether anything changed."""
        given = owner.spec.selector
        selector = Selector.of_labels(given) if isinstance(given, dict) else Selector.of(given)
        if self._selectors[type(owner)].get(owner.key) == selector:
            return False
        self.remove(type(owner), owner.key)
        self._selectors[type(owner)][owner.key] = selector
        if isinstance(owner, api.Service) and given:
            self._services.add(owner.key, PodQuery.within(owner.metadata.namespace, selector))
        return True

    def remove(self, kind: type[ApiObject], key: str) -> bool:
        if kind is api.Service:
            self._services.remove(key)
        return self._selectors[kind].pop(key, None) is not None

    def siblings(self, shape: Shape) -> Selector:
        """What the pod's Services and its controller all select."""
        selector = EVERYTHING
        for key in self._services.matching(shape.identity):
            selector &= self._selectors[api.Service][key]
        owner = shape.controller
        if owner and (kind := _CONTROLLERS.get((owner.api_version, owner.kind))):
            selector &= self._selectors[kind].get(f"{shape.identity.namespace}/{owner.name}", EVERYTHING)
        return selector


class Budget(Value):
    key: str
    allowed: int
    #: Names of the pods whose disruption `allowed` already reflects.
    disrupted: frozenset[str]


class Budgets:
    def __init__(self, namespaces: Mapping[str, Labels]) -> None:
        self.by_key: dict[str, Budget] = {}
        #: Rises on every change.
        self.version = 0
        self._index: QueryIndex[str] = QueryIndex(namespaces)
        #: Those with an empty selector, which covers no pod for preemption, and all for the Eviction API.
        self._blankets: QueryIndex[str] = QueryIndex(namespaces)

    def update(self, budget: api.PodDisruptionBudget) -> None:
        key, status = budget.key, budget.status
        self.remove(key)
        self.by_key[key] = Budget(key, status.disruptions_allowed, frozenset(status.disrupted_pods))
        selector = Selector.of(budget.spec.selector)
        index = self._index if selector.requirements else self._blankets
        index.add(key, PodQuery.within(budget.metadata.namespace, selector))

    def remove(self, key: str) -> None:
        self.version += 1
        self.by_key.pop(key, None)
        self._index.remove(key)
        self._blankets.remove(key)

    def guarding(self, pod: Pod) -> list[Budget]:
        """The budgets that the Eviction API would ask about this pod."""
        indexes = self._index, self._blankets
        return [self.by_key[key] for index in indexes for key in index.matching(pod.shape.identity)]

    def spent_by(self, pod: Pod) -> list[Budget]:
        """The budgets that evicting this pod would draw on."""
        identity = pod.shape.identity
        covering = [self.by_key[key] for key in self._index.matching(identity)] if identity.labels else []
        return [budget for budget in covering if pod.name not in budget.disrupted]
