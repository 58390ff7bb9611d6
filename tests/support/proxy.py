"""A loopback proxy in front of the real API server, through which a test can spoil some requests."""

import asyncio
import ssl
import threading

import aiohttp
from aiohttp import web

from berth.sandbox.plane import LOOPBACK, free_port


class Proxy:
    """`meddle(method, path)` returns None to pass a request on, an HTTP status to refuse it with,
    "lose" to pass it on and drop the reply, "cut" to end its reply early, "unframed" to end its reply by
    closing the connection, a number of seconds as a float to delay it, or a `web.Response` to answer with."""

    def __init__(self, plane, certificate=None):
        """`certificate` is a file with a chain and its key, to serve in place of the API server's."""
        self._certificate = (
            (certificate,) if certificate else (plane.authority, plane.authority.with_suffix(".key"))
        )
        self.meddle = lambda method, path: None
        self.requests = []
        #: While this is set, watches stay open but deliver nothing.
        self.muted = False
        #: Authorization headers that get a 401.
        self.revoked = set()
        self._plane = plane
        self._port = free_port()
        self.url = f"https://{LOOPBACK}:{self._port}"
        self._loop = asyncio.new_event_loop()
        self._watches = set()

    def __enter__(self):
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    def cut_watches(self):
        for transport in list(self._watches):
            self._loop.call_soon_threadsafe(transport.abort)

    async def _start(self):
        authority = self._plane.authority
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=authority), limit=0)
        self._session = aiohttp.ClientSession(
            connector=connector, timeout=aiohttp.ClientTimeout(), auto_decompress=False
        )
        serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        serving.load_cert_chain(*self._certificate)
        self._runner = web.ServerRunner(
            web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, LOOPBACK, self._port, ssl_context=serving).start()

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()

    async def _handle(self, request):
        body, transport = await request.read(), request.transport
        self.requests.append((request.method, request.path_qs))
        revoked = request.headers.get("Authorization") in self.revoked
        fate = 401 if revoked else self.meddle(request.method, request.path_qs)
        if isinstance(fate, web.Response):
            return fate
        if isinstance(fate, int):
            return web.json_response(
                {"message": "injected"}, status=fate, headers={"Retry-After": "1"} if fate == 429 else {}
            )
        if isinstance(fate, float):
            await asyncio.sleep(fate)
        watching = "watch=" in request.query_string
        headers = {
            name: request.headers[name]
            for name in ("Authorization", "Content-Type", "Accept")
            if name in request.headers
        }
        response = web.StreamResponse()
        try:
            async with self._session.request(
                request.method,
                self._plane.url + request.path_qs,
                data=body,
                headers=headers,
                skip_auto_headers=["Accept-Encoding"],
            ) as reply:
                if fate == "lose":
                    raise ConnectionResetError
                if fate == "unframed":
                    transport.write(b"HTTP/1.0 %d \r\n\r\n%b" % (reply.status, await reply.read()))
                    transport.close()
                    return response
                response.set_status(reply.status)
                response.content_type = reply.content_type
                await response.prepare(request)
                self._watches |= {transport} if watching else set()
                spoilt = False
                async for chunk in reply.content.iter_any():
                    # A watch that has lost one event must deliver no later one, and must not end cleanly.
                    spoilt = spoilt or (watching and self.muted)
                    if fate == "cut":
                        await response.write(chunk[:10])
                        raise ConnectionResetError
                    if not spoilt:
                        await response.write(chunk)
                if spoilt:
                    raise ConnectionResetError
        except (OSError, aiohttp.ClientError):
            transport.abort()
        finally:
            self._watches.discard(transport)
        return response
