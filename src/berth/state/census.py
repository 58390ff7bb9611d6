"""Counts of placed pods on each node: by selector, by the terms that they carry, by port and by volume."""

from collections.abc import Mapping

from berth.model.base import Value
from berth.model.claims import NO_CLAIMS, Claims
from berth.model.disks import DiskUse
from berth.model.pod import Pod
from berth.model.selectors import Identity, Labels, PodQuery
from berth.model.shape import HostPort, PodTerm
from berth.state.columns import Cache, Tally
from berth.state.indexes import IdentityIndex, QueryIndex

_COUNTED_QUERIES = 16384
# Queries that match nothing are mostly those of workloads that have gone. About so many are kept.
_IDLE_QUERIES = 256


class Carried(Value):
    """An affinity term that placed pods carry. Its weight is None if it is required."""

    term: PodTerm
    weight: int | None


class TermCensus:
    """Where the pods that carry each term are, found by the pods that the term is about."""

    def __init__(self, namespaces: Mapping[str, Labels]) -> None:
        self._carriers: dict[Carried, Tally] = {}
        self._index: QueryIndex[Carried] = QueryIndex(namespaces)

    def about(self, pod: Identity) -> list[tuple[Carried, Tally]]:
        return [(each, self._carriers[each]) for each in self._index.matching(pod)] if self._carriers else []

    def count(self, carried: Carried, row: int, sign: int) -> None:
        tally = self._carriers.get(carried)
        if tally is None:
            tally = self._carriers[carried] = Tally()
            self._index.add(carried, carried.term.pods)
        tally.add(row, sign)
        if not tally:
            del self._carriers[carried]
            self._index.remove(carried)


class Census:
    def __init__(self, namespaces: Mapping[str, Labels]) -> None:
        #: Required anti-affinity terms.
        self.repelling = TermCensus(namespaces)
        #: Required affinity terms and preferred terms of both kinds, which only affect scores.
        self.leaning = TermCensus(namespaces)
        #: By the key of a volume claim, or by the use of a disk.
        self.users: dict[str | DiskUse, Tally] = {}
        #: How often the pods on each node name a volume that might be attached.
        self.volume_mentions = Tally()
        self._ports: dict[int, dict[HostPort, Tally]] = {}
        #: Each placed pod's row and whether it is terminating, by identity and UID.
        self._members: dict[Identity, dict[str, tuple[int, bool]]] = {}
        self._identities = IdentityIndex(namespaces)
        self._tallies: Cache[PodQuery, Tally] = Cache(_COUNTED_QUERIES)
        self._queries: QueryIndex[PodQuery] = QueryIndex(namespaces)
        self._weed_at = _IDLE_QUERIES

    def matching(self, query: PodQuery) -> Tally:
        """The placed pods that match. Counted once, and then kept up to date while the query is in use."""
        tally = self._tallies.find(query)
        if tally is None:
            if len(self._tallies) >= self._weed_at:
                self._forget([each for each, counted in self._tallies.items() if not counted])
                self._weed_at = 2 * len(self._tallies) + _IDLE_QUERIES
            tally = Tally()
            for identity in self._identities.matching(query):
                for row, terminating in self._members[identity].values():
                    if not (terminating and query.skips_terminating):
                        tally.add(row, 1)
            self._queries.add(query, query)
            if dropped := self._tallies.keep(query, tally):
                self._queries.remove(dropped)
        return tally

    def clashing(self, port: HostPort) -> list[Tally]:
        return [tally for used, tally in self._ports.get(port.port, {}).items() if used.clashes_with(port)]

    def namespaces_changed(self) -> None:
        self._forget([each for each in self._tallies if any(scope.selector for scope in each.scopes)])

    def count(self, pod: Pod, row: int, sign: int) -> None:
        shape = pod.shape
        self._enrol(pod, row, sign)
        for query in self._queries.matching(shape.identity):
            if not (pod.terminating and query.skips_terminating):
                self._tallies[query].add(row, sign)
        for term in shape.anti_affinity:
            self.repelling.count(Carried(term, None), row, sign)
        for term in shape.affinity:
            self.leaning.count(Carried(term, None), row, sign)
        for preference in shape.pod_preferences:
            self.leaning.count(Carried(preference.term, preference.weight), row, sign)
        if shape.claims is not NO_CLAIMS:
            self._count_volumes(shape.claims, row, sign)
        for port in shape.ports:
            users = self._ports.setdefault(port.port, {})
            users.setdefault(port, Tally()).add(row, sign)
            if not users[port]:
                del users[port]
            if not users:
                del self._ports[port.port]

    def _forget(self, queries: list[PodQuery]) -> None:
        for query in queries:
            del self._tallies[query]
            self._queries.remove(query)

    def _count_volumes(self, claims: Claims, row: int, sign: int) -> None:
        if mentions := len(claims.volumes) + len(claims.migrated_disks):
            self.volume_mentions.add(row, sign * mentions)
        used: list[str | DiskUse] = [*[name.key for name in claims.volumes], *claims.disks]
        for key in used:
            self.users.setdefault(key, Tally()).add(row, sign)
            if not self.users[key]:
                del self.users[key]

    def _enrol(self, pod: Pod, row: int, sign: int) -> None:
        identity = pod.shape.identity
        members = self._members.get(identity)
        if members is None:
            members = self._members[identity] = {}
            self._identities.add(identity)
        if sign > 0:
            members[pod.uid] = (row, pod.terminating)
        else:
            del members[pod.uid]
        if not members:
            del self._members[identity]
            self._identities.remove(identity)
