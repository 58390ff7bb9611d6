"""Takes a simulation through virtual time, as pods arrive and finish."""

import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import count

from msgspec.structs import replace

from berth.model import api
from berth.model.base import InputError
from berth.model.pod import Pod
from berth.model.resources import Amounts
from berth.simulate.loading import Loader
from berth.simulate.manifests import Manifest, Manifests
from berth.simulate.simulation import Outcome, Setup, Simulation
from berth.simulate.simulation import unscheduled as unscheduled
from berth.simulate.times import ARRIVES_AFTER, RUNS_FOR, seconds
from berth.state.cluster import Cluster

# At one instant, room is given up before it is asked for.
_ENDING, _ARRIVAL = 0, 1
_MAX_HOURS = 1_000_000
# Reservations that have lapsed so often with no pod moving are left as they are, until one does.
_MAX_IDLE_INSTANTS = 64


@dataclass(slots=True)
class Stint:
    """A pod's wait for a node, and its time there. Times count from the start of the replay."""

    uid: str
    #: None for a pod that came with its node.
    asked: float | None
    queue: str = ""
    node: str = ""
    amounts: Amounts = ()
    #: As driver/pool/device.
    devices: Sequence[str] = ()
    started: float = math.inf
    ended: float = math.inf
    evicted: bool = False


def is_timed(manifests: Manifests) -> bool:
    return manifests.is_timed


