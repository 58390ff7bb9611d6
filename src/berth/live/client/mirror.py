"""Keeps a copy of a cluster's objects, for the dashboard."""

import asyncio
from collections.abc import Iterable

from berth.engine.changes import Change, Deleted, Listed, Updated
from berth.live.client.discovery import ServerRelease
from berth.live.client.requests import ApiError, Client
from berth.live.client.watches import Watcher
from berth.model.base import ApiObject, InputError
from berth.model.kinds import NODES, PODS, Kind
from berth.simulate.manifests import Snapshot


class Mirror:
    def __init__(self, client: Client, kinds: Iterable[Kind]) -> None:
        #: Rises with every change.
        self.version = 0
        self._client = client
        self._release = ServerRelease(client, self._changed)
        self._watchers = [Watcher(client, kind) for kind in kinds]
        self._objects: dict[type[ApiObject], dict[str, ApiObject]] = {
            each.kind.type: {} for each in self._watchers
        }
        self._unreadable: dict[type[ApiObject], str] = {}

    @property
    def is_current(self) -> bool:
        return all(each.current for each in self._watchers)

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        """Returns once every kind has been listed. Watches retry for ever, so a wrong address fails here."""
        for kind in (NODES, PODS):
            try:
                await self._client.request("GET", f"{kind.path()}?limit=1")
            except ApiError as error:
                raise InputError(f"{self._client.server}: cannot list {kind.plural}: {error}") from None
        await self._release.check()
        tasks.create_task(self._release.follow())
        for watcher in self._watchers:
            tasks.create_task(watcher.follow(self._take))
        for watcher in self._watchers:
            await watcher.listed.wait()

    def snapshot(self) -> Snapshot:
        return Snapshot(
            [each for objects in self._objects.values() for each in objects.values()],
            {each.kind: why for each in self._watchers if (why := self._unreadable.get(each.kind.type))},
            self._release.minor,
        )

    def _take(self, change: Change) -> None:
        match change:
            case Updated(found):
                self._objects[type(found)][found.key] = found
            case Deleted(kind, key):
                self._objects[kind].pop(key, None)
            case Listed(kind, keys, why):
                if why and why == self._unreadable.get(kind):
                    return
                self._objects[kind] = {key: each for key, each in self._objects[kind].items() if key in keys}
                self._unreadable[kind] = why
        self._changed()

    def _changed(self) -> None:
        self.version += 1
