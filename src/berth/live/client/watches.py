"""Follows one kind of object: list, watch, and list again whenever the watch cannot be trusted."""

import asyncio
import heapq
import itertools
import math
import random
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from urllib.parse import urlencode

import msgspec

from berth.engine.changes import Change, Deleted, Listed, Updated
from berth.live import logs
from berth.live.client.discovery import POLL_SECONDS, as_served
from berth.live.client.requests import ApiError, Client, Status
from berth.model.base import ApiObject, Wire
from berth.model.kinds import NO_RIGHTS, Kind

_PAGE_SIZE = 1000
# The server is asked to end each watch this soon, so that one which hangs in silence is noticed.
_WATCH_SECONDS = (30, 45)
_WATCH_GRACE = 10
# How often one page is asked for before its list is given up.
_PAGE_TRIES = 20
# An API server that is starting denies rights and kinds for a moment. Objects outlast so many refusals.
_PASSING_REFUSALS = 10
# The server sends a bookmark two seconds before it ends a watch.
_CATCH_UP_SECONDS = 4


class _ListMetadata(Wire):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Page(Wire):
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None = None


class _Event(Wire):
    type: str
    object: msgspec.Raw


_decode_event = msgspec.json.Decoder(_Event).decode


def why_absent(kind: Kind, error: ApiError) -> str:
    """Empty unless the error is one that Berth goes on after, without the kind."""
    resource = (
        f"{kind.plural} in {kind.api_version.partition('/')[0] if kind.other_versions else kind.api_version}"
    )
    if error.code == 404 and kind.optional:
        return f"the cluster does not serve {resource}"
    return f"{NO_RIGHTS} {resource}" if error.code == 403 and kind.needs_extra_rights else ""


def _as_api_error(fault: ApiError | msgspec.DecodeError) -> ApiError:
    return fault if isinstance(fault, ApiError) else ApiError(0, f"malformed reply: {fault}")


