"""Keeps the history of past use, and the last good queue file, in a ConfigMap.

Whatever goes wrong with that, scheduling goes on.
"""

import asyncio
import contextlib
from collections.abc import Callable

import msgspec

from berth.live import logs
from berth.live.client.requests import ApiError, Client
from berth.model.api import ConfigMap
from berth.model.base import InputError
from berth.quota import stored_history, stored_queues
from berth.quota.history import History
from berth.quota.stored_history import KEY, NewerFormatError, StoredHistory

# The first saves come sooner, so that a process which keeps being killed still adds to the history.
_FIRST_SECONDS, _SAVE_SECONDS = 2, 60
_TIMEOUT_SECONDS = 5
_APPLY_PATCH = "application/apply-patch+yaml"


class HistoryStore:
    def __init__(self, client: Client, key: str, history: History, now: Callable[[], float]) -> None:
        """`key` is the ConfigMap's namespace and name."""
        #: Set once this process leads and has tried to read it.
        self.tried = asyncio.Event()
        #: Why it was last not read or not written; empty if it was.
        self.trouble = ""
        self._client = client
        self._key = key
        self._namespace, _, self._name = key.partition("/")
        self._path = f"/api/v1/namespaces/{self._namespace}/configmaps/{self._name}"
        self._history = history
        self._now = now
        self._is_restored = self._is_cut = False
        self._lock = asyncio.Lock()
        #: The last good queue file as it should be stored, and whether that is news.
        self._queues = ""
        self._has_new_queues = asyncio.Event()

    def keep_queues(self, source: str, file: str) -> None:
        try:
            self._queues = stored_queues.encode(source, file)
        except InputError as error:
            logs.warning("Cannot store the queues as the last good ones", err=str(error))
        self._has_new_queues.set()

    async def fetch(self) -> ConfigMap:
        """An empty one if it does not exist."""
        try:
            return msgspec.json.decode(await self._client.request("GET", self._path), type=ConfigMap)
        except ApiError as error:
            if error.code != 404:
                raise
            return ConfigMap()

    async def restore(self) -> None:
        """For a new leader, before its first decision."""
        await self._exchange(_TIMEOUT_SECONDS, writes=False)
        self.tried.set()

    async def keep(self) -> None:
        await self.tried.wait()
        pause = _FIRST_SECONDS
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._has_new_queues.wait()
            self._has_new_queues.clear()
            await self.save()
            pause = min(2 * pause, _SAVE_SECONDS)

    async def save(self, within: float = _TIMEOUT_SECONDS) -> None:
        if self.tried.is_set():
            await self._exchange(within, writes=True)

    async def _exchange(self, within: float, writes: bool) -> None:
        """What has not been read is never overwritten."""
        try:
            async with asyncio.timeout(within), self._lock:
                found = await self.fetch()
                if writes and self._lacks_queues(found):
                    found = await self._apply(
                        "berth-queues", found, "binaryData", {stored_queues.KEY: self._queues}
                    )
                self._take_in(found)
                if writes:
                    await self._write(found)
        except (ApiError, NewerFormatError, TimeoutError, msgspec.DecodeError) as error:
            why = str(error) or f"no answer within {within:g}s"
            if why != self.trouble:
                what = "Cannot save" if self._is_restored else "Cannot read"
                logs.warning(
                    f"{what} the history of past use; scheduling goes on", configMap=self._key, err=why
                )
            self.trouble = why
        else:
            if self.trouble:
                logs.info(0, "The history of past use is being saved again", configMap=self._key)
            self.trouble = ""

    def _lacks_queues(self, found: ConfigMap) -> bool:
        stored = found.binary_data.get(stored_queues.KEY, "")
        if not self._queues or stored == self._queues:
            return False
        try:
            stored_queues.decode(stored)
        except InputError as error:
            return not isinstance(error, NewerFormatError)
        return True

    def _take_in(self, found: ConfigMap) -> None:
        """The first time, adds it to the history."""
        stored = self._decode(found)
        if stored and not self._is_restored:
            self._history.restore(stored.meters, self._now())
            age = round(self._now() - stored.saved_at)
            logs.info(0, "Restored the history of past use", entries=len(stored.meters), ageSeconds=age)
        self._is_restored = True

    def _decode(self, found: ConfigMap) -> StoredHistory | None:
        if KEY not in found.data:
            if not self._is_restored:
                logs.info(0, "The history of past use is missing, and starts empty", configMap=self._key)
            return None
        try:
            return stored_history.decode(found.data[KEY])
        except NewerFormatError:
            raise
        except InputError as error:
            logs.warning(
                "The history of past use is unreadable, and will be replaced",
                configMap=self._key,
                err=str(error),
            )
            return None

    async def _apply(self, manager: str, found: ConfigMap, field: str, data: dict[str, str]) -> ConfigMap:
        """Server-side apply leaves other managers' keys alone, and needs rights to this one name only."""
        version = (
            {"resourceVersion": found.metadata.resource_version} if found.metadata.resource_version else {}
        )
        metadata = {"name": self._name, "namespace": self._namespace, **version}
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, field: data}
        path = f"{self._path}?fieldManager={manager}&force=true"
        return msgspec.json.decode(
            await self._client.request("PATCH", path, body, _APPLY_PATCH), type=ConfigMap
        )

    async def _write(self, found: ConfigMap) -> None:
        text, omitted = stored_history.encode(self._history, self._now())
        await self._apply("berth-history", found, "data", {KEY: text})
        if omitted and not self._is_cut:
            logs.warning(
                "The history of past use has outgrown its ConfigMap; the largest entries are kept",
                omitted=omitted,
            )
        self._is_cut = bool(omitted)
