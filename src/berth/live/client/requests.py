"""Requests to the API server."""

import asyncio
import math
import random
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import aiohttp
import msgspec
from yarl import URL

from berth import __version__
from berth.live.client.connections import Connections, Reply
from berth.live.client.credentials import Access, Credentials
from berth.live.client.kubeconfig import Target
from berth.live.client.proxies import proxy_for, session_through
from berth.model.base import InputError, Wire

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"

# Longer than the 60 s after which the API server itself gives a request up.
_REQUEST_SECONDS = 70
_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=_REQUEST_SECONDS, sock_connect=10)
_DISCOVERY_TIMEOUT = aiohttp.ClientTimeout(total=10)
# After the others a write would be repeated as a read, and seem to succeed.
_REDIRECTS_OF_WRITES = (307, 308)
_REDIRECTS, _MAX_REDIRECTS = (301, 302, 303, *_REDIRECTS_OF_WRITES), 10
_encode = msgspec.json.Encoder().encode


class Status(Wire):
    code: int = 0
    message: str = ""


class ApiError(Exception):
    """`code` is the HTTP status, or 0 if no reply came."""

    def __init__(self, code: int, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.code = code
        self.retry_after = retry_after

    @property
    def transient(self) -> bool:
        return self.code in (0, 401, 429) or self.code >= 500

    def delay(self, failures: int, longest: float = 10) -> float:
        """How long to wait before the next try."""
        return max(
            self.retry_after, min(0.05 * 2.0 ** min(failures, 20), longest) * random.uniform(0.75, 1.25)
        )


@dataclass(frozen=True)
class RateLimit:
    #: Less than 0 for no limit.
    qps: float = 5000
    burst: int = 5000


class _Bucket:
    def __init__(self, limit: RateLimit) -> None:
        self._interval = 1 / limit.qps if limit.qps > 0 else 0
        self._allowance = (limit.burst - 1) * self._interval
        self._next = -math.inf

    def take(self) -> float:
        """Returns how long the caller must wait for its turn."""
        now = time.monotonic()
        turn = max(self._next, now - self._allowance)
        self._next = turn + self._interval
        return turn - now


class Client:
    def __init__(
        self, target: Target, limit: RateLimit, may_write: Callable[[], bool] = lambda: True
    ) -> None:
        self._may_write = may_write
        self.server = target.cluster.server
        self._server_name = target.cluster.tls_server_name
        self._credentials = Credentials(target)
        # As in kube-scheduler, Events have an allowance of their own.
        self._bucket, self._event_bucket = _Bucket(limit), _Bucket(limit)
        self._url = url = URL(self.server)
        proxy = proxy_for(url, target.cluster.proxy_url)
        #: None where aiohttp must do the writes too: through a proxy, or after a redirect.
        self._connections = (
            None if proxy else Connections(url.raw_host or "", url.port or 443, self._server_name)
        )
        self._session = session_through(proxy)

    async def __aenter__(self) -> Self:
        try:
            await self._credentials.current()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._credentials.close()
        if self._connections:
            self._connections.close()
        await self._session.close()

    def check_leadership(self) -> None:
        if not self._may_write():
            raise ApiError(0, "this process is not the leader")

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        media: str = JSON,
        accept: str = JSON,
        is_write: bool = True,
    ) -> bytes:
        """`path` must be URL-encoded already. A body that is not bytes is sent as JSON."""
        bucket = self._event_bucket if path.startswith("/apis/events.k8s.io/") else self._bucket
        if (wait := bucket.take()) > 0:
            await asyncio.sleep(wait)
        with _as_api_errors():
            # Renewing credentials can take a while, so it comes before the check.
            access = await self._credentials.current()
            if is_write and method != "GET":
                self.check_leadership()
            data = body if body is None or isinstance(body, bytes) else _encode(body)
            if (direct := self._connections) and method != "GET":
                answer = await self._write(direct, access, method, path, data or b"", media, accept)
                if answer.status < 300:
                    return answer.body
                if answer.status not in _REDIRECTS_OF_WRITES:
                    raise self._refusal(access, answer)
                self._connections = None
                direct.close()
            async with await self._send(access, method, path, data, media, accept, _REQUEST_TIMEOUT) as reply:
                return await reply.read()

    async def discover(self, path: str) -> bytes:
        """Reads what the server says of itself. That costs it nothing, so the rate limit does not apply."""
        with _as_api_errors():
            access = await self._credentials.current()
            async with await self._send(access, "GET", path, None, JSON, JSON, _DISCOVERY_TIMEOUT) as reply:
                return await reply.read()

    async def lines(self, path: str, seconds: float) -> AsyncGenerator[list[bytes], None]:
        """A streamed reply, in batches of whole lines. It is an error for it to last more than `seconds`."""
        with _as_api_errors():
            timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=10)
            access = await self._credentials.current()
            async with await self._send(access, "GET", path, None, JSON, JSON, timeout) as reply:
                partial: list[bytes] = []
                async for chunk in reply.content.iter_any():
                    partial.append(chunk)
                    if b"\n" in chunk:
                        *complete, rest = b"".join(partial).split(b"\n")
                        partial = [rest]
                        yield complete

    async def _write(
        self,
        connections: Connections,
        access: Access,
        method: str,
        path: str,
        data: bytes,
        media: str,
        accept: str,
    ) -> Reply:
        target, head = self._url.raw_path.rstrip("/") + path, _head(access, self._url, media, accept)
        if not target.isprintable() or " " in target:
            raise ApiError(400, f"{target!r} is not a path")
        request = f"{method} {target} HTTP/1.1\r\n{head}Content-Length: {len(data)}\r\n\r\n".encode() + data
        tls = access.tls if self._url.scheme == "https" else None
        return await connections.exchange(request, tls, _REQUEST_SECONDS)

    async def _send(
        self,
        access: Access,
        method: str,
        path: str,
        data: bytes | None,
        media: str,
        accept: str,
        timeout: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        url = URL(self.server + path, encoded=True)
        for _ in range(_MAX_REDIRECTS + 1):
            reply = await self._session.request(
                method,
                url,
                data=data,
                headers=_headers(access, media, accept),
                ssl=access.tls,
                server_hostname=self._server_name,
                timeout=timeout,
                allow_redirects=False,
            )
            if reply.status < 300:
                return reply
            async with reply:
                refused = Reply(reply.status, await reply.read(), reply.headers.get("Retry-After", ""))
            if reply.status not in (_REDIRECTS if method == "GET" else _REDIRECTS_OF_WRITES):
                raise self._refusal(access, refused)
            url = _redirected(url, reply)
        raise ApiError(refused.status, f"stopped after {_MAX_REDIRECTS} redirects")

    def _refusal(self, access: Access, reply: Reply) -> ApiError:
        if reply.status == 401:
            self._credentials.refused(access)
        try:
            message = msgspec.json.decode(reply.body, type=Status).message
        except msgspec.DecodeError:
            message = reply.body[:200].decode(errors="replace").strip()
        wait = min(int(reply.retry_after), 60) if reply.retry_after.isdecimal() else 0
        return ApiError(reply.status, message or f"HTTP {reply.status}", wait)


def _redirected(url: URL, reply: aiohttp.ClientResponse) -> URL:
    """As with kubectl the credentials go along, but never from HTTPS to plain HTTP."""
    location = reply.headers.get("Location", "")
    with suppress(ValueError):
        onward = url.join(URL(location, encoded=True)).with_user(None)
        if location and onward.scheme in ("https", url.scheme):
            return onward
    raise ApiError(reply.status, f"will not follow a redirect to {location!r}")


def _headers(access: Access, media: str, accept: str) -> list[tuple[str, str]]:
    return [
        *access.headers,
        ("Accept", accept),
        ("Accept-Encoding", "identity"),
        ("Content-Type", media),
        ("User-Agent", f"berth/{__version__}"),
    ]


@lru_cache(maxsize=32)
def _head(access: Access, server: URL, media: str, accept: str) -> str:
    lines = [f"{name}: {value}" for name, value in _headers(access, media, accept)]
    if not all(map(str.isprintable, lines)):
        raise InputError("the credentials have a control character")
    return "\r\n".join([f"Host: {server.host_port_subcomponent}", *lines, ""])


@contextmanager
def _as_api_errors() -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, OSError, InputError) as error:
        raise ApiError(0, str(error) or type(error).__name__) from None
