"""Keeps a gang within one rack, block or other domain."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from berth.engine.placement.search import Search
from berth.framework.plugin import Filter, Reads, Reason
from berth.model.gangs import GangSpec
from berth.model.pod import Pod
from berth.state.cluster import Cluster
from berth.state.columns import Floats, Ints, Mask
from berth.state.events import EventType
from berth.state.selection import Selection


@dataclass(frozen=True)
class InDomain(Filter):
    reads = Reads.CLUSTER
    #: Labels and their values. None stands for a value that no node has.
    labels: tuple[tuple[str, str | None], ...]

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        for key, value in self.labels:
            where = f"the gang's {key}, {value}" if value is not None else f"any {key}"
            inside = nodes.table.label(key).among(() if value is None else (value,), nodes.rows)
            yield Reason(f"node(s) were not in {where}", (EventType.NODE_LABELS,), unresolvable=True), ~inside


class Domain(NamedTuple):
    #: Labels and their values; empty for the whole cluster. A preferred label comes before a required one.
    keys: Sequence[str] = ()
    values: Sequence[str | None] = ()
    rows: Ints | None = None
    preferred: bool = False
    #: No more members than this fit without evictions.
    most: float = math.inf

    @property
    def rule(self) -> InDomain | None:
        return self._rule(0)

    @property
    def required_rule(self) -> InDomain | None:
        """Without what is only preferred."""
        return self._rule(int(self.preferred))

    def _rule(self, skipped: int) -> InDomain | None:
        labels = tuple(zip(self.keys, self.values, strict=True))[skipped:]
        return InDomain(labels) if labels else None


_ANYWHERE = Domain()


def domains(search: Search, spec: GangSpec, standing: Sequence[Pod]) -> list[Domain]:
    """Where to look, in order: preferred domains, and then required ones or else anywhere."""
    required, preferred = spec.required_topology, spec.preferred_topology
    search.domain = None
    keys = [preferred, required] if required else [preferred]
    found = _domains(search, keys, standing, preferred=True) if preferred else []
    if not required:
        return [*found, _ANYWHERE]
    nowhere = Domain([required], [None], np.zeros(0, np.int64), most=0)
    return found + (_domains(search, [required], standing, preferred=False) or [nowhere])


def _domains(search: Search, keys: list[str], standing: Sequence[Pod], preferred: bool) -> list[Domain]:
    """Those with room enough, tightest first; then the rest, roomiest first."""
    cluster = search.cluster
    columns, inside = [cluster.nodes.label(key) for key in keys], cluster.nodes.present
    codes = np.zeros(len(inside), np.int64)
    for key, column in zip(keys, columns, strict=True):
        settled = _settled(cluster, key, standing)
        inside = inside & (column.codes > 0 if settled is None else column.among((settled,), slice(None)))
        codes = codes * len(column.values) + column.codes
    rows = inside.nonzero()[0]
    if not len(rows):
        return []
    _, firsts, domain_of, sizes = np.unique(codes[rows], True, True, True)
    places, spare, most = _room(search, rows, domain_of)
    ample, ends, grouped = places >= search.need, sizes.cumsum(), rows[domain_of.argsort(kind="stable")]
    labels = [np.array(column.values, object)[column.codes[rows[firsts]]] for column in columns]
    order = np.lexsort((labels[0].astype(str), np.where(ample, spare, -places), ~ample))
    ordered = (each[order].tolist() for each in (ends - sizes, ends, most, *labels))
    return [
        Domain(keys, values, grouped[start:end], preferred, bound)
        for start, end, bound, *values in zip(*ordered, strict=True)
    ]


def _settled(cluster: Cluster, key: str, standing: Sequence[Pod]) -> str | None:
    """The domain that placed members have already chosen."""
    nodes = (cluster.placed[pod.uid].node for pod in standing)
    return next((node.labels[key] for node in nodes if node and key in node.labels), None)


def _room(search: Search, rows: Ints, domain_of: Ints) -> tuple[Floats, Floats, Floats]:
    """For each domain: the members that have a node now, their places in all, and a bound on how many fit.

    A member that has no node now may get one through another's affinity, so the bound asks local rules alone.
    """
    cluster, planner = search.cluster, search.evaluator.planner
    places, spare, most = np.zeros((3, domain_of.max() + 1))
    for kind in search.kinds:
        feasible = np.zeros(len(cluster.nodes), np.bool_)
        feasible[search.rows(kind[0])] = True
        room = search.slots(kind[0], rows) * planner.local_results(search.plan(kind[0])).admitted[rows]
        most += np.minimum(np.bincount(domain_of, room), len(kind))
        open_now = np.bincount(domain_of, room * feasible[rows])
        places += np.minimum(open_now, len(kind))
        spare += open_now
    asks, counts = [dict(search.takes(kind[0])) for kind in search.kinds], list(map(len, search.kinds))
    for name in set().union(*asks):
        smallest_first = np.sort(np.repeat([float(each.get(name, 0)) for each in asks], counts)).cumsum()
        free = np.bincount(domain_of, cluster.nodes.resource(name).free[rows].clip(0))
        # The margin is for the rounding of doubles.
        most = np.minimum(most, smallest_first.searchsorted(free * (1 + 1e-9), side="right"))
    return places, spare, np.where(places > 0, most, 0)
