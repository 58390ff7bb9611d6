"""Keeps a gang within one rack, block or other domain, or within as few as it can."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from berth.engine.placement.levels import InDomain, OnRows, column_of, domain_of
from berth.engine.placement.search import Search
from berth.engine.placement.spans import Leaf, cheapest_span
from berth.framework.plugin import Filter
from berth.model.gangs import GangSpec
from berth.model.pod import Pod
from berth.model.resources import is_extended
from berth.state.columns import Floats, Ints, Mask


class Domain(NamedTuple):
    spec: GangSpec
    #: Levels and their domains, a required one before the preferred. Empty for the whole cluster.
    keys: Sequence[str] = ()
    values: Sequence[str | None] = ()
    rows: Ints | None = None
    preferred: bool = False
    #: No more members than this fit without evictions.
    most: float = math.inf
    #: The rows that it is confined to, beyond what its levels say.
    within: Mask | None = None

    @property
    def rule(self) -> Filter | None:
        if self.within is None:
            return self._named(len(self.keys))
        return OnRows(self.mask(len(self.within)), "the domains chosen for the gang")

    @property
    def required_rule(self) -> Filter | None:
        """Without what is only preferred."""
        return self._named(bool(self.spec.required_topology))

    @property
    def is_finest(self) -> bool:
        spec = self.spec
        return self.preferred and len(self.keys) == bool(spec.required_topology) + len(
            spec.preferred_topology
        )

    def mask(self, length: int) -> Mask:
        if self.rows is None:
            return np.ones(length, np.bool_) if self.within is None else self.within
        inside = np.zeros(length, np.bool_)
        inside[self.rows] = True
        return inside

    def _named(self, levels: int) -> InDomain | None:
        named = tuple(zip(self.keys, self.values, strict=True))[:levels]
        return InDomain(named, self.spec.network) if named else None


def domains(
    search: Search, spec: GangSpec, standing: Sequence[Pod], within: Mask | None = None
) -> list[Domain]:
    """Where to look, in order: preferred domains from the finest, and then required ones or else anywhere."""
    required, preferred = [*filter(None, [spec.required_topology])], spec.preferred_topology
    search.domain, anywhere = None, Domain(spec, within=within)
    found = [
        domain
        for depth in range(len(preferred), 0, -1)
        for domain in _domains(
            search, anywhere._replace(keys=[*required, *preferred[:depth]], preferred=True), standing
        )
    ]
    if not required:
        return [*found, anywhere]
    nowhere = Domain(spec, required, [None], np.zeros(0, np.int64), most=0)
    return found + (_domains(search, anywhere._replace(keys=required), standing) or [nowhere])


def with_spans(
    search: Search, options: list[Domain], standing: Sequence[Pod], members: int
) -> Iterator[Domain]:
    """After the finest domains, for a gang that fits none: sets of them with room for so many members."""
    yield from (each for each in options if each.is_finest)
    levels = options[-1].spec.preferred_topology
    # Nodes may lack the finer labels.
    for depth in range(len(levels), 0, -1):
        yield from _spans(search, [each for each in options if not each.preferred], depth, standing, members)
    yield from (each for each in options if not each.is_finest)


def workers(search: Search) -> list[Pod]:
    """The members by whose size room is measured: the commonest, among those with accelerators if any."""
    alike: dict[object, list[Pod]] = {}
    for kind in search.kinds:
        plan = search.evaluator.planner.plan(kind[0].shape)
        alike.setdefault((plan.takes, plan.node_filters), []).extend(kind)

    def weight(pods: list[Pod]) -> tuple[bool, int]:
        shape = pods[0].shape
        return bool(shape.claims.devices) or any(is_extended(n) for n, _ in shape.requests.amounts), len(pods)

    return max(alike.values(), key=weight)


def _spans(
    search: Search, areas: list[Domain], depth: int, standing: Sequence[Pod], members: int
) -> Iterator[Domain]:
    """The cheapest in each area. Only a search shows how much of the workers' room the others take."""
    cluster, spec, pods = search.cluster, areas[0].spec, workers(search)
    if not (waiting := [pod for pod in pods if pod.uid not in cluster.placed]):
        return
    search.domain = None
    codes = np.array(
        [column_of(cluster, spec.network, each).codes for each in spec.preferred_topology[:depth]]
    )
    occupied = [tuple(codes[:, cluster.placed[pod.uid].row].tolist()) for pod in standing]
    fewest = min(len(waiting), members)
    for room in _measures(search, waiting[0]):
        usable = (room > 0) & codes.all(axis=0)
        for places in sorted({fewest, min(fewest + 1, members), members}):
            found = []
            for area in [each for each in areas if each.most >= members]:
                rows = np.flatnonzero(usable & area.mask(len(room)))
                if room[rows].sum() >= places:
                    found.append((*_span(codes, room, rows, places, occupied), area))
            for _, inside, area in sorted(found, key=lambda each: each[0]):
                within = inside & area.mask(len(room))
                yield area._replace(rows=np.flatnonzero(within), preferred=True, within=within)


