"""Kept-alive connections for writes.

A pod costs at least two writes, and through aiohttp's client they took more CPU than all the rest of it.
"""

import asyncio
import ssl
from typing import NamedTuple, cast

import httptools

# Beyond this, something on the way may have dropped an idle connection without a word.
_IDLE_SECONDS = 15
_CONNECT_SECONDS = 10


class Reply(NamedTuple):
    status: int
    body: bytes
    retry_after: str


class _Connection(asyncio.Protocol):
    """Carries one exchange at a time. The `on_` methods are called by the parser."""

    transport: asyncio.Transport

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self.tls = tls
        self.idle_since = 0.0
        self._parser = httptools.HttpResponseParser(self)
        self._reply: asyncio.Future[Reply] | None = None
        self._chunks: list[bytes] = []
        self._headers: dict[bytes, bytes] = {}
        #: The reply has no length, so the end of the connection is its end.
        self._runs_to_close = False

    def send(self, request: bytes) -> asyncio.Future[Reply]:
        self._reply = asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return self._reply

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._fail(ConnectionError(f"malformed reply: {error}"))

    def connection_lost(self, error: Exception | None) -> None:
        if self._runs_to_close and error is None:
            self.on_message_complete()
        self._fail(ConnectionError(str(error or "") or "Server disconnected"))

    def on_message_begin(self) -> None:
        self._chunks, self._headers, self._runs_to_close = [], {}, False

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self._runs_to_close = (
            b"content-length" not in self._headers and b"transfer-encoding" not in self._headers
        )

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        reply, status, self._runs_to_close = self._reply, self._parser.get_status_code(), False
        if status < 200:
            return
        # A reply that nobody waits for would be taken for the answer to the next request.
        unasked = reply is None or reply.done()
        if reply and not unasked:
            retry_after = self._headers.get(b"retry-after", b"").decode("latin-1")
            reply.set_result(Reply(status, b"".join(self._chunks), retry_after))
        if unasked or not self._parser.should_keep_alive():
            self.transport.abort()

    def _fail(self, error: OSError) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_exception(error)
        self.transport.abort()


class Connections:
    def __init__(self, host: str, port: int, server_name: str | None) -> None:
        self._host, self._port, self._server_name = host, port, server_name
        #: The most recently used last.
        self._idle: list[_Connection] = []

    async def exchange(self, request: bytes, tls: ssl.SSLContext | None, seconds: float) -> Reply:
        """Raises OSError if no whole reply comes in time."""
        loop = asyncio.get_running_loop()
        connection = self._reusable(tls, loop.time()) or await self._connect(tls)
        try:
            async with asyncio.timeout(seconds):
                reply = await connection.send(request)
        except BaseException:
            connection.transport.abort()
            raise
        connection.idle_since = loop.time()
        self._idle.append(connection)
        return reply

    def close(self) -> None:
        while self._idle:
            self._idle.pop().transport.abort()

    def _reusable(self, tls: ssl.SSLContext | None, now: float) -> _Connection | None:
        """One that was made with other credentials is not."""
        while self._idle:
            connection = self._idle.pop()
            fresh = connection.tls is tls and now - connection.idle_since < _IDLE_SECONDS
            if fresh and not connection.transport.is_closing():
                return connection
            connection.transport.abort()
        return None

    async def _connect(self, tls: ssl.SSLContext | None) -> _Connection:
        async with asyncio.timeout(_CONNECT_SECONDS):
            _, connection = await asyncio.get_running_loop().create_connection(
                lambda: _Connection(tls),
                self._host,
                self._port,
                ssl=tls,
                server_hostname=(self._server_name or self._host) if tls else None,
            )
        return connection
