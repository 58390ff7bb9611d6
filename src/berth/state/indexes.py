"""Finding pods by selector and selectors by pod, without scanning either."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Generic, TypeVar

from berth.model.selectors import Identity, Labels, PodQuery

T = TypeVar("T", bound=Hashable)

#: A label, or a namespace under the key None, that a pod must have to match some query.
_Anchor = tuple[str | None, str]


def _anchor_sets(query: PodQuery) -> list[list[_Anchor]]:
    """Sets of anchors. A pod that matches the query has exactly one anchor from each."""
    found: list[list[_Anchor]] = [
        [(each.key, value) for value in each.values]
        for each in query.selector.requirements
        if each.operator == "In"
    ]
    found += [[(None, name) for name in scope.names] for scope in query.scopes if scope.selector is None]
    return found


class QueryIndex(Generic[T]):
    """Items, each with a query, found by the pods that they match."""

    def __init__(self, namespaces: Mapping[str, Labels]) -> None:
        self._namespaces = namespaces
        self._buckets: dict[_Anchor | None, dict[T, PodQuery]] = {}
        self._filed: dict[T, Collection[_Anchor | None]] = {}

    def __bool__(self) -> bool:
        return bool(self._filed)

    def add(self, item: T, query: PodQuery) -> None:
        # The emptiest buckets, so that a label which every selector shares does not gather them all.
        choices: list[Collection[_Anchor | None]] = [*_anchor_sets(query)] or [[None]]
        anchors = min(choices, key=lambda some: sum(len(self._buckets.get(each, ())) for each in some))
        self._filed[item] = anchors
        for anchor in anchors:
            self._buckets.setdefault(anchor, {})[item] = query

    def remove(self, item: T) -> None:
        for anchor in self._filed.pop(item, ()):
            del self._buckets[anchor][item]
            if not self._buckets[anchor]:
                del self._buckets[anchor]

    def matching(self, pod: Identity) -> list[T]:
        if not self._filed:
            return []
        return [
            item
            for anchor in (None, (None, pod.namespace), *pod.labels.items())
            if (bucket := self._buckets.get(anchor))
            for item, query in bucket.items()
            if query.matches(pod, self._namespaces)
        ]


class IdentityIndex:
    """A set of identities, found by the queries that match them. A label key is indexed on first use."""

    def __init__(self, namespaces: Mapping[str, Labels]) -> None:
        self._namespaces = namespaces
        self._all: set[Identity] = set()
        self._key_uses: dict[str | None, int] = {}
        self._postings: dict[str | None, dict[str, set[Identity]]] = {}

    def add(self, pod: Identity) -> None:
        self._all.add(pod)
        for key, value in _anchors(pod):
            self._key_uses[key] = self._key_uses.get(key, 0) + 1
            if key in self._postings:
                self._postings[key].setdefault(value, set()).add(pod)

    def remove(self, pod: Identity) -> None:
        self._all.remove(pod)
        for key, value in _anchors(pod):
            self._key_uses[key] -= 1
            if not self._key_uses[key]:
                del self._key_uses[key]
                self._postings.pop(key, None)
            elif postings := self._postings.get(key):
                postings[value].remove(pod)
                if not postings[value]:
                    del postings[value]

    def matching(self, query: PodQuery) -> Iterator[Identity]:
        choices = [[self._having(*anchor) for anchor in anchors] for anchors in _anchor_sets(query)]
        for candidates in min(choices, key=lambda sets: sum(map(len, sets)), default=[self._all]):
            for pod in candidates:
                if query.matches(pod, self._namespaces):
                    yield pod

    def _having(self, key: str | None, value: str) -> Collection[Identity]:
        if key not in self._key_uses:
            return ()
        if key not in self._postings:
            postings = self._postings[key] = {}
            for pod in self._all:
                found = pod.namespace if key is None else pod.labels.get(key)
                if found is not None:
                    postings.setdefault(found, set()).add(pod)
        return self._postings[key].get(value, ())


def _anchors(pod: Identity) -> tuple[_Anchor, ...]:
    return ((None, pod.namespace), *pod.labels.items())
