"""URLs, addresses and networks in selectors, read as Go reads them.

An address or a network is its canonical text as bytes, which makes CEL's own `==` and `string` right.
"""

import re
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from urllib.parse import quote, unquote, unquote_plus, unquote_to_bytes

from berth.model.base import InputError
from berth.plugins.dynamic_resources.cel_values import Boxed

_URL = re.compile(r"(?:([A-Za-z][A-Za-z0-9+.-]*):)?([^?]*)(\?.*)?")
_AUTHORITY = re.compile(r"//(?:([^/]*)@)?([^/]*)(.*)")
_USER = re.compile(r"[\w.:~!$&'()*+,;=%@-]*", re.ASCII)
_HOST = re.compile(r"(?:[\w.~!$&'()*+,;=:\[\]<>\"-]|[^\x00-\x7f]|%25|%[89A-Fa-f][0-9A-Fa-f])*", re.ASCII)
_ESCAPED_PATH = re.compile(r"[\w.~!$&'()*+,;=:@\[\]%/-]*", re.ASCII)
_BAD_ESCAPE = re.compile(r"%(?![0-9A-Fa-f]{2})")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


def request_uri(text: str) -> Boxed:
    """An absolute URL or path, in which `#` is like any other character."""
    return _parts(text, as_request=True)


def url(text: str) -> Boxed:
    request_uri(text)
    before, _, fragment = text.partition("#")
    if _BAD_ESCAPE.search(fragment):
        raise InputError(f"{text!r} is not a URL")
    return _parts(before, as_request=False) | {"fragment": unquote(fragment)}


def _parts(text: str, as_request: bool) -> Boxed:
    found = None if _CONTROL.search(text) else _URL.fullmatch(text)
    if found is None or not (found[1] or text.startswith("/") or text == "*"):
        raise InputError(f"{text!r} is not a URL")
    scheme, path, user, host, opaque = (found[1] or "").lower(), found[2], "", "", ""
    if scheme and not path.startswith("/"):
        opaque, path = path, ""
    elif (scheme or not (as_request or path.startswith("///"))) and (split := _AUTHORITY.fullmatch(path)):
        user, host, path = split.groups("")
    if not (_USER.fullmatch(user) and _is_host(host)) or any(map(_BAD_ESCAPE.search, (user, path))):
        raise InputError(f"{text!r} is not a URL")
    if not _ESCAPED_PATH.fullmatch(path):
        path = quote(unquote_to_bytes(path), safe="$&+,/:;=@")
    query = found[3] or ""
    return {
        "scheme": scheme,
        "opaque": opaque,
        "user": user,
        "host": unquote(host),
        "path": path,
        "query": query,
    }


def _is_host(host: str) -> bool:
    shape = r"\[.*\](?::[0-9]*)?" if host.startswith("[") else r"[^:]*|.*:[0-9]*"
    return bool(_HOST.fullmatch(host) and re.fullmatch(shape, host))


def host_and_port(parts: Boxed) -> tuple[str, str]:
    split = re.fullmatch(r"(.*):([0-9]*)", parts["host"])
    host, port = split.groups() if split else (parts["host"], "")
    return host[1:-1] if host.startswith("[") and host.endswith("]") else host, port


def query(parts: Boxed) -> dict[str, list[str]]:
    """Without the pairs that are malformed."""
    values: dict[str, list[str]] = {}
    for pair in parts["query"][1:].split("&"):
        if pair and ";" not in pair and not _BAD_ESCAPE.search(pair):
            key, _, value = pair.partition("=")
            values.setdefault(unquote_plus(key), []).append(unquote_plus(value))
    return values


def address(given: str | bytes) -> IPv4Address | IPv6Address:
    text = given if isinstance(given, str) else given.decode()
    try:
        found = ip_address(text)
    except ValueError:
        raise InputError(f"{text!r} is not an IP address") from None
    if isinstance(found, IPv6Address) and (found.scope_id or found.ipv4_mapped):
        raise InputError(f"IP address {text!r} may not have a zone, or be IPv4-mapped")
    return found


def ip(text: str) -> bytes:
    return str(address(text)).encode()


def cidr(text: str) -> bytes:
    start, _, bits = text.partition("/")
    if not re.fullmatch(r"0|[1-9][0-9]{0,2}", bits) or int(bits) > address(start).max_prefixlen:
        raise InputError(f"{text!r} is not a CIDR")
    return b"%s/%d" % (ip(start), int(bits))


def network(given: str | bytes) -> IPv4Network | IPv6Network:
    return ip_network((cidr(given) if isinstance(given, str) else given).decode(), strict=False)


def contains_network(outer: bytes, inner: str | bytes) -> bool:
    large, small = network(outer), network(inner)
    return small.network_address in large and large.prefixlen <= small.prefixlen


def is_link_local_multicast(given: bytes) -> bool:
    packed = address(given).packed
    return packed[:3] == b"\xe0\0\0" if len(packed) == 4 else (packed[0], packed[1] & 0x0F) == (0xFF, 2)


def is_global_unicast(given: bytes) -> bool:
    """Private addresses count, as they do in Go."""
    found = address(given)
    special = found.is_unspecified or found.is_loopback or found.is_multicast or found.is_link_local
    return not special and given != b"255.255.255.255"
