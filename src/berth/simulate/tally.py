"""Adds up a replay as it goes, in memory that follows the pods alive."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from berth.model.base import Metadata
from berth.model.resources import CPU, PODS
from berth.simulate.curves import Curve, Meter
from berth.simulate.samples import Durations, Ranking

#: Beside the resources: all accelerators, however they are offered, and all that ResourceSlices publish.
GPUS, DEVICES = "GPUs", "devices"
#: The largest job of each size but the last, in GPUs and in millicores.
GPU_SIZES, CPU_SIZES = (0, 0.999, 1, 4, 8, 32, 128), (1000, 4000, 16_000, 64_000)
#: The group of the pods that are in no other.
NO_GROUP = ""
# Namespaces and dynamic queues may come and go without end.
_MAX_GROUPS = 2000

Holding = tuple[tuple[str, float], ...]


class Size(NamedTuple):
    """Positions in `GPU_SIZES` and `CPU_SIZES`. Only a job with no GPU has the second."""

    gpus: int
    cpu: int = 0


class Offer(NamedTuple):
    """A node's."""

    amounts: Mapping[str, float] = {}
    cordoned: bool = False


@lru_cache(maxsize=1024)
def _size_of(gpus: float, cpu: float) -> Size:
    gpus = round(gpus, 6)
    return Size(bisect_left(GPU_SIZES, gpus), 0 if gpus else bisect_left(CPU_SIZES, cpu))


@dataclass(slots=True)
class Job:
    """A gang, or a pod in none."""

    #: Of its first pod.
    metadata: Metadata
    gang: str
    pods: int = 0
    #: What its pods ask for now, and the largest that it has been.
    gpus: float = 0
    cpu: float = 0
    size: Size = field(default=Size(0))

    @property
    def name(self) -> str:
        if self.gang:
            return f"gang {self.gang}"
        owner = self.metadata.controller
        return f"{owner.kind} {self.metadata.namespace}/{owner.name}" if owner else self.metadata.key


@dataclass(slots=True)
class Stint:
    """A pod's wait for a node, and its time there. Times count from the start of the replay."""

    uid: str
    job: Job
    #: None for a pod that came with its node.
    asked: float | None
    #: Its queue, or its namespace if there are no queues.
    group: str = NO_GROUP
    #: What it asks for.
    gpus: float = 0
    cpu: float = 0
    node: str = ""
    holding: Holding = ()
    #: As driver/pool/device.
    devices: Sequence[str] = ()
    started: float = math.inf
    ended: float = math.inf
    evicted: bool = False


class Group:
    """Some of the pods."""

    def __init__(self, rough: bool) -> None:
        #: The waits that ended with a node, and the others as far as they went.
        self.started, self.unserved = Durations(rough), Durations(rough)
        self.evictions = 0
        self.curves = {GPUS: Curve(), CPU: Curve()}
        self.used: dict[str, Meter] = defaultdict(Meter, self.curves)


