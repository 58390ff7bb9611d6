"""Keeps the history of past use in a ConfigMap. Whatever goes wrong with that, scheduling goes on."""

import asyncio
from collections.abc import Callable

import msgspec

from berth.live import logs
from berth.live.client.requests import ApiError, Client
from berth.model.api import ConfigMap
from berth.model.base import InputError
from berth.quota import stored_history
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

    async def restore(self) -> None:
        """For a new leader, before its first decision."""
        await self._exchange(_TIMEOUT_SECONDS, writes=False)
        self.tried.set()

    async def keep(self) -> None:
        await self.tried.wait()
        pause = _FIRST_SECONDS
        while True:
            await asyncio.sleep(pause)
            await self.save()
            pause = min(2 * pause, _SAVE_SECONDS)

    async def save(self, within: float = _TIMEOUT_SECONDS) -> None:
        if self.tried.is_set():
            await self._exchange(within, writes=True)

    async def _exchange(self, within: float, writes: bool) -> None:
        """What has not been read is never overwritten."""
        try:
            async with asyncio.timeout(within), self._lock:
                version = await self._read()
                if writes:
                    await self._write(version)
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

    async def _read(self) -> str:
        """Returns the ConfigMap's resourceVersion, if it exists. The first time, adds it to the history."""
        try:
            found = msgspec.json.decode(await self._client.request("GET", self._path), type=ConfigMap)
        except ApiError as error:
            if error.code != 404:
                raise
            found = ConfigMap()
        stored = self._decode(found)
        if stored and not self._is_restored:
            self._history.restore(stored.meters, self._now())
            age = round(self._now() - stored.saved_at)
            logs.info(0, "Restored the history of past use", entries=len(stored.meters), ageSeconds=age)
        self._is_restored = True
        return found.metadata.resource_version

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

    async def _write(self, version: str) -> None:
        """By server-side apply, which leaves other keys alone and needs rights to this one name only."""
        text, omitted = stored_history.encode(self._history, self._now())
        metadata = {"name": self._name, "namespace": self._namespace} | (
            {"resourceVersion": version} if version else {}
        )
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {KEY: text}}
        await self._client.request("PATCH", f"{self._path}?fieldManager=berth&force=true", body, _APPLY_PATCH)
        if omitted and not self._is_cut:
            logs.warning(
                "The history of past use has outgrown its ConfigMap; the largest entries are kept",
                omitted=omitted,
            )
        self._is_cut = bool(omitted)