class Replay:
    def __init__(self, manifests: Manifests, setup: Setup) -> None:
        self.timed = manifests.is_timed
        self.simulation = Simulation(manifests, setup, self.timed)
        self.simulation.on_move = self._moved
        self.stints: list[Stint] = []
        #: How many devices were taken, from each instant on.
        self.devices_taken: list[tuple[float, int]] = []
        #: When the last pod came, started or left.
        self.horizon = 0.0
        #: How many pods are known of so far, and how many of those have arrived.
        self.pods = self.arrived = 0
        self._began = setup.now
        self._elapsed = 0.0
        self._idle_instants = 0
        self._open: dict[str, Stint] = {}
        self._sources: dict[str, Manifest] = {}
        self._events: list[tuple[float, int, int, Callable[[], None]]] = []
        self._tickets = count()
        self.loader = Loader(manifests, self.simulation)
        self.loader.load(self._expect if self.timed else None)

    def run(self, on_instant: Callable[[], None] = lambda: None) -> None:
        simulation, due = self.simulation, 0.0
        while self.timed and due < math.inf:
            self._elapsed = max(self._elapsed, due)
            simulation.now = self._began + self._elapsed
            self._idle_instants += 1
            while self._events and self._events[0][0] <= due:
                heapq.heappop(self._events)[3]()
            simulation.settle()
            overrun_to_come = (
                simulation.cluster.timeline.on_estimate and self._idle_instants < _MAX_IDLE_INSTANTS
            )
            if not (self._events or overrun_to_come):
                # Nothing more will finish, so reservations would lapse and begin again for ever.
                simulation.scheduler.stop_reserving(simulation.now)
                simulation.settle()
            self._count_devices()
            on_instant()
            due = self._next_due()
        simulation.conclude()
        self._count_devices()

    def _next_due(self) -> float:
        """Retries after an error are left out: they would come every ten seconds, and fail alike."""
        timers = self.simulation.scheduler.timers()
        reservation = timers.reservation if self._idle_instants < _MAX_IDLE_INSTANTS else math.inf
        timer = min(timers.gangs, timers.reclaim, timers.moves, timers.expiry, reservation)
        due = min(timer - self._began, self._events[0][0] if self._events else math.inf)
        if _MAX_HOURS * 3600 < due < math.inf:
            raise InputError(f"the replay runs past the limit of {_MAX_HOURS}h")
        return due

    def _at(self, when: float, order: int, event: Callable[[], None]) -> None:
        heapq.heappush(self._events, (when, order, next(self._tickets), event))

    def _expect(self, pod: api.Pod, source: Manifest) -> None:
        self.pods += 1
        if source.stored:
            self._arrive(pod, source)
            return
        seconds(pod.metadata, RUNS_FOR, math.inf)
        if (after := seconds(pod.metadata, ARRIVES_AFTER, 0)) > self._elapsed:
            self._at(after, _ARRIVAL, partial(self._arrive_later, pod, source))
        else:
            self._arrive(pod, source)

    def _arrive_later(self, pod: api.Pod, source: Manifest) -> None:
        with source.blamed():
            self._arrive(pod, source)

    def _arrive(self, pod: api.Pod, source: Manifest) -> None:
        self.arrived += pod.key not in self._sources
        self._sources[pod.key] = source
        if not source.stored:
            created = datetime.fromtimestamp(self.simulation.now, UTC)
            pod = replace(pod, metadata=replace(pod.metadata, creation_timestamp=created))
        self.loader.create(pod, source)

    def _moved(self, outcome: Outcome) -> None:
        uid, now = outcome.pod.key, self._elapsed
        self.horizon, self._idle_instants = now, 0
        if outcome.status in ("waiting", "running"):
            stint = self._open[uid] = Stint(uid, None if outcome.node else now)
            self.stints.append(stint)
        stint, ledger = self._open[uid], self.simulation.ledger
        if ledger and (app := ledger.application_of.get(uid)):
            stint.queue = app.queue.path
        if outcome.status in ("running", "scheduled"):
            self._start(stint, outcome)
        elif outcome.status != "waiting":
            stint.ended, stint.evicted = now, outcome.status == "preempted"
            del self._open[uid]
            if self.timed and stint.evicted and comes_back(outcome.pod):
                again = partial(self._arrive, unscheduled(outcome.pod), self._sources[uid])
                self._at(now, _ARRIVAL, again)

    def _start(self, stint: Stint, outcome: Outcome) -> None:
        host = self.simulation.cluster.placed[stint.uid]
        stint.node, stint.started = host.name, self._elapsed
        pod = host.pods[stint.uid]
        stint.amounts = pod.shape.requests.amounts if host.node else ()
        stint.devices = _devices_of(pod, self.simulation.cluster)
        if not self.timed:
            return
        runs_for, now = _run_time(outcome.pod), self.simulation.now
        time_left = max(min(pod.began, now) + pod.lifetime.limit - now, 0)
        if time_left < runs_for:
            self._at(self._elapsed + time_left, _ENDING, partial(self._time_out, stint))
        elif runs_for < math.inf:
            self._at(self._elapsed + runs_for, _ENDING, partial(self._finish, stint))

    def _time_out(self, stint: Stint) -> None:
        if stint.ended == math.inf:
            self.simulation.end(stint.uid, "failed", "it ran past its activeDeadlineSeconds")

    def _finish(self, stint: Stint) -> None:
        if stint.evicted:
            return
        self.simulation.end(stint.uid, "finished")
        source = self._sources[stint.uid]
        if successor := self.loader.controllers.after_success(source.object):
            self.pods += 1
            self._at(self._elapsed, _ARRIVAL, partial(self._arrive_later, successor, source))

    def _count_devices(self) -> None:
        self.devices_taken.append((self._elapsed, len(self.simulation.cluster.devices.taken)))


def comes_back(pod: api.Pod) -> bool:
    owner = pod.metadata.controller
    return bool(owner and owner.kind != "Node" and not pod.metadata.deletion_timestamp)


def _devices_of(pod: Pod, cluster: Cluster) -> Sequence[str]:
    ledger = cluster.devices
    if not ledger.claims:
        return ()
    named = [claim for name in pod.shape.claims.devices if (claim := ledger.claims.get(name.key))]
    allocations = filter(None, (claim.status.allocation for claim in (*named, *ledger.extended.on(pod.uid))))
    return [
        f"{e.driver}/{e.pool}/{e.device}" for allocation in allocations for e in allocation.devices.results
    ]


def _run_time(pod: api.Pod) -> float:
    try:
        return seconds(pod.metadata, RUNS_FOR, math.inf)
    except InputError:
        # Only a cluster's pod gets this far with a bad one.
        return math.inf
