"""Follows the queue configuration in a file or a ConfigMap. A bad edit leaves the last good tree in force."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from berth.dialects.yunikorn.config import last_good_queues, load_queues, queues_in
from berth.engine.changes import Change, Deleted, Listed, QueuesConfigured, QueuesUnavailable, Updated
from berth.live import logs
from berth.live.client.requests import ApiError, Client
from berth.live.client.watches import Watcher
from berth.live.files import changes
from berth.live.history_store import HistoryStore
from berth.model.api import ConfigMap
from berth.model.base import InputError
from berth.model.kinds import config_map_kind
from berth.model.queues import QueueConfig
from berth.quota.ledger import Ledger
from berth.quota.survey import warnings

_WARN_SECONDS, _MAX_WARNINGS = 5, 100


@dataclass(frozen=True)
class QueueOptions:
    file: Path | None
    #: What the file held at the start.
    first: QueueConfig | None
    #: Namespace and name, if there is no file.
    config_map: str
    exempt_namespaces: tuple[str, ...]
    #: Namespace and name of the ConfigMap of past use.
    history: str


class QueueSource:
    def __init__(
        self,
        client: Client,
        options: QueueOptions,
        ledger: Ledger,
        deliver: Callable[[Change], None],
        now: Callable[[], float],
    ) -> None:
        self.ledger = ledger
        self.now = now
        self.history = HistoryStore(client, options.history, ledger.history, now)
        #: Set once there has been a first outcome, good or bad.
        self.tried = asyncio.Event()
        #: Why the latest version is not in force; empty if it is.
        self.trouble = ""
        self._client = client
        self._options = options
        self._deliver = deliver
        self._current: QueueConfig | None = None
        #: Set when the ConfigMap cannot be used, and there has been no good one.
        self._is_lost = asyncio.Event()

    async def follow(self) -> None:
        options, work = self._options, [self._warn(), self.history.keep()]
        if options.file and options.first:
            self._accept(options.first)
            work.append(self._poll(options.file))
        elif options.config_map:
            work += [
                Watcher(self._client, config_map_kind(options.config_map)).follow(self._take),
                self._fall_back(),
            ]
        else:
            # A dialect makes them of objects that the driver watches.
            self.tried.set()
        await asyncio.gather(*work)

    async def _poll(self, path: Path) -> None:
        async for _ in changes([path]):
            try:
                self._accept(await asyncio.to_thread(load_queues, path))
            except InputError as error:
                self._refuse(str(error))

    def _take(self, change: Change) -> None:
        name = f"ConfigMap {self._options.config_map}"
        match change:
            case Updated(ConfigMap() as found):
                try:
                    self._accept(queues_in(found, name))
                except InputError as error:
                    self._refuse(str(error))
            case Listed(keys=keys, unreadable=why) if not keys:
                self._refuse(f"{name}: {why or 'it does not exist'}")
            case Deleted():
                self._refuse(f"{name}: it does not exist")

    def _accept(self, config: QueueConfig) -> None:
        if config != self._current or self.trouble:
            logs.info(0, "Queue configuration is in force", queues=len(config.queues))
        if config != self._current:
            for setting in config.no_effect:
                logs.warning("Setting has no effect", setting=setting)
            self._deliver(QueuesConfigured(config))
            if self._options.config_map:
                self.history.keep_queues(self._options.config_map, config.file)
        self._current, self.trouble = config, ""
        self.tried.set()

    def _refuse(self, why: str) -> None:
        if why != self.trouble:
            outcome = "the last good one stays" if self._current else "looking for the last good one"
            logs.warning(f"Cannot use the queue configuration; {outcome}", err=why)
            self._deliver(QueuesUnavailable(f"there are no queues yet: {why}"))
        self.trouble = why
        (self.tried if self._current else self._is_lost).set()

    async def _fall_back(self) -> None:
        """Without this, a bad edit would stop every team's pods at the next restart."""
        await self._is_lost.wait()
        missing = logs.Recurring(
            "There is no last good queue configuration; pods that need a queue will wait"
        )
        while self._current is None:
            try:
                async with asyncio.timeout(_WARN_SECONDS):
                    config = last_good_queues(await self.history.fetch(), self._options.config_map)
            except (ApiError, InputError, TimeoutError, msgspec.DecodeError) as error:
                missing.happened(configMap=self._options.history, err=str(error) or "no answer")
                self.tried.set()
                await asyncio.sleep(_WARN_SECONDS)
                continue
            # The ConfigMap may have been mended meanwhile.
            if self.trouble:
                logs.error(
                    "Starting from the last good queue configuration",
                    err=self.trouble,
                    queues=len(config.queues),
                )
                self._current = config
                self._deliver(QueuesConfigured(config))
            self.tried.set()

    async def _warn(self) -> None:
        """Only the leader does, since only it is sure to have listed the nodes."""
        doubts: dict[str, logs.Recurring] = {}
        await self.history.tried.wait()
        while True:
            # One whose figures alone have changed is the same warning.
            found = {
                re.sub(r"(?<= )[\d.]+", "", each): each for each in warnings(self.ledger)[:_MAX_WARNINGS]
            }
            doubts = {gist: doubts.get(gist) or logs.Recurring("The queues need attention") for gist in found}
            for gist, warning in found.items():
                doubts[gist].happened(detail=warning)
            await asyncio.sleep(_WARN_SECONDS)
