"""Takes a simulation through virtual time, as pods arrive and finish."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from berth.model import api
from berth.model.base import InputError
from berth.simulate.loading import Loader
from berth.simulate.manifests import Manifest, Manifests
from berth.simulate.observer import Observer
from berth.simulate.simulation import Outcome, Setup, Simulation, Status
from berth.simulate.simulation import unscheduled as unscheduled
from berth.simulate.tally import Stint, Tally
from berth.simulate.times import ARRIVES_AFTER, RUNS_FOR, seconds
from berth.state.inventory import SHARED

#: At one instant, room is given up before it is asked for.
ENDING, ARRIVAL = 0, 1
_MAX_HOURS = 1_000_000
# Reservations that have lapsed so often with no pod moving are left as they are, until one does.
_MAX_IDLE_INSTANTS = 64


class Ending(NamedTuple):
    """How a pod leaves its node by itself."""

    #: Seconds from its start; infinite if it never does.
    after: float
    status: Status
    reason: str | None = None


def is_timed(manifests: Manifests) -> bool:
    return manifests.is_timed


class Replay:
    def __init__(self, manifests: Manifests, setup: Setup, until: float = math.inf) -> None:
        """It is cut off `until` seconds in, if that is given. Otherwise it goes on while anything happens."""
        self.timed = manifests.is_timed or until < math.inf
        self.simulation = Simulation(manifests, setup, self.timed)
        self.simulation.on_move = self._moved
        self.tally = Tally(rough=until < math.inf)
        #: Each pod's lives, by UID.
        self.stints: dict[str, list[Stint]] = defaultdict(list)
        #: When the last pod came, started or left, or else where it was cut off.
        self.horizon = 0.0
        #: How many pods are known of so far, and how many of those have arrived.
        self.pods = self.arrived = 0
        #: The GPU-seconds of the pods that never started in a recording, and so ran for a guessed time.
        self.guessed = 0.0
        self._observer = Observer(self.simulation, self.tally, self.timed)
        self.began, self._until = setup.now, until
        self._elapsed = 0.0
        self._idle_instants = 0
        self._sources: dict[str, Manifest] = {}
        self._events: list[tuple[float, int, int, Callable[[], None]]] = []
        self._tickets = count()
        self.loader = Loader(manifests, self.simulation)
        self.loader.load(self._expect if self.timed else None)
        self._observer.survey([*self.simulation.cluster.nodes.by_name, SHARED])

    def run(self, on_instant: Callable[[], None] = lambda: None) -> None:
        due = 0.0
        while self.timed and due <= self._until and due < math.inf:
            self._elapsed = max(self._elapsed, due)
            self.simulation.now = self.began + self._elapsed
            self._idle_instants += 1
            while self._events and self._events[0][0] <= due:
                heapq.heappop(self._events)[3]()
            self._decide()
            self._observer.count_devices()
            on_instant()
            due = self._next_due()
        self._conclude()
        self._observer.finish()

    def statuses(self) -> Counter[Status]:
        """How many pods have each."""
        return Counter(each.status for each in self.simulation.outcomes.values())

    def caveats(self) -> list[str]:
        """Once it has run: the marks and objects of other formats that had no effect."""
        return self.simulation.take_caveats()

    def leaves_pods_pending(self) -> bool:
        return any(map(self._wants_a_node, self.simulation.outcomes.values()))

    def _wants_a_node(self, outcome: Outcome) -> bool:
        return (outcome.status in ("waiting", "failed") and not outcome.node) or (
            outcome.status == "preempted" and self._comes_back(outcome.pod)
        )

    def _decide(self) -> None:
        simulation = self.simulation
        simulation.settle()
        overrun_to_come = simulation.cluster.timeline.on_estimate and self._idle_instants < _MAX_IDLE_INSTANTS
        if not (self._events or overrun_to_come):
            # Nothing more will finish, so reservations would lapse and begin again for ever.
            simulation.scheduler.stop_reserving(simulation.now)
            simulation.settle()

    def _conclude(self) -> None:
        self.simulation.conclude()

    def _next_due(self) -> float:
        """Retries after an error are left out: they would come every ten seconds, and fail alike."""
        timers = self.simulation.scheduler.timers()
        reservation = timers.reservation if self._idle_instants < _MAX_IDLE_INSTANTS else math.inf
        timer = min(timers.gangs, timers.reclaim, timers.moves, timers.expiry, reservation)
        due = min(timer - self.began, self._events[0][0] if self._events else math.inf)
        if _MAX_HOURS * 3600 < due < math.inf and due <= self._until:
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
            self._at(after, ARRIVAL, partial(self._arrive_later, pod, source))
        else:
            self._arrive(pod, source)

    def _arrive_later(self, pod: api.Pod, source: Manifest) -> None:
        with source.blamed():
            self._arrive(pod, source)

    def _arrive(self, pod: api.Pod, source: Manifest) -> None:
        self.arrived += pod.key not in self._sources
        self._sources[pod.key] = source
        if not source.stored or pod.key in self.stints:
            created = datetime.fromtimestamp(self.simulation.now, UTC)
            pod = replace(pod, metadata=replace(pod.metadata, creation_timestamp=created))
        self.loader.create(pod, source)

    def _moved(self, outcome: Outcome) -> None:
        uid, now = outcome.pod.key, self._elapsed
        self.horizon, self._idle_instants = now, 0
        self.tally.advance(now)
        stint = self._observer.moved(outcome)
        if outcome.status in ("waiting", "running"):
            self.stints[uid].append(stint)
        if not self.timed:
            return
        if outcome.status in ("running", "scheduled"):
            if (ending := self._ending(outcome.pod)).after < math.inf:
                self._at(now + ending.after, ENDING, partial(self._end, stint, ending))
        elif stint.evicted and self._comes_back(outcome.pod):
            self._at(now, ARRIVAL, partial(self._arrive, unscheduled(outcome.pod), self._sources[uid]))

    def _ending(self, given: api.Pod) -> Ending:
        """For a pod that has just started."""
        pod, now = self.simulation.cluster.placed[given.key].pods[given.key], self.simulation.now
        runs_for, time_left = _run_time(given), max(min(pod.began, now) + pod.lifetime.limit - now, 0)
        if time_left < runs_for:
            return Ending(time_left, "failed", "it ran past its activeDeadlineSeconds")
        return Ending(runs_for, "finished")

    def _end(self, stint: Stint, ending: Ending) -> None:
        if stint.ended == math.inf:
            self.simulation.end(stint.uid, ending.status, ending.reason)

    def _comes_back(self, pod: api.Pod) -> bool:
        """After an eviction."""
        owner = pod.metadata.controller
        return bool(owner and owner.kind != "Node" and not pod.metadata.deletion_timestamp)


def _run_time(pod: api.Pod) -> float:
    try:
        return seconds(pod.metadata, RUNS_FOR, math.inf)
    except InputError:
        # Only a cluster's pod gets this far with a bad one.
        return math.inf
