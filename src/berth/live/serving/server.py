"""The HTTPS endpoint: health, metrics and the configuration."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

import prometheus_client as prometheus
from aiohttp import web

from berth.live import logs
from berth.live.client.requests import Client, RateLimit
from berth.live.serving.access import Access, AccessOptions, RefusedError
from berth.live.serving.certificates import Certificates, TlsOptions
from berth.live.serving.health import Health
from berth.model.base import InputError

_METRICS = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
_REVIEW_LIMIT = RateLimit(200, 400)


@dataclass(frozen=True)
class ServingOptions:
    address: str
    #: 0 serves nothing.
    port: int
    #: A trailing `*` matches any ending.
    always_allowed: tuple[str, ...]
    tls: TlsOptions
    access: AccessOptions
    share_port: bool = False

    def allows(self, path: str) -> bool:
        path = path.lstrip("/")
        patterns = [each.lstrip("/") for each in self.always_allowed]
        return any(path.startswith(each[:-1]) if each.endswith("*") else path == each for each in patterns)


@dataclass(frozen=True)
class Pages:
    health: Health
    metrics: prometheus.CollectorRegistry
    resources: Callable[[], Iterator[str]]
    configuration: bytes


class _Routes:
    def __init__(self, options: ServingOptions, access: Access, pages: Pages) -> None:
        self._options = options
        self._access = access
        self._pages = pages

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            if not self._options.allows(request.path):
                await self._access.check(request)
        except RefusedError as refusal:
            return _text(f"{refusal}\n", refusal.status)
        if request.method not in ("GET", "HEAD"):
            return _text("method not allowed\n", 405)
        pages = self._pages
        match request.path:
            case "/healthz" | "/livez" | "/readyz":
                healthy, text = pages.health.check(request.path[1:], "verbose" in request.query)
                return _text(text, 200 if healthy else 500)
            case "/metrics":
                return web.Response(body=prometheus.generate_latest(pages.metrics), headers=_METRICS)
            case "/metrics/slis":
                return web.Response(body=prometheus.generate_latest(pages.health.registry), headers=_METRICS)
            case "/metrics/resources":
                return await _stream(request, pages.resources())
            case "/configz":
                return web.Response(body=pages.configuration, content_type="application/json")
        return _text("not found\n", 404)


def _text(text: str, status: int) -> web.Response:
    return web.Response(text=text, status=status, headers={"X-Content-Type-Options": "nosniff"})


async def _stream(request: web.BaseRequest, pieces: Iterator[str]) -> web.StreamResponse:
    response = web.StreamResponse(headers=_METRICS)
    with suppress(ConnectionError):
        await response.prepare(request)
        for piece in pieces if request.method == "GET" else ():
            await response.write(piece.encode())
            await asyncio.sleep(0)
    return response


async def serve(options: ServingOptions, pages: Pages, listening: asyncio.Event) -> None:
    """Until it is cancelled."""
    if not options.port:
        listening.set()
        return
    certificates = Certificates(options.tls, options.access.looks_up_authority)
    async with AsyncExitStack() as stack:
        authenticator, authorizer = [
            await stack.enter_async_context(Client(target, _REVIEW_LIMIT)) if target else None
            for target in (options.access.authenticator, options.access.authorizer)
        ]
        routes = _Routes(options, Access(options.access, authenticator, authorizer), pages)
        runner = web.ServerRunner(web.Server(routes.handle, access_log=None), shutdown_timeout=1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        # As in Go, the unspecified address means every interface of both families.
        address = None if options.address in ("0.0.0.0", "::") else options.address
        try:
            await web.TCPSite(
                runner, address, options.port, ssl_context=certificates.context, reuse_port=options.share_port
            ).start()
        except OSError as error:
            cause = f"cannot listen on {options.address}:{options.port}: {error.strerror}"
            raise InputError(f"{cause}; choose another --secure-port, or 0") from None
        logs.info(0, "Serving securely", address=options.address, port=options.port)
        listening.set()
        async with asyncio.TaskGroup() as group:
            group.create_task(certificates.follow_files())
            if authenticator and options.access.looks_up_authority:
                group.create_task(certificates.follow_cluster(authenticator, options.access.needs_authority))
