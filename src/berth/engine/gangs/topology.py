"""Keeps a gang within one rack, block or other domain."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from berth.engine.gangs.search import Search, slots
from berth.framework.plugin import Filter, Reads, Reason
from berth.model.gangs import GangSpec
from berth.model.pod import Pod
from berth.state.cluster import Cluster
from berth.state.columns import Mask
from berth.state.events import EventType
from berth.state.selection import Selection

#: How many domains are tried, for each label.
MAX_DOMAINS = 16


@dataclass(frozen=True)
class InDomains(Filter):
    reads = Reads.CLUSTER
    #: Labels and their values. None stands for a value that no node has.
    domains: tuple[tuple[str, str | None], ...]

    def refusals(self, nodes: Selection) -> Iterator[tuple[Reason, Mask]]:
        for key, value in self.domains:
            where = f"the gang's {key}, {value}" if value is not None else f"any {key}"
            inside = nodes.table.label(key).among(() if value is None else (value,), nodes.rows)
            yield Reason(f"node(s) were not in {where}", (EventType.NODE_LABELS,), unresolvable=True), ~inside


def confinements(
    cluster: Cluster, search: Search, spec: GangSpec, standing: list[Pod], need: int, evicting: bool
) -> list[Filter | None]:
    """Where to look, in order: preferred domains, and then required ones or else anywhere."""
    required, preferred = spec.required_topology, spec.preferred_topology
    choices: list[Filter | None] = []
    for value in _values(cluster, search, preferred, standing, need, evicting) if preferred else ():
        domains: list[tuple[str, str | None]] = [(preferred, value)]
        if required:
            domains.append((required, _value_within(cluster, required, (preferred, value), standing)))
        choices.append(InDomains(tuple(domains)))
    if not required:
        return [*choices, None]
    values: list[str | None] = [*_values(cluster, search, required, standing, need, evicting)]
    return choices + [InDomains(((required, value),)) for value in values or [None]]


def _settled(cluster: Cluster, key: str, standing: list[Pod]) -> str | None:
    """The domain that placed members have already chosen."""
    nodes = (cluster.placed[pod.uid].node for pod in standing)
    return next((node.labels[key] for node in nodes if node and key in node.labels), None)


def _value_within(cluster: Cluster, key: str, inner: tuple[str, str], standing: list[Pod]) -> str | None:
    outer = cluster.nodes.label(key)
    codes = outer.codes[cluster.nodes.label(inner[0]).among((inner[1],), slice(None))]
    settled = _settled(cluster, key, standing)
    return settled if settled is not None else outer.values[int(codes.max(initial=0))]


def _values(
    cluster: Cluster, search: Search, key: str, standing: list[Pod], need: int, evicting: bool
) -> list[str]:
    """The domains with room enough, tightest first; then the roomiest of the rest."""
    if (settled := _settled(cluster, key, standing)) is not None:
        return [settled]
    labels = cluster.nodes.label(key)
    search.confinement = None
    seats, spare = np.zeros((2, len(labels.values)))
    for kind in search.kinds:
        rows = search.rows(kind[0])
        room = np.bincount(labels.codes[rows], slots(cluster, kind[0], rows), len(labels.values))
        seats += np.minimum(room, len(kind))
        spare += room
    domains = [(code, value) for code, value in enumerate(labels.values) if value is not None]
    ample = sorted((spare[code], value) for code, value in domains if seats[code] >= need)
    short = sorted((-seats[code], value) for code, value in domains if seats[code] < need)
    # If the tightest all fail for reasons that room does not show, the roomiest are the best hope.
    ample = ample if len(ample) <= MAX_DOMAINS else ample[: MAX_DOMAINS // 2] + ample[-MAX_DOMAINS // 2 :]
    # Room is all that independent members need, so only one short domain is tried, to say what is lacking.
    return [value for _, value in ample + short[: 1 if search.independent and not evicting else MAX_DOMAINS]]
