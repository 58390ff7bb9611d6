"""Nodes, their GPUs and their devices, as rows; and their sums by model or by rack."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from berth.engine.inspect import View, owner_of
from berth.model import api
from berth.model.devices import Device
from berth.model.resources import CPU, MEMORY, PODS
from berth.model.words import listed
from berth.state import inventory
from berth.state.capacity import is_binary, spelled
from berth.state.cluster import Cluster
from berth.state.nodes import NodeInfo
from berth.web.dashboard.rows import DeviceRow, Gpus, Meter, NodeRow, Share

#: How the names of labels and of device attributes end that give a model, and those that give a rack.
_MODEL_NAMES = (
    "gpu.product",
    "gpu.product-name",
    "productname",
    "gpu-model",
    "gke-accelerator",
    "model",
    "accelerator",
)
_RACK_WORDS = ("rack", "clique", "block", "zone")
UNNAMED = "unnamed"


@dataclass(frozen=True)
class Pool:
    """The GPU nodes of one model, or of one rack."""

    name: str
    nodes: int
    gpus: Gpus
    #: The most whole GPUs that a job could have now: in one pod, and as a gang of any number.
    largest_pod: int
    largest_gang: int

    @property
    def free(self) -> float:
        return self.gpus.free

    @property
    def stranded(self) -> float:
        return self.gpus.stranded


def pools(nodes: Iterable[NodeRow], name_of: Callable[[NodeRow], str]) -> list[Pool]:
    by_name: dict[str, list[NodeRow]] = defaultdict(list)
    for node in nodes:
        if node.gpus.total:
            by_name[name_of(node)].append(node)
    return [_pool(name, some) for name, some in sorted(by_name.items())]


def _pool(name: str, nodes: Sequence[NodeRow]) -> Pool:
    whole = [each.whole for each in nodes]
    return Pool(name, len(nodes), Gpus.sum(each.gpus for each in nodes), max(whole), sum(whole))


def grouping_labels(nodes: Sequence[NodeRow]) -> list[str]:
    """Those that divide the GPU nodes into groups, the likeliest to name a rack first."""
    with_gpus = [each for each in nodes if each.gpus.total]
    values = Counter(key for key, _ in {pair for each in with_gpus for pair in each.labels.items()})

    def likelihood(key: str) -> int:
        return next((rank for rank, word in enumerate(_RACK_WORDS) if word in key.lower()), len(_RACK_WORDS))

    useful = [
        key for key, n in values.items() if likelihood(key) < len(_RACK_WORDS) or 1 < n < len(with_gpus)
    ]
    return sorted(useful, key=lambda key: (likelihood(key), key))


def node_rows(view: View) -> list[NodeRow]:
    usage, rows = view.gpu_usage_by_node(), []
    for name, host in sorted(view.cluster.nodes.by_name.items()):
        if (node := host.node) is None:
            continue
        gpus, whole = Gpus(), 0
        if found := usage.get(name):
            kept = sum(view.gpus_of(pod) for pod in host.pods.values() if pod.placeholder)
            gpus = Gpus(found.total - found.idle - kept, kept, cordoned=found.idle)
            if not node.cordoned:
                gpus = replace(gpus, cordoned=0, stranded=found.stranded, free=found.idle - found.stranded)
                whole = int(found.whole) if all(host.free(each) > 0 for each in (CPU, MEMORY, PODS)) else 0
        devices = _devices(view.cluster, host)
        model = _model(node.labels.items()) or next((each.model for each in devices if each.model), "")
        rows.append(
            NodeRow(
                name=name,
                labels=node.labels,
                taints=_taints(node.taints),
                cordoned=node.cordoned,
                model=(model or UNNAMED) if gpus.total else "",
                gpus=gpus,
                whole=whole,
                meters={r: Meter(r, host.requested.get(r, 0), n) for r, n in node.allocatable.items() if n},
                pods=host.requested.get(PODS, 0),
                devices=devices,
                held_for=(),
            )
        )
    return rows


def with_holds(row: NodeRow, view: View) -> NodeRow:
    """A hold keeps the GPUs that are idle now, and the others as they come free."""
    host = view.cluster.nodes.by_name.get(row.name)
    if not (host and host.held):
        return row
    gpus, held = row.gpus, sum(map(view.gpus_of, host.held.values()))
    of_free = min(held, gpus.free)
    of_stranded = min(held - of_free, gpus.stranded)
    reserved = gpus.reserved + of_free + of_stranded
    gpus = replace(gpus, reserved=reserved, free=gpus.free - of_free, stranded=gpus.stranded - of_stranded)
    owners = sorted(set(map(owner_of, host.held.values())))
    return replace(
        row, gpus=gpus, whole=min(row.whole, math.floor(gpus.free + gpus.stranded)), held_for=owners
    )


def _devices(cluster: Cluster, host: NodeInfo) -> list[DeviceRow]:
    if host.name not in cluster.devices.published.shelves:
        return []
    return [
        DeviceRow(
            "/".join(each.id),
            _model_of(each.spec),
            _taints(e.taint for e in each.taints),
            _shares(cluster, each),
        )
        for each in cluster.devices.local_stock(host.name).devices
    ]


def _shares(cluster: Cluster, device: inventory.Device) -> list[Share]:
    binary = {name for name, each in device.spec.capacity.items() if is_binary(each.value)}
    grants = sorted(cluster.devices.grants.on.get(device.id, ()), key=lambda each: each.owner)
    return [
        Share(
            grant.owner,
            sorted(grant.consumers),
            listed(
                f"{spelled(n, name in binary)} {name}" for name, n in grant.shares.get(device.id, {}).items()
            ),
        )
        for grant in grants
    ]


def _model_of(device: Device) -> str:
    return _model((name, each.string) for name, each in device.attributes.items() if each.string)


def _model(facts: Iterable[tuple[str, str]]) -> str:
    given = {name.rpartition("/")[2].lower(): value for name, value in facts}
    return next((given[name] for name in _MODEL_NAMES if name in given), "")


def _taints(taints: Iterable[api.Taint]) -> list[str]:
    return [f"{each.key}{'=' * bool(each.value)}{each.value}:{each.effect}" for each in taints]
