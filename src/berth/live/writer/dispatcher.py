"""Sends writes with bounded concurrency, the most urgent first, and starves none."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import IntEnum

from berth.live import logs
from berth.live.client.requests import ApiError

_CONCURRENCY = 32
# However slow they are, the lesser lanes leave room for bindings, and with a large unit for urgent ones.
_LESSER_CONCURRENCY, _OTHER_CONCURRENCY = 12, 28
# One write in this many goes to a lesser lane while urgent ones wait; every other one, once it is far behind.
_TURN, _FAR_BEHIND = 32, 10_000
# For so many seconds after an urgent write, a large unit and the lesser lanes share so many connections.
# More would only lengthen the API server's own queue, in which the next pod would wait.
_YIELD_SECONDS, _YIELDING_CONCURRENCY = 1, 4
# How often a write that the server answers with an error of its own is tried.
_MAX_SERVER_ERRORS = 3


def must_repeat(error: ApiError, failures: int) -> bool:
    """A request that timed out may yet take effect, so only repeating it can settle the matter."""
    return error.code in (0, 401, 429, 504) or (error.transient and failures < _MAX_SERVER_ERRORS)


class Lane(IntEnum):
    URGENT = 0
    #: As urgent, but for a unit with so many writes that other pods must not wait behind them.
    LARGE_UNIT = 1
    STATUS = 2
    EVENTS = 3
    #: Bindings that an extender makes. They have workers of their own, since it may be slow.
    EXTENDER = 4


_API_LANES = (Lane.URGENT, Lane.LARGE_UNIT, Lane.STATUS, Lane.EVENTS)
#: Their writes place or evict pods.
_DECISIVE = (Lane.URGENT, Lane.LARGE_UNIT, Lane.EXTENDER)


@dataclass(slots=True)
class _Job:
    lane: Lane
    #: Given the number of failures so far. Raising ApiError asks for another try.
    send: Callable[[int], Awaitable[None]]
    flow: str
    failures: int = 0


class _Backlog:
    """Flows take turns, so that a flood of one kind of write does not hold up the other kinds."""

    def __init__(self) -> None:
        self.size = 0
        self._flows: dict[str, deque[_Job]] = {}

    def push(self, job: _Job) -> None:
        self.size += 1
        self._flows.setdefault(job.flow, deque()).append(job)

    def pop(self) -> _Job:
        self.size -= 1
        jobs = self._flows.pop(next(iter(self._flows)))
        job = jobs.popleft()
        if jobs:
            self._flows[job.flow] = jobs
        return job


class Dispatcher:
    def __init__(self, on_progress: Callable[[], None]) -> None:
        #: Writes that have not ended, whether they are waiting, running or backing off.
        self.outstanding = [0 for _ in Lane]
        self._waiting = [_Backlog() for _ in Lane]
        self._abandoned = False
        self._yield_until = 0.0
        self._is_holding_back = False
        self._running = [0 for _ in Lane]
        self._passed_over = [0 for _ in Lane]
        self._workers: set[asyncio.Task[None]] = set()
        self._extender_workers: set[asyncio.Task[None]] = set()
        self._on_progress = on_progress
        self._trouble = logs.Recurring("A write failed; retrying")
        #: Set while no write is outstanding, and while none is that places or evicts a pod.
        self.idle, self.settled = asyncio.Event(), asyncio.Event()
        self.idle.set()
        self.settled.set()

    def submit(self, lane: Lane, send: Callable[[int], Awaitable[None]], flow: str = "") -> None:
        self.outstanding[lane] += 1
        self.idle.clear()
        if lane in _DECISIVE:
            self.settled.clear()
        if lane is Lane.URGENT:
            self._yield_until = time.monotonic() + _YIELD_SECONDS
        self._enqueue(_Job(lane, send, flow))

    def hold_back(self, is_deciding: bool) -> None:
        """While pods wait to be decided, the lesser lanes leave the processors to them, and only trickle."""
        resumes, self._is_holding_back = self._is_holding_back and not is_deciding, is_deciding
        for _ in range(min(self._lesser_backlog, _LESSER_CONCURRENCY) if resumes else 0):
            self._add_worker(self._workers, self._next)

    def abandon(self) -> None:
        self._abandoned = True
        for worker in self._workers | self._extender_workers:
            worker.cancel()

    def _enqueue(self, job: _Job) -> None:
        self._waiting[job.lane].push(job)
        if job.lane is Lane.EXTENDER:
            self._add_worker(self._extender_workers, self._next_for_extender)
        elif len(self._workers) < _CONCURRENCY and job.lane in self._open_lanes():
            self._add_worker(self._workers, self._next)

    def _add_worker(self, workers: set[asyncio.Task[None]], next_job: Callable[[], _Job | None]) -> None:
        if len(workers) < _CONCURRENCY and not self._abandoned:
            workers.add(asyncio.create_task(self._work(workers, next_job)))

    def _next_for_extender(self) -> _Job | None:
        return self._waiting[Lane.EXTENDER].pop() if self._waiting[Lane.EXTENDER].size else None

    def _next(self) -> _Job | None:
        if not (ready := [lane for lane in self._open_lanes() if self._waiting[lane].size]):
            return None
        chosen = ready[0]
        for lane in ready[1:]:
            self._passed_over[lane] += 1
            is_pressing = lane is Lane.LARGE_UNIT or self._waiting[lane].size > _FAR_BEHIND
            if self._passed_over[lane] >= (2 if is_pressing else _TURN):
                chosen = lane
        self._passed_over[chosen] = 0
        return self._waiting[chosen].pop()

    def _open_lanes(self) -> tuple[Lane, ...]:
        lesser = self._running[Lane.STATUS] + self._running[Lane.EVENTS]
        # With a backlog of urgent writes, there is no short wait left to protect.
        yields = self.outstanding[Lane.LARGE_UNIT] and self.outstanding[Lane.URGENT] < _CONCURRENCY
        most = (
            _YIELDING_CONCURRENCY if yields and time.monotonic() < self._yield_until else _OTHER_CONCURRENCY
        )
        if lesser + self._running[Lane.LARGE_UNIT] >= most:
            return (Lane.URGENT,)
        trickles = self._is_holding_back and self._lesser_backlog < _FAR_BEHIND
        return _API_LANES if lesser < (1 if trickles else _LESSER_CONCURRENCY) else _API_LANES[:2]

    @property
    def _lesser_backlog(self) -> int:
        return self._waiting[Lane.STATUS].size + self._waiting[Lane.EVENTS].size

    async def _work(self, workers: set[asyncio.Task[None]], next_job: Callable[[], _Job | None]) -> None:
        try:
            while job := next_job():
                self._running[job.lane] += 1
                await self._run(job)
                self._running[job.lane] -= 1
        finally:
            workers.discard(asyncio.current_task())

    async def _run(self, job: _Job) -> None:
        try:
            await job.send(job.failures)
        except ApiError as error:
            job.failures += 1
            self._trouble.happened(err=str(error), code=error.code)
            asyncio.get_running_loop().call_later(error.delay(job.failures), self._enqueue, job)
            return
        except Exception as fault:
            logs.error("A write was dropped after an internal error", fault)
        self.outstanding[job.lane] -= 1
        if job.lane in _DECISIVE:
            self._on_progress()
            if not any(map(self.outstanding.__getitem__, _DECISIVE)):
                self.settled.set()
        if not any(self.outstanding):
            self._trouble.ended()
            self.idle.set()
