"""Nodes as cells, grouped by their size and shaded by their fullest resource."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from berth.model.resources import CPU, MEMORY, PODS, is_extended, roughly
from berth.model.words import counted
from berth.state.cluster import Cluster
from berth.state.nodes import NodeInfo

_MAX_POOLS = 12
_SHADES = 5


@dataclass(frozen=True, slots=True)
class Cell:
    title: str
    #: 0 for a node that is empty, and then up to `_SHADES`.
    shade: int
    cordoned: bool


@dataclass(frozen=True)
class Pool:
    title: str
    cells: list[Cell]


def node_map(cluster: Cluster, requested: Callable[[NodeInfo], Mapping[str, int]]) -> list[Pool]:
    by_size: dict[str, list[Cell]] = {}
    for host in cluster.nodes.by_name.values():
        if node := host.node:
            names = [CPU, MEMORY, *sorted(filter(is_extended, node.allocatable))]
            size = ", ".join(f"{roughly(name, n)} {name}" for name in names if (n := host.allocatable(name)))
            by_size.setdefault(size, []).append(_cell(host, requested(host), node.cordoned))
    pools = sorted(by_size.items(), key=lambda each: -len(each[1]))
    if len(pools) > _MAX_POOLS:
        pools[_MAX_POOLS - 1 :] = [
            ("other sizes", [c for _, cells in pools[_MAX_POOLS - 1 :] for c in cells])
        ]
    return [Pool(f"{counted(len(cells), 'node')} of {size or 'no size'}", cells) for size, cells in pools]


def _cell(host: NodeInfo, requested: Mapping[str, int], cordoned: bool) -> Cell:
    parts = {name: n / host.allocatable(name) for name, n in requested.items() if host.allocatable(name)}
    title = host.name + " (cordoned)" * cordoned
    if not parts:
        return Cell(title, 0, cordoned)
    fullest = max(parts, key=parts.__getitem__)
    title += f": {counted(requested.get(PODS, 0), 'pod')}, {parts[fullest]:.0%} of {fullest}"
    return Cell(title, min(1 + int(parts[fullest] * _SHADES), _SHADES), cordoned)