class Watcher:
    def __init__(self, client: Client, kind: Kind, cheap_to_list: int = 5000) -> None:
        """Up to `cheap_to_list` objects, listing again is the quickest way to catch up."""
        self.kind = kind
        #: The kind in the API version that was last listed, which is the one to write in.
        self.served = kind
        #: Set it to keep each object's JSON here, by key.
        self.raw: dict[str, bytes] | None = None
        #: Set once a first list has been delivered whole.
        self.listed = asyncio.Event()
        #: False from a failure until the next list.
        self.current = False
        self._client = client
        self._decode = msgspec.json.Decoder(kind.type).decode
        self._version = ""
        self._absent = ""
        self._delivered = 0
        self._cheap_to_list = cheap_to_list
        self._size = 0
        self._must_list = False
        self._caught_up = asyncio.Event()
        self._caught_up.set()
        self._interruption: asyncio.Timeout | None = None
        self._awaiting: list[tuple[int, int, Callable[[], None]]] = []
        self._tickets = itertools.count()
        self._unreadable = logs.Recurring("Skipping an object that cannot be read")

    async def follow(self, deliver: Callable[[Change], None]) -> None:
        trouble, failures = logs.Recurring("Cannot follow the API server; retrying"), 0
        refusals = 0
        while True:
            try:
                asked = self._caught_up
                await self._list(deliver)
                asked.set()
                refusals = 0
                while (self._caught_up.is_set() or await self._replay(deliver)) and not self._must_list:
                    await self._watch_until_interrupted(deliver)
                    failures = 0
                    trouble.ended()
            except (ApiError, msgspec.DecodeError) as fault:
                error = _as_api_error(fault)
                if why := why_absent(self.kind, error):
                    refusals += 1
                    if not self._size or refusals > _PASSING_REFUSALS:
                        await self._wait_until_served(why, deliver)
                        continue
                self.current = False
                failures += 1
                if error.code != 410:
                    trouble.happened(kind=self.kind.name, err=str(error))
                await asyncio.sleep(error.delay(failures, longest=5))

    async def catch_up(self) -> None:
        """Returns once all that is stored now has been delivered, even if the watch has gone silent."""
        if not self._absent:
            self._caught_up = asyncio.Event()
            self._interrupt()
            await self._caught_up.wait()

    def list_again(self) -> None:
        """Has every object that has been delivered so far delivered anew."""
        self._must_list = True
        self._interrupt()

    def _interrupt(self) -> None:
        if self._interruption and not self._interruption.expired():
            self._interruption.reschedule(0)

    def once_past(self, version: int, callback: Callable[[], None]) -> None:
        """Calls back when every change up to a resource version has been delivered."""
        heapq.heappush(self._awaiting, (version, next(self._tickets), callback))
        self._advance()

    def _advance(self, version: str = "") -> None:
        if version.isdecimal():
            self._delivered = int(version)
        while self._awaiting and self._awaiting[0][0] <= self._delivered:
            heapq.heappop(self._awaiting)[2]()

    async def _wait_until_served(self, why: str, deliver: Callable[[Change], None]) -> None:
        if why != self._absent:
            logs.info(0, "Going on without a kind", kind=self.kind.name, why=why)
        deliver(Listed(self.kind.type, set(), why))
        self._absent, self.current, self._size = why, True, 0
        self.listed.set()
        self._caught_up.set()
        await asyncio.sleep(POLL_SECONDS)

    async def objects(self) -> AsyncIterator[tuple[ApiObject, bool]]:
        """Every object, read afresh a page at a time, and whether more than its metadata could be read."""
        if self.kind.optional:
            self.served = await as_served(self._client, self.kind)
        query = {"limit": str(_PAGE_SIZE)}
        while True:
            page = await self._page(query)
            for raw in page.items or ():
                yield self._read(raw)
            self._version = page.metadata.resource_version
            if not page.metadata.next_page:
                return
            query["continue"] = page.metadata.next_page

    async def _page(self, query: dict[str, str]) -> _Page:
        """A server under load might never get to the end of a list that began again after each failure."""
        failures = 0
        while True:
            try:
                return msgspec.json.decode(await self._client.request("GET", self._url(query)), type=_Page)
            except (ApiError, msgspec.DecodeError) as fault:
                error, failures = _as_api_error(fault), failures + 1
                goes_on = error.code == 429 or (error.transient and "continue" in query)
                if failures == _PAGE_TRIES or not goes_on:
                    raise error from None
                logs.info(2, "Asking for a page again", kind=self.kind.name, err=str(error))
                await asyncio.sleep(error.delay(failures, longest=5))

    async def _list(self, deliver: Callable[[Change], None]) -> None:
        self._must_list, keys = False, set()
        async for found, whole in self.objects():
            keys.add(found.key)
            if whole:
                deliver(Updated(found))
        deliver(Listed(self.kind.type, keys))
        self._size = len(keys)
        if self.raw is not None:
            self.raw = {key: raw for key, raw in self.raw.items() if key in keys}
        self._advance(self._version)
        self.current, self._absent = True, ""
        self.listed.set()
        logs.info(2, "Listed", kind=self.kind.name, count=len(keys))

    async def _replay(self, deliver: Callable[[Change], None]) -> bool:
        """Watches up to the version of a fresh read. False if a list is needed instead."""
        if self._size <= self._cheap_to_list:
            return False
        latest = int((await self._page({"limit": "1"})).metadata.resource_version)
        if self._delivered < latest:
            await self._watch(deliver, _CATCH_UP_SECONDS, until=latest)
        if self._delivered >= latest:
            self._caught_up.set()
        return self._caught_up.is_set()

    async def _watch_until_interrupted(self, deliver: Callable[[Change], None]) -> None:
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as self._interruption:
                    await self._watch(deliver, random.randint(*_WATCH_SECONDS))
        finally:
            self._interruption = None

    async def _watch(self, deliver: Callable[[Change], None], seconds: int, until: float = math.inf) -> None:
        query = {"watch": "1", "allowWatchBookmarks": "true", "resourceVersion": self._version}
        url = self._url(query | {"timeoutSeconds": str(seconds)})
        # A server that ends every watch at once must not be asked in a tight loop.
        earliest_end = asyncio.get_running_loop().time() + 0.5
        async with aclosing(self._client.lines(url, seconds + _WATCH_GRACE)) as batches:
            async for lines in batches:
                for line in lines:
                    self._take(_decode_event(line), deliver)
                if self._delivered >= until:
                    return
        await asyncio.sleep(earliest_end - asyncio.get_running_loop().time())

    def _take(self, event: _Event, deliver: Callable[[Change], None]) -> None:
        if event.type == "ERROR":
            status = msgspec.json.decode(event.object, type=Status)
            raise ApiError(status.code, status.message)
        found, whole = self._read(event.object)
        self._version = found.metadata.resource_version
        self._size += (event.type == "ADDED") - (event.type == "DELETED")
        if event.type == "DELETED":
            if self.raw is not None:
                self.raw.pop(found.key, None)
            deliver(Deleted(self.kind.type, found.key))
        elif whole and event.type != "BOOKMARK":
            deliver(Updated(found))
        self._advance(self._version)

    def _read(self, raw: msgspec.Raw) -> tuple[ApiObject, bool]:
        try:
            found = self._decode(raw)
        except msgspec.ValidationError as error:
            metadata = msgspec.json.decode(raw, type=ApiObject).metadata
            if metadata.name:
                self._unreadable.happened(kind=self.kind.name, object=metadata.key, err=str(error))
            return self.kind.type(metadata=metadata), False
        if self.raw is not None and found.key:
            self.raw[found.key] = bytes(raw)
        return found, True

    def _url(self, query: dict[str, str]) -> str:
        selector = {"fieldSelector": self.kind.field_selector} if self.kind.field_selector else {}
        selector |= {"labelSelector": self.kind.label_selector} if self.kind.label_selector else {}
        return f"{self.served.path(self.kind.only_in)}?{urlencode(query | selector)}"
