"""Follows a cluster, and appends what happens there to a file."""

import asyncio
import hashlib
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import msgspec

from berth.engine.changes import Change, Listed
from berth.live import logs
from berth.live.client.discovery import ServerRelease
from berth.live.client.requests import ApiError, Client
from berth.live.client.watches import Watcher
from berth.model.base import ApiObject, InputError, Wire
from berth.model.kinds import NODES, Kind
from berth.recording import lines
from berth.recording.files import Appender
from berth.recording.kept import ALL_PODS, resource_of
from berth.recording.recorder import Recorder

_LISTING_SECONDS, _WRITE_SECONDS, _ALIVE_SECONDS = 0.1, 2, 3
# After so long without a turn, as when a laptop sleeps, what the watches deliver next is old.
_PAUSE_SECONDS, _CATCH_UP_SECONDS = 15, 3
# How long the kinds that have been listed wait for one that has not.
_STRAGGLER_SECONDS = 10
_MAX_HELD_LINES = 100_000


class _List(Wire):
    items: list[ApiObject] = []


async def identify(client: Client) -> str:
    """Checks the rights that a recording needs. Returns a digest of the cluster, if it may be read."""
    for kind in (NODES, ALL_PODS):
        # A watch from so old a version ends at once.
        for verb, query in (("list", "limit=1"), ("watch", "watch=1&resourceVersion=1&timeoutSeconds=1")):
            try:
                await client.request("GET", f"{kind.path()}?fieldSelector=metadata.name%3D-&{query}")
            except ApiError as error:
                raise InputError(f"{client.server}: cannot {verb} {kind.plural}: {error}") from None
    with suppress(ApiError, msgspec.DecodeError):
        reply = await client.request("GET", "/api/v1/namespaces?fieldSelector=metadata.name%3Dkube-system")
        for found in msgspec.json.decode(reply, type=_List).items:
            return hashlib.sha256(found.metadata.uid.encode()).hexdigest()[:16]
    return ""


class Session:
    """One run of the recorder."""

    def __init__(self, client: Client, kinds: Sequence[Kind], recorder: Recorder, file: Appender) -> None:
        #: Why each kind that is served cannot be read, by resource.
        self.unreadable: dict[str, str] = {}
        self._recorder, self._file = recorder, file
        self._release = ServerRelease(client, lambda: recorder.note_release(self._release.minor, time.time()))
        self._watchers = [Watcher(client, kind) for kind in (ALL_PODS, *kinds)]
        self._is_resumed = recorder.is_synced
        self._turn = self._pods_back = time.time()
        #: When each was last known to be current.
        self._current_at = dict.fromkeys(self._watchers, recorder.written)
        #: The gaps that have closed since the last write: when each cause began.
        self._gaps: dict[str, float] = {}
        self._late_until = 0.0
        self._stopping = asyncio.Event()

    @property
    def is_connected(self) -> bool:
        return self._watchers[0].current

    async def run(self, seconds: float, on_write: Callable[[], None]) -> None:
        """Until that long after all has been listed, or until a signal."""
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)
        await self._release.check()
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each.follow(partial(self._take, each))) for each in self._watchers]
            tasks.append(group.create_task(self._release.follow()))
            while await self._goes_on(_LISTING_SECONDS) and not await self._write(last=False):
                pass
            deadline = time.time() + seconds
            while not self._stopping.is_set() and (left := deadline - time.time()) > 0:
                on_write()
                if await self._goes_on(min(_WRITE_SECONDS, left)):
                    await self._write(last=False)
            await self._write(last=True)
            for task in tasks:
                task.cancel()

    async def _goes_on(self, pause: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(pause):
                await self._stopping.wait()
        return not self._stopping.is_set()

    def _take(self, watcher: Watcher, change: Change) -> None:
        now = self._now()
        try:
            self._recorder.take(watcher.kind, change, now, late=not watcher.current or now < self._late_until)
        except Exception as fault:
            logs.error("Cannot record a change", fault, kind=watcher.kind.name)
        if isinstance(change, Listed):
            self._listed(watcher, change, now)
        if watcher.current or isinstance(change, Listed):
            self._current_at[watcher] = now

    def _listed(self, watcher: Watcher, listed: Listed, now: float) -> None:
        resource = resource_of(watcher.kind)
        if listed.unreadable:
            self.unreadable[resource] = listed.unreadable
        elif not watcher.current:
            was_stopped = self._is_resumed and not watcher.listed.is_set()
            why = "the recorder was stopped" if was_stopped else "a watch was lost"
            since = self._current_at[watcher]
            self._gaps[why] = min(since, self._gaps.get(why, since))
        if watcher.kind is ALL_PODS:
            self._pods_back = now

    def _now(self) -> float:
        before, self._turn = self._turn, time.time()
        if self._turn - before > _PAUSE_SECONDS:
            self._gaps.setdefault("the recorder was paused", before)
            self._late_until = self._turn + _CATCH_UP_SECONDS
        return self._turn

    async def _write(self, last: bool) -> bool:
        """Returns whether the recording is up to date. Until then, lines may yet come that belong earlier."""
        now, recorder = self._now(), self._recorder
        self._current_at |= {each: now for each in self._watchers if each.current}
        is_whole = all(each.current for each in self._watchers) or now > self._pods_back + _STRAGGLER_SECONDS
        is_current = self.is_connected and is_whole and now >= self._late_until
        if is_current or last:
            for why, since in self._gaps.items():
                recorder.note_gap(since, now, why)
            self._gaps.clear()
        if is_current and not recorder.is_synced:
            recorder.sync(now)
        elif is_current and not recorder.held and (last or now >= recorder.written + _ALIVE_SECONDS):
            recorder.note(lines.Alive(now))
        if recorder.held and (
            is_current or last or not recorder.is_synced or recorder.held > _MAX_HELD_LINES
        ):
            self._file.write(recorder.drain())
            await asyncio.to_thread(self._file.sync)
        return is_current
