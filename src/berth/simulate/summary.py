"""A replay's `summary` and its pods' `runs`, as JSON gives them."""

import math
from collections.abc import Iterable, Sequence
from typing import Self

from berth.model.base import Result
from berth.model.resources import PODS, in_base_units
from berth.simulate.observer import DRA
from berth.simulate.replay import Replay
from berth.simulate.samples import Durations
from berth.simulate.tally import DEVICES, GPUS, NO_GROUP, Group, Stint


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
    def of(cls, groups: Iterable[Group]) -> Self:
        waits = Durations.merged(each.started for each in groups)
        return cls(len(waits), *map(waits.quantile, (0.5, 0.99, 1)))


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
    """Its tally must be closed."""
    tally, horizon = replay.tally, replay.horizon
    names = _in_order(name for name in tally.offered if name != GPUS and not name.endswith(DRA))
    capacity = {name: total for name in names if (total := tally.offered[name].mean(horizon))}

    def use(name: str, total: float) -> Use:
        used, most = tally.used[name], tally.offered[name].peak
        amount = in_base_units(name, round(total))
        return Use(amount, round(used.mean(horizon) / total, 6), round(used.peak / most, 6))

    def share(group: Group) -> QueueShare:
        used = {name: group.used[name] for name in capacity if name in group.used and group.used[name].peak}
        shares = {name: round(each.mean(horizon) / capacity[name], 6) for name, each in used.items()}
        return QueueShare(shares, Waits.of([group]), group.evictions)

    queues = sorted(tally.groups.keys() - {NO_GROUP}) if replay.simulation.ledger else []
    return Summary(
        seconds=horizon,
        nodes=replay.simulation.cluster.nodes.count,
        pods={str(status): pods for status, pods in replay.statuses().items()},
        waits=Waits.of(tally.groups.values()),
        evictions=tally.evicted.pods,
        use={name: use(name, total) for name, total in capacity.items() if tally.used[name].peak},
        queues={path: share(tally.groups[path]) for path in queues},
    )


def _in_order(names: Iterable[str]) -> list[str]:
    return sorted(set(names) - {PODS}, key=lambda name: (name == DEVICES, "/" in name, name))
