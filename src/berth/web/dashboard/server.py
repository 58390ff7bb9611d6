"""Serves the dashboard, and keeps it up to date."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.resources import files

from aiohttp import web

from berth.explain.explainer import Explainer
from berth.live import logs
from berth.model.base import InputError
from berth.simulate.manifests import Manifests
from berth.simulate.simulation import Setup
from berth.web.dashboard.explanations import Explanations
from berth.web.dashboard.listing import url
from berth.web.dashboard.picture import Picture
from berth.web.dashboard.views import VIEWS
from berth.web.pages import render

LOOPBACK = "127.0.0.1"
# With any port, since one may be forwarded.
_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self';"
    " img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Source:
    title: str
    #: Differs whenever `read` would.
    version: Callable[[], Hashable]
    #: Takes what there is now, and gives the slow rest of the work to do in another thread.
    read: Callable[[], Callable[[], tuple[Manifests, Setup]]]
    #: Why what it reads may be out of date.
    trouble: Callable[[], str] = str
    #: When it was last known not to be.
    heard_at: Callable[[], float] = time.time


@dataclass(frozen=True)
class _Edition:
    #: A time and not a count, so that a page left open across a restart notices.
    name: str
    explainer: Explainer
    picture: Picture


class Dashboard:
    """Pages are made from the last edition, and never wait for the next one or for an explanation."""

    _edition: _Edition

    def __init__(self, source: Source) -> None:
        self._source = source
        self._seen: Hashable = None
        self._fault = ""
        #: When the edition was last known to be true.
        self._true_at = 0.0
        self._editor = ThreadPoolExecutor(1)
        self._explanations = Explanations()

    async def serve(self, port: int, on_listening: Callable[[str], None]) -> None:
        """Until cancelled. Input that is bad from the start raises."""
        await self._refresh()
        app = web.Application(middlewares=[_only_local])
        app.add_routes([web.get(path, self._page) for path in VIEWS])
        app.add_routes([web.get("/status", self._status), web.get("/explanation", self._explanation)])
        app.add_routes([web.static("/static", str(files("berth.web") / "static"))])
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
            self._editor.shutdown(wait=False, cancel_futures=True)
            await runner.cleanup()

    async def _follow(self) -> None:
        pause = _POLL_SECONDS
        while True:
            await asyncio.sleep(pause)
            began = time.monotonic()
            try:
                if self._source.version() != self._seen:
                    await self._refresh()
                elif not self._fault:
                    self._true_at = self._source.heard_at()
            except InputError as error:
                self._fault = f"{error}."
            except Exception as fault:
                logs.error("Cannot update the dashboard", fault)
                self._fault = f"An internal error, {fault!r}, has left this out of date."
            # A large cluster never stops changing, and must not keep a core busy.
            pause = max(_POLL_SECONDS, 2 * (time.monotonic() - began))

    async def _refresh(self) -> None:
        self._seen, heard_at, read = self._source.version(), self._source.heard_at(), self._source.read()

        def edit() -> _Edition:
            manifests, setup = read()
            explainer = Explainer(manifests, setup)
            return _Edition(str(time.time_ns()), explainer, Picture(explainer, manifests))

        self._edition = await asyncio.get_running_loop().run_in_executor(self._editor, edit)
        self._fault, self._true_at = "", heard_at

    async def _status(self, _: web.Request) -> web.Response:
        """Pages ask every two seconds. Held requests would use up the browser's six connections."""
        fault = self._fault or self._source.trouble()
        return web.json_response({"edition": self._edition.name, "fault": fault, "trueAt": self._true_at})

    async def _page(self, request: web.Request) -> web.Response:
        edition = self._edition
        page = VIEWS[request.path](edition.picture, request.query)
        text = render(
            f"dashboard/{page.template}.html",
            **page.values,
            title=page.title,
            source=self._source.title,
            path=request.path,
            edition=edition.name,
            picture=edition.picture,
            now=time.time() if edition.picture.is_live else 0,
            url=url,
        )
        return web.Response(text=text, status=200 if page.is_found else 404, content_type="text/html")

    async def _explanation(self, request: web.Request) -> web.Response:
        explainer, pod, with_fixes = (
            self._edition.explainer,
            request.query.get("pod", ""),
            "fixes" in request.query,
        )
        if pod not in self._edition.picture.explicable:
            raise web.HTTPNotFound
        found = await self._explanations.of(explainer, pod, with_fixes)
        text = render("dashboard/explanation.html", found=found, with_fixes=with_fixes, url=url)
        return web.Response(text=text, content_type="text/html")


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