class Tally:
    def __init__(self, rough: bool) -> None:
        """If `rough`, quantiles have three digits, which bounds the memory that they take."""
        self.now = 0.0
        self.open: dict[str, Stint] = {}
        self.groups: dict[str, Group] = defaultdict(lambda: Group(rough))
        self.sizes: dict[Size, Group] = defaultdict(lambda: Group(rough))
        self.used: dict[str, Curve] = defaultdict(Curve)
        self.offered: dict[str, Curve] = defaultdict(Curve)
        self.waiting = Curve()
        #: In seconds of waiting, and in GPU-seconds that evicted and failed pods had run.
        self.waited, self.evicted, self.failed = Ranking(sums=False), Ranking(sums=True), Ranking(sums=True)
        #: The seconds that evicted pods had run.
        self.lost = 0.0
        #: When most GPUs were in use; among such times, when any other resource was fullest.
        self.busiest = 0.0
        self._busyness = (-1.0, 0.0)
        self._is_closed = False
        self._gangs: dict[str, Job] = {}
        self._offers: dict[str, Offer] = {}
        #: Alike pods that move at one instant are added up once.
        self._moves: Counter[tuple[str, Holding]] = Counter()
        self._joined = 0
        #: What has changed since the busiest moment, as it was then.
        self._left: list[Stint] = []
        self._old_offers: dict[str, Offer] = {}

    def advance(self, now: float) -> None:
        if now > self.now:
            self._end_instant()
            self.now = now

    def offer(self, node: str, offer: Offer) -> None:
        """Nothing, for a node that has gone."""
        before = self._offers.pop(node, Offer())
        self._old_offers.setdefault(node, before)
        if offer.amounts:
            self._offers[node] = offer
        elif not self._old_offers[node].amounts:
            del self._old_offers[node]
        for name in {**before.amounts, **offer.amounts}:
            self.offered[name].add(self.now, offer.amounts.get(name, 0) - before.amounts.get(name, 0))

    def arrive(self, uid: str, metadata: Metadata, gang: str, waits: bool) -> Stint:
        job = self._gangs.get(gang) or Job(metadata, gang)
        job.pods += 1
        if gang:
            self._gangs[gang] = job
        stint = self.open[uid] = Stint(uid, job, self.now if waits else None)
        self._joined += waits
        return stint

    def ask(self, stint: Stint, gpus: float, cpu: float) -> None:
        job = stint.job
        job.gpus, job.cpu = job.gpus + gpus - stint.gpus, job.cpu + cpu - stint.cpu
        stint.gpus, stint.cpu = gpus, cpu
        job.size = max(job.size, _size_of(job.gpus, job.cpu))

    def file(self, stint: Stint, group: str) -> None:
        """For one that has not started."""
        stint.group = group if group in self.groups or len(self.groups) < _MAX_GROUPS else NO_GROUP

    def start(self, stint: Stint, node: str) -> None:
        stint.node, stint.started = node, self.now
        self._joined -= stint.asked is not None

    def hold(self, stint: Stint, holding: Holding) -> None:
        if stint.holding:
            self._moves[stint.group, stint.holding] -= 1
        self._moves[stint.group, holding] += 1
        stint.holding = holding

    def end(self, stint: Stint, evicted: bool, failed: bool, why: str) -> None:
        del self.open[stint.uid]
        stint.ended, stint.evicted, job = self.now, evicted, stint.job
        self._count_wait(stint, self.now)
        self.ask(stint, 0, 0)
        job.pods -= 1
        if not job.pods:
            self._gangs.pop(job.gang, None)
        self._joined -= not stint.node
        self._moves[stint.group, stint.holding] -= 1
        if stint.started <= self.busiest:
            self._left.append(stint)
        if evicted or failed:
            ran = max(self.now - stint.started, 0)
            (self.evicted if evicted else self.failed).add(
                job.name, ran * dict(stint.holding).get(GPUS, 0), why
            )
            self.lost += ran * evicted
            self.groups[stint.group].evictions += evicted

    def close(self, horizon: float) -> None:
        """At the end. Pods that still wait have waited until the horizon."""
        self._end_instant()
        for stint in () if self._is_closed else self.open.values():
            self._count_wait(stint, horizon)
        self._is_closed = True

    def nodes_at_busiest(self) -> Iterator[tuple[str, Offer, Mapping[str, float]]]:
        """Each node's name, what it offered, and what was requested of it."""
        requested: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for stint in (*self._left, *self.open.values()):
            for name, amount in stint.holding if stint.started <= self.busiest < stint.ended else ():
                requested[stint.node][name] += amount
        for node, offer in sorted((self._offers | self._old_offers).items()):
            if node and offer.amounts:
                yield node, offer, requested.get(node, {})

    def _count_wait(self, stint: Stint, until: float) -> None:
        groups = self.groups[stint.group], self.sizes[stint.job.size]
        if stint.asked is None:
            return
        wait = min(stint.started, until) - stint.asked
        for group in groups:
            (group.started if stint.node else group.unserved).add(wait)
        if wait or not stint.node:
            self.waited.add(stint.job.name, wait, "" if stint.node else "never started")

    def _end_instant(self) -> None:
        self.waiting.add(self.now, self._joined)
        self._joined = 0
        if not self._moves and self._busyness[0] >= 0:
            return
        changes: dict[Meter, float] = defaultdict(float)
        for (group, holding), pods in self._moves.items():
            for name, amount in holding if pods else ():
                changes[self.used[name]] += amount * pods
                changes[self.groups[group].used[name]] += amount * pods
        self._moves.clear()
        for meter, change in changes.items():
            meter.add(self.now, change)
        gpus = self.used[GPUS].value
        if gpus >= self._busyness[0] and (busyness := (gpus, self._fullest())) > self._busyness:
            self.busiest, self._busyness, self._left, self._old_offers = self.now, busyness, [], {}

    def _fullest(self) -> float:
        offers = [(name, each.value) for name, each in self.offered.items() if name not in (PODS, GPUS)]
        return max([self.used[name].value / total for name, total in offers if total], default=0)
