"""The figures of a replay: waits, use, evictions, and each queue's share."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from berth.model.base import Result
from berth.model.resources import PODS, in_base_units
from berth.simulate.curves import Curve
from berth.simulate.replay import Replay, Stint
from berth.state.cluster import Cluster

#: Stands for all that ResourceSlices publish.
DEVICES = "devices"


class Run(Result):
    """One life of a pod. Times are seconds from the start, and None for what did not happen."""

    asked: float | None
    started: float | None
    ended: float | None
    node: str | None
    devices: Sequence[str]
    evicted: bool

    @classmethod
    def of(cls, stint: Stint) -> Self:
        started, ended = (each if each < math.inf else None for each in (stint.started, stint.ended))
        return cls(stint.asked, started, ended, stint.node or None, stint.devices, stint.evicted)


class Waits(Result):
    """Seconds from asking for a node to getting one. A wait that never ended is not counted."""

    count: int
    median: float
    p99: float
    longest: float

    @classmethod
    def of(cls, stints: Iterable[Stint]) -> Self:
        waits = waits_in(stints)
        median, p99, longest = np.quantile(waits or [0], [0.5, 0.99, 1], method="inverted_cdf").tolist()
        return cls(len(waits), round(median, 3), round(p99, 3), round(longest, 3))


class Use(Result):
    #: In cores for cpu.
    capacity: float
    #: Fractions of the capacity that were requested.
    mean: float
    peak: float


class QueueShare(Result):
    #: By resource, the mean fraction of the cluster's capacity.
    share: dict[str, float]
    waits: Waits
    evictions: int


class Summary(Result):
    seconds: float
    nodes: int
    #: How many pods ended with each status.
    pods: dict[str, int]
    waits: Waits
    evictions: int
    use: dict[str, Use]
    queues: dict[str, QueueShare]


def summarise(replay: Replay) -> Summary:
    simulation, horizon = replay.simulation, replay.horizon
    capacity = capacities(simulation.cluster)

    def share(stints: list[Stint]) -> QueueShare:
        used = {name: curve.mean(horizon) for name, curve in usage(stints).items()}
        shares = {name: round(used[name] / total, 6) for name, total in capacity.items() if name in used}
        return QueueShare(shares, Waits.of(stints), sum(each.evicted for each in stints))

    return Summary(
        seconds=horizon,
        nodes=simulation.cluster.nodes.count,
        pods=dict(Counter(each.status for each in simulation.outcomes.values())),
        waits=Waits.of(replay.stints),
        evictions=sum(each.evicted for each in replay.stints),
        use={
            name: Use(in_base_units(name, capacity[name]), round(each.mean(horizon), 6), round(each.peak, 6))
            for name, each in fullness(replay).items()
        },
        queues={path: share(stints) for path, stints in by_queue(replay.stints).items()},
    )


def capacities(cluster: Cluster) -> dict[str, int]:
    """What nodes offer in all, of each resource that pods can use up but for their slots."""
    totals: Counter[str] = Counter()
    for host in cluster.nodes.by_name.values():
        totals.update(host.node.allocatable if host.node else ())
        totals[DEVICES] += len(cluster.devices.local_stock(host.name)[0])
    totals[DEVICES] += sum(len(each.devices) for each in cluster.devices.published.on(""))
    names = sorted(totals.keys() - {PODS}, key=lambda name: (name == DEVICES, "/" in name, name))
    return {name: totals[name] for name in names if totals[name]}


def fullness(replay: Replay) -> dict[str, Curve]:
    """The fraction in use, of each resource that any pod used."""
    used = usage(replay.stints) | {DEVICES: Curve.of_samples(replay.devices_taken)}
    return {
        name: Curve(used[name].times, used[name].values / total)
        for name, total in capacities(replay.simulation.cluster).items()
        if name in used and used[name].peak
    }


def usage(stints: Iterable[Stint]) -> dict[str, Curve]:
    spans: dict[str, list[tuple[float, float, float]]] = defaultdict(list)
    alike = Counter((each.started, each.ended, each.amounts) for each in stints)
    for (started, ended, amounts), pods in alike.items():
        for name, amount in amounts:
            spans[name].append((started, ended, amount * pods))
    return {name: Curve.of_spans(some) for name, some in spans.items()}


def waiting(stints: Iterable[Stint]) -> Curve:
    return Curve.of_spans(
        (each.asked, min(each.started, each.ended), 1) for each in stints if each.asked is not None
    )


def waits_in(stints: Iterable[Stint]) -> list[float]:
    return [
        each.started - each.asked for each in stints if each.asked is not None and each.started < math.inf
    ]


def by_queue(stints: Sequence[Stint]) -> dict[str, list[Stint]]:
    queues: dict[str, list[Stint]] = defaultdict(list)
    for stint in stints:
        if stint.queue:
            queues[stint.queue].append(stint)
    return dict(sorted(queues.items()))
