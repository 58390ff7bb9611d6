"""The HTTPS endpoint: health and metrics."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

import prometheus_client as prometheus
from aiohttp import web

from berth.live import logs
from berth.live.certificates import TlsOptions, server_context
from berth.model.base import InputError

#: Each check's name, and whether it passes.
Checks = dict[str, bool]


@dataclass(frozen=True)
class ServingOptions:
    address: str
    #: 0 serves nothing.
    port: int
    #: A trailing `*` matches any ending.
    always_allowed: tuple[str, ...]
    tls: TlsOptions
    share_port: bool = False

    def allows(self, path: str) -> bool:
        path = path.lstrip("/")
        patterns = [each.lstrip("/") for each in self.always_allowed]
        return any(path.startswith(each[:-1]) if each.endswith("*") else path == each for each in patterns)


class _Routes:
    def __init__(
        self, options: ServingOptions, registry: prometheus.CollectorRegistry, readiness: Callable[[], Checks]
    ) -> None:
        self._options = options
        self._registry = registry
        self._readiness = readiness

    async def handle(self, request: web.BaseRequest) -> web.Response:
        if not self._options.allows(request.path):
            return _text("forbidden: this path is not in --authorization-always-allow-paths\n", 403)
        if request.method not in ("GET", "HEAD"):
            return _text("method not allowed\n", 405)
        if request.path == "/metrics":
            headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
            return web.Response(body=prometheus.generate_latest(self._registry), headers=headers)
        if request.path in ("/healthz", "/livez", "/readyz"):
            # Answering at all shows that the event loop, and so the scheduler, is alive.
            checks = {"ping": True} | (self._readiness() if request.path == "/readyz" else {})
            return _health(request.path[1:], checks, verbose="verbose" in request.query)
        return _text("not found\n", 404)


def _health(name: str, checks: Checks, verbose: bool) -> web.Response:
    healthy = all(checks.values())
    if healthy and not verbose:
        return _text("ok", 200)
    lines = [f"[+]{check} ok\n" if passed else f"[-]{check} failed\n" for check, passed in checks.items()]
    return _text(
        f"{''.join(lines)}{name} check {'passed' if healthy else 'failed'}\n", 200 if healthy else 500
    )


def _text(text: str, status: int) -> web.Response:
    return web.Response(text=text, status=status, headers={"X-Content-Type-Options": "nosniff"})


@asynccontextmanager
async def serving(
    options: ServingOptions, registry: prometheus.CollectorRegistry, readiness: Callable[[], Checks]
) -> AsyncIterator[None]:
    if not options.port:
        yield
        return
    context = server_context(options.tls)
    runner = web.ServerRunner(
        web.Server(_Routes(options, registry, readiness).handle, access_log=None), shutdown_timeout=1
    )
    await runner.setup()
    # As in Go, the unspecified address means every interface of both families.
    address = None if options.address in ("0.0.0.0", "::") else options.address
    try:
        try:
            await web.TCPSite(
                runner, address, options.port, ssl_context=context, reuse_port=options.share_port
            ).start()
        except OSError as error:
            cause = f"cannot listen on {options.address}:{options.port}: {error.strerror}"
            raise InputError(f"{cause}; choose another --secure-port, or 0") from None
        logs.info(0, "Serving securely", address=options.address, port=options.port)
        yield
    finally:
        await runner.cleanup()