def _span(codes: Ints, room: Ints, rows: Ints, places: int, occupied: list[Leaf]) -> tuple[float, Mask]:
    leaves, leaf_of = np.unique(codes[:, rows], axis=1, return_inverse=True)
    rooms = np.bincount(leaf_of.ravel(), room[rows]).astype(np.int64)
    price, chosen = cheapest_span(
        list(zip(map(tuple, leaves.T.tolist()), rooms.tolist(), strict=True)), places, occupied
    )
    return price, np.any([np.equal(codes.T, leaf).all(axis=1) for leaf in chosen], axis=0)


def _measures(search: Search, worker: Pod) -> Iterator[Ints]:
    """Places on each row. For members that need devices or affect each other, next as if one to a node."""
    cluster, unit = search.cluster, search.unit
    plan, room = search.evaluator.planner.plan(worker.shape), np.zeros(len(search.cluster.nodes), np.int64)
    rows = search.evaluator.feasible(worker, plan)
    room[rows] = search.slots(worker, rows)
    whole = next((e for e in unit.subgroups.get(worker.uid, ()) if e.minimum and e.required_topology), None)
    for each in (room, room.clip(0, 1)) if not search.independent and room.max(initial=0) > 1 else (room,):
        if whole is None:
            yield each
        else:
            codes = column_of(cluster, unit.spec.network, whole.required_topology).codes
            yield _in_multiples(each * (codes > 0), codes, whole.minimum)


def _in_multiples(room: Ints, codes: Ints, size: int) -> Ints:
    """Without the places that each domain has beyond a whole number of sub-groups."""
    order, totals = codes.argsort(kind="stable"), np.bincount(codes, room).astype(np.int64)
    earlier = room[order].cumsum() - room[order] - (totals.cumsum() - totals)[codes[order]]
    kept = np.zeros_like(room)
    kept[order] = ((totals - totals % size)[codes[order]] - earlier).clip(0, room[order])
    return kept


def _domains(search: Search, like: Domain, standing: Sequence[Pod]) -> list[Domain]:
    """Those with room enough, tightest first; then the rest, roomiest first."""
    cluster, network = search.cluster, like.spec.network
    columns = [column_of(cluster, network, key) for key in like.keys]
    inside, codes = (
        cluster.nodes.present & like.mask(len(cluster.nodes)),
        np.zeros(len(cluster.nodes), np.int64),
    )
    for key, column in zip(like.keys, columns, strict=True):
        # The domain that placed members have already chosen.
        chosen = (domain_of(cluster, network, key, pod) for pod in standing)
        settled = next((each for each in chosen if each is not None), None)
        inside = inside & (column.codes > 0 if settled is None else column.among((settled,), slice(None)))
        codes = np.unique(codes, return_inverse=True)[1] * len(column.values) + column.codes
    rows = inside.nonzero()[0]
    if not len(rows):
        return []
    _, firsts, index_of, sizes = np.unique(codes[rows], True, True, True)
    places, spare, most = _room(search, rows, index_of)
    ample, ends, grouped = places >= search.need, sizes.cumsum(), rows[index_of.argsort(kind="stable")]
    labels = [np.array(column.values, object)[column.codes[rows[firsts]]] for column in columns]
    order = np.lexsort((labels[-1].astype(str), np.where(ample, spare, -places), ~ample))
    ordered = (each[order].tolist() for each in (ends - sizes, ends, most, *labels))
    return [
        Domain(like.spec, like.keys, values, grouped[start:end], like.preferred, bound, like.within)
        for start, end, bound, *values in zip(*ordered, strict=True)
    ]


def _room(search: Search, rows: Ints, index_of: Ints) -> tuple[Floats, Floats, Floats]:
    """For each domain: the members that have a node now, their places in all, and a bound on how many fit.

    A member that has no node now may get one through another's affinity, so the bound asks local rules alone.
    """
    cluster, planner = search.cluster, search.evaluator.planner
    places, spare, most = np.zeros((3, index_of.max() + 1))
    for kind in search.kinds:
        feasible = np.zeros(len(cluster.nodes), np.bool_)
        feasible[search.rows(kind[0])] = True
        room = search.slots(kind[0], rows) * planner.local_results(search.plan(kind[0])).admitted[rows]
        most += np.minimum(np.bincount(index_of, room), len(kind))
        open_now = np.bincount(index_of, room * feasible[rows])
        places += np.minimum(open_now, len(kind))
        spare += open_now
    asks, counts = [dict(search.takes(kind[0])) for kind in search.kinds], list(map(len, search.kinds))
    for name in set().union(*asks):
        smallest_first = np.sort(np.repeat([float(each.get(name, 0)) for each in asks], counts)).cumsum()
        free = np.bincount(index_of, cluster.nodes.resource(name).free[rows].clip(0))
        # The margin is for the rounding of doubles.
        most = np.minimum(most, smallest_first.searchsorted(free * (1 + 1e-9), side="right"))
    return places, spare, np.where(places > 0, most, 0)
