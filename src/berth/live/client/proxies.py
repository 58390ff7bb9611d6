"""Which proxy, if any, leads to a server. The environment is read as Go programs read it."""

import asyncio
import ipaddress
import os
import ssl
from contextlib import suppress

import aiohttp
import python_socks
from aiohttp.client_proto import ResponseHandler
from python_socks.async_.asyncio import Proxy
from yarl import URL

from berth.model.base import InputError

_SOCKS = ("socks5", "socks5h")


def proxy_for(server: URL, configured: str | None) -> URL | None:
    """`configured` is the kubeconfig's `proxy-url`, to which there are no exemptions."""
    source, given = "proxy-url", configured
    if not given and not _is_exempt(server, _variable("NO_PROXY")):
        source = f"{server.scheme.upper()}_PROXY"
        given = _variable(source)
    if not given:
        return None
    with suppress(ValueError):
        proxy = URL(given if "://" in given else f"http://{given}")
        if proxy.host and proxy.scheme in ("http", "https", *_SOCKS):
            return proxy
    # It is not quoted, since it may hold a password.
    raise InputError(f"{source}: must be an http, https or socks5 URL")


def session_through(proxy: URL | None) -> aiohttp.ClientSession:
    socks = proxy if proxy and proxy.scheme in _SOCKS else None
    return aiohttp.ClientSession(
        connector=_SocksConnector(socks) if socks else aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        proxy=None if socks else proxy,
    )


class _SocksConnector(aiohttp.BaseConnector):
    """Unlike aiohttp-socks' own, it keeps to a kubeconfig's `tls-server-name`."""

    def __init__(self, proxy: URL) -> None:
        super().__init__(limit=0)
        self._proxy = proxy

    async def _create_connection(
        self, req: aiohttp.ClientRequest, traces: object, timeout: aiohttp.ClientTimeout
    ) -> ResponseHandler:
        url, host = self._proxy, req.url.raw_host or ""
        proxy = Proxy(
            python_socks.ProxyType.SOCKS5,
            url.raw_host or "",
            url.port or 1080,
            url.user,
            url.password,
            rdns=True,
        )
        try:
            tunnel = await proxy.connect(host, req.url.port or 0, timeout.sock_connect)
        except python_socks.ProxyError as error:
            raise ConnectionError(f"the SOCKS proxy refused: {error}") from None
        tls = req.ssl if req.is_ssl() and isinstance(req.ssl, ssl.SSLContext) else None
        _, handler = await asyncio.get_running_loop().create_connection(
            self._factory,
            sock=tunnel,
            ssl=tls,
            server_hostname=(req.server_hostname or host) if tls else None,
        )
        return handler


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _is_exempt(server: URL, exemptions: str) -> bool:
    host, address = server.raw_host or "", None
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
    if host == "localhost" or (address and address.is_loopback):
        return True
    for entry in map(str.strip, exemptions.lower().split(",")):
        name, _, port = entry.rpartition(":")
        if not (port.isdecimal() and (name.endswith("]") or ":" not in name) and name):
            name, port = entry, ""
        if entry == "*" or (
            name and port in ("", str(server.port)) and _covers(name.strip("[]"), host, address)
        ):
            return True
    return False


def _covers(name: str, host: str, address: ipaddress.IPv4Address | ipaddress.IPv6Address | None) -> bool:
    """A domain covers its subdomains, and itself too unless it begins with a dot or a star."""
    if address is None:
        return host == name or host.endswith("." + name.removeprefix("*.").removeprefix("."))
    try:
        return address in ipaddress.ip_network(name, strict=False)
    except ValueError:
        return False
