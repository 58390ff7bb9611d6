"""The figures by which runs are compared. JSON, the terminal and the report all give these."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from berth.model.base import Result
from berth.model.gpus import is_gpu
from berth.model.resources import CPU, PODS, in_base_units
from berth.simulate.observer import DRA
from berth.simulate.replay import Replay
from berth.simulate.samples import Durations, Ranking
from berth.simulate.summary import Summary, summarise
from berth.simulate.tally import DEVICES, GPUS, NO_GROUP, Group, Size, Tally

MAX_JOBS = 10
_HOUR = 3600
_GPU_SIZES = (
    "no GPU", "part of a GPU", "1 GPU", "2 to 4 GPUs", "5 to 8 GPUs", "9 to 32 GPUs", "33 to 128 GPUs",
    "over 128 GPUs",
)  # fmt: skip
_CPU_SIZES = ("up to 1 CPU", "2 to 4 CPUs", "5 to 16 CPUs", "17 to 64 CPUs", "over 64 CPUs")
#: From the smallest.
SIZES = (*_CPU_SIZES, *_GPU_SIZES)


class AllWaits(Result):
    """In seconds. A pod that never started counts for as long as it had waited, so each is a lower bound."""

    count: int
    never_started: int
    mean: float
    median: float
    p99: float
    longest: float

    @classmethod
    def of(cls, groups: Collection[Group]) -> Self:
        waits, never = all_waits(groups), sum(len(each.unserved) for each in groups)
        mean = round(waits.total / max(len(waits), 1), 3)
        return cls(len(waits), never, mean, *map(waits.quantile, (0.5, 0.99, 1)))


class Supply(Result):
    """Of one resource: means over time. In cores for cpu."""

    capacity: float
    used: float


class GpuHours(Result):
    used: float
    idle: float
    #: Of those used: by pods that were then evicted.
    lost: float


class Share(Result):
    waits: AllWaits
    evictions: int
    #: Means over time.
    gpus: float
    cpus: float

    @classmethod
    def of(cls, groups: Collection[Group], horizon: float) -> Self:
        gpus, cpu = (sum(each.used[name].mean(horizon) for each in groups) for name in (GPUS, CPU))
        evictions = sum(each.evictions for each in groups)
        return cls(AllWaits.of(groups), evictions, round(gpus, 6), round(cpu / 1000, 6))


class Waiter(Result):
    job: str
    pods: int
    #: The longest wait of any of its pods, and whether that one ended with a node.
    seconds: float
    started: bool


class Loss(Result):
    job: str
    pods: int
    gpu_hours: float
    #: For the last of them.
    reason: str


class Scorecard(Result):
    #: The time that it covers, which is the same for all runs of a comparison.
    seconds: float
    gpu_hours: GpuHours
    #: Of those used: by pods that never started in a recording, so that their length is not known.
    guessed_gpu_hours: float
    waits: AllWaits
    evictions: int
    lost_pod_hours: float
    #: Accelerators first.
    resources: dict[str, Supply]
    waits_by_size: dict[str, AllWaits]
    #: Only one of these two is filled. Pods that are in no queue are under "".
    queues: dict[str, Share]
    namespaces: dict[str, Share]
    waited_longest: list[Waiter]
    evicted: list[Loss]
    failed: list[Loss]

    @property
    def groups(self) -> dict[str, Share]:
        return self.queues or self.namespaces


@dataclass(frozen=True)
class Scored:
    name: str
    replay: Replay
    summary: Summary
    card: Scorecard


def score(replays: Mapping[str, Replay]) -> list[Scored]:
    """Once, when all have run. Where one ends before another, nothing in it changes meanwhile."""
    horizon = max(each.horizon for each in replays.values())
    for replay in replays.values():
        replay.tally.close(horizon)
    has_gpus = any(each.tally.offered[GPUS].peak for each in replays.values())
    return [
        Scored(name, each, summarise(each), _scorecard(each, horizon, has_gpus))
        for name, each in replays.items()
    ]


def all_waits(groups: Iterable[Group]) -> Durations:
    return Durations.merged(part for each in groups for part in (each.started, each.unserved))


def is_accelerator(name: str) -> bool:
    return name == GPUS or name.endswith(DRA) or is_gpu(name)


def by_importance(name: str) -> tuple[bool, bool, bool, bool, str]:
    return name != GPUS, not is_accelerator(name), name != DEVICES, "/" in name or name.endswith(DRA), name


def _scorecard(replay: Replay, horizon: float, has_gpus: bool) -> Scorecard:
    tally = replay.tally
    used, offered = tally.used[GPUS].area(horizon), tally.offered[GPUS].area(horizon)
    groups = {name: Share.of([tally.groups[name]], horizon) for name in sorted(tally.groups)}
    has_queues = replay.simulation.ledger is not None and bool(groups.keys() - {NO_GROUP})
    return Scorecard(
        seconds=horizon,
        gpu_hours=GpuHours(_hours(used), _hours(max(offered - used, 0)), _hours(tally.evicted.total)),
        guessed_gpu_hours=_hours(replay.guessed),
        waits=AllWaits.of(tally.groups.values()),
        evictions=tally.evicted.pods,
        lost_pod_hours=_hours(tally.lost),
        resources=_resources(tally, horizon),
        waits_by_size=_by_size(tally.sizes, has_gpus),
        queues=groups if has_queues else {},
        namespaces={} if has_queues else groups,
        waited_longest=[
            Waiter(each.name, each.pods, round(each.amount, 3), not each.remark)
            for each in tally.waited.first(MAX_JOBS)
        ],
        evicted=_losses(tally.evicted),
        failed=_losses(tally.failed),
    )


def _resources(tally: Tally, horizon: float) -> dict[str, Supply]:
    """Those that were used, and accelerators even if they were not."""

    def supply(name: str) -> Supply:
        means = (each[name].mean(horizon) for each in (tally.offered, tally.used))
        return Supply(*[round(in_base_units(name, 1) * mean, 6) for mean in means])

    names = [name for name, each in tally.offered.items() if each.peak and name != PODS]
    shown = [name for name in names if is_accelerator(name) or name == DEVICES or tally.used[name].peak]
    return {name: supply(name) for name in sorted(shown, key=by_importance)}


def _by_size(sizes: Mapping[Size, Group], has_gpus: bool) -> dict[str, AllWaits]:
    alike: dict[str, list[Group]] = defaultdict(list)
    for size in sorted(sizes):
        alike[_GPU_SIZES[size.gpus] if has_gpus or size.gpus else _CPU_SIZES[size.cpu]].append(sizes[size])
    return {name: waits for name, groups in alike.items() if (waits := AllWaits.of(groups)).count}


def _losses(ranking: Ranking) -> list[Loss]:
    return [Loss(each.name, each.pods, _hours(each.amount), each.remark) for each in ranking.first(MAX_JOBS)]


def _hours(seconds: float) -> float:
    return round(seconds / _HOUR, 6)
