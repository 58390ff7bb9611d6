"""Serves the dashboard, and keeps it up to date."""

import asyncio
import contextlib
import re
import time
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from aiohttp import web

from berth.explain.explainer import Explainer
from berth.live import logs
from berth.model.base import InputError
from berth.web.board import board
from berth.web.pages import asset, render

T = TypeVar("T")

LOOPBACK = "127.0.0.1"
# With any port, since one may be forwarded.
_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_HEADERS = {
    # The charts bring their own styles.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'unsafe-inline';"
    " connect-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_POLL_SECONDS, _HOLD_SECONDS = 0.5, 25


@dataclass(frozen=True)
class Source:
    title: str
    #: Differs whenever `read` would.
    version: Callable[[], Hashable]
    #: Takes what there is now, and gives the slow rest of the work to do in another thread.
    read: Callable[[], Callable[[], Explainer]]
    #: Why what it reads may be out of date.
    trouble: Callable[[], str] = str


class Dashboard:
    _explainer: Explainer

    def __init__(self, source: Source) -> None:
        self._source = source
        self._seen: Hashable = None
        self._board = self._fault = ""
        self._explanations: dict[str, str] = {}
        self._edition = ""
        self._renewed = asyncio.Event()
        # One thread, since the core is not made for two.
        self._worker = ThreadPoolExecutor(1)

    async def serve(self, port: int, on_listening: Callable[[str], None]) -> None:
        """Until cancelled. Input that is bad from the start raises."""
        await self._refresh()
        self._announce()
        app = web.Application(middlewares=[_only_local])
        app.add_routes(
            [
                web.get("/", self._page),
                web.get("/dashboard.js", self._script),
                web.get("/board", self._next_board),
                web.get("/explanation", self._explanation),
            ]
        )
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, LOOPBACK, port).start()
            except OSError as error:
                raise InputError(f"--port {port}: {error.strerror}") from None
            on_listening(f"http://{LOOPBACK}:{runner.addresses[0][1]}/")
            await self._follow()
        finally:
            self._worker.shutdown(wait=False, cancel_futures=True)
            await runner.cleanup()

    async def _follow(self) -> None:
        pause = _POLL_SECONDS
        while True:
            await asyncio.sleep(pause)
            began = time.monotonic()
            if self._state() != self._seen:
                try:
                    await self._refresh()
                except InputError as error:
                    self._fault = f"{error}. What follows is from before that."
                except Exception as fault:
                    logs.error("Cannot update the dashboard", fault)
                    self._fault = f"An internal error, {fault!r}, has left this out of date."
                self._announce()
            # A large cluster never stops changing, and must not keep a core busy.
            pause = max(_POLL_SECONDS, 2 * (time.monotonic() - began))

    def _state(self) -> Hashable:
        return self._source.version(), self._source.trouble()

    async def _refresh(self) -> None:
        self._seen, make = self._state(), self._source.read()

        def rebuild() -> None:
            explainer = make()
            self._board, self._explainer, self._explanations = board(explainer), explainer, {}

        await self._in_thread(rebuild)
        self._fault = self._source.trouble()

    def _announce(self) -> None:
        # A time and not a count, so that a page left open across a restart notices.
        self._edition, renewed, self._renewed = str(time.time_ns()), self._renewed, asyncio.Event()
        renewed.set()

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._worker, work)

    async def _page(self, _: web.Request) -> web.Response:
        return web.Response(text=render("dashboard.html", title=self._source.title), content_type="text/html")

    async def _script(self, _: web.Request) -> web.Response:
        return web.Response(text=asset("dashboard.js"), content_type="text/javascript")

    async def _next_board(self, request: web.Request) -> web.Response:
        """Waits for an edition other than the one that the page has."""
        if request.query.get("after") == self._edition:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_HOLD_SECONDS):
                    await self._renewed.wait()
        return web.json_response({"edition": self._edition, "fault": self._fault, "html": self._board})

    async def _explanation(self, request: web.Request) -> web.Response:
        key = request.query.get("pod", "")

        def explain() -> str:
            if key not in self._explainer.simulation.outcomes:
                return render("explanation.html", key=key, found=None)
            if key not in self._explanations:
                self._explanations[key] = render(
                    "explanation.html", key=key, found=self._explainer.explain(key)
                )
            return self._explanations[key]

        return web.Response(text=await self._in_thread(explain), content_type="text/html")


@web.middleware
async def _only_local(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    """Any site can point a name of its own at loopback, and would then read the cluster through a browser."""
    if not _LOCAL_HOST.fullmatch(request.headers.get("Host", "")):
        raise web.HTTPForbidden(text=f"The dashboard answers only to {LOOPBACK} and localhost.\n")
    response = await handler(request)
    response.headers.update(_HEADERS)
    return response
