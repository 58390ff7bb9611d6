"""The functions that Kubernetes adds to CEL for device selectors, and those that `cel_rewriting` calls."""

import operator
import re
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import cache, partial, reduce
from itertools import count, islice
from typing import Any, NamedTuple

import cel_expr_python.cel as cel

from berth.model.base import InputError
from berth.plugins.dynamic_resources import cel_network as net
from berth.plugins.dynamic_resources import cel_values as values
from berth.plugins.dynamic_resources.cel_formats import FORMATS

_BOOL, _INT, _STRING, _BYTES = cel.Type.BOOL, cel.Type.INT, cel.Type.STRING, cel.Type.BYTES
_BOX, _LIST = cel.Type.Map(_STRING, cel.Type.DYN), cel.Type.List(cel.Type.DYN)
#: Nothing matches a parameter that is declared dyn, so such a function is declared for each of these.
_ANY = (_BOOL, _INT, cel.Type.UINT, cel.Type.DOUBLE, _STRING, _BYTES, cel.Type.DURATION, cel.Type.TIMESTAMP,
        _BOX, _LIST)  # fmt: skip


class _Function(NamedTuple):
    #: With a leading dot, it is a method of its first parameter.
    name: str
    parameters: list[cel.Type]
    result: cel.Type
    call: Callable[..., Any]


def declarations() -> list[cel.FunctionDecl]:
    overloads: dict[str, list[cel.Overload]] = {}
    libraries = (_quantities, _versions, _lists, _patterns, _urls, _addresses, _formats)
    for name, parameters, result, call in (each for library in libraries for each in library()):
        known = overloads.setdefault(name.lstrip("."), [])
        known.append(cel.Overload(f"berth{name}{len(known)}", result, parameters, name.startswith("."), call))
    return [cel.FunctionDecl(name, each) for name, each in overloads.items()]


def _quantities() -> Iterator[_Function]:
    amount, compare = values.amount, values.compare
    yield _Function("quantity", [_STRING], _BOX, values.quantity)
    yield _Function("isQuantity", [_STRING], _BOOL, _succeeds(values.quantity))
    yield _Function("sign", [_BOX], _INT, lambda a: compare(a, values.quantity(0)))
    yield _Function(".isInteger", [_BOX], _BOOL, _succeeds(values.as_integer))
    yield _Function(".asInteger", [_BOX], _INT, values.as_integer)
    yield _Function(".asApproximateFloat", [_BOX], cel.Type.DOUBLE, lambda a: float(amount(a)))
    for operand in (_BOX, _INT):
        yield _Function(".add", [_BOX, operand], _BOX, lambda a, b: {"quantity": str(amount(a) + amount(b))})
        yield _Function(".sub", [_BOX, operand], _BOX, lambda a, b: {"quantity": str(amount(a) - amount(b))})
    # These serve versions too.
    yield _Function(".compareTo", [_BOX, _BOX], _INT, compare)
    yield _Function(".isGreaterThan", [_BOX, _BOX], _BOOL, lambda a, b: compare(a, b) > 0)
    yield _Function(".isLessThan", [_BOX, _BOX], _BOOL, lambda a, b: compare(a, b) < 0)


def _versions() -> Iterator[_Function]:
    for parameters in ([_STRING], [_STRING, _BOOL]):
        yield _Function("semver", parameters, _BOX, values.semver)
        yield _Function("isSemver", parameters, _BOOL, _succeeds(values.semver))
    yield _Function(".major", [_BOX], _INT, lambda a: values.version(a)[0])
    yield _Function(".minor", [_BOX], _INT, lambda a: values.version(a)[1])
    yield _Function(".patch", [_BOX], _INT, lambda a: values.version(a)[2])


def _lists() -> Iterator[_Function]:
    yield _Function(".isSorted", [_LIST], _BOOL, lambda a: a == sorted(a))
    yield _Function(".total", [_LIST], _LIST, lambda a: [_total(a)])
    yield _Function(".merged", [_LIST], cel.Type.Map(cel.Type.DYN, cel.Type.DYN), _merged)
    yield _Function(".firstPosition", [_STRING, _STRING], _INT, str.find)
    yield _Function(".lastPosition", [_STRING, _STRING], _INT, str.rfind)
    for item in _ANY:
        yield _Function(".firstPosition", [_LIST, item], _INT, lambda a, b: min(_places(a, b), default=-1))
        yield _Function(".lastPosition", [_LIST, item], _INT, lambda a, b: max(_places(a, b), default=-1))
        for target in _ANY:
            yield _Function(".includes", [target, item], _BOOL, _includes)


def _patterns() -> Iterator[_Function]:
    yield _Function(".find", [_STRING, _STRING], _STRING, lambda a, b: "".join(_find_all(a, b, 1)))
    yield _Function(".findAll", [_STRING, _STRING], _LIST, _find_all)
    yield _Function(".findAll", [_STRING, _STRING, _INT], _LIST, _find_all)


def _urls() -> Iterator[_Function]:
    yield _Function("url", [_STRING], _BOX, net.url)
    yield _Function("isURL", [_STRING], _BOOL, _succeeds(net.request_uri))
    yield _Function(".getScheme", [_BOX], _STRING, operator.itemgetter("scheme"))
    yield _Function(".getHost", [_BOX], _STRING, operator.itemgetter("host"))
    yield _Function(".getHostname", [_BOX], _STRING, lambda a: net.host_and_port(a)[0])
    yield _Function(".getPort", [_BOX], _STRING, lambda a: net.host_and_port(a)[1])
    yield _Function(".getEscapedPath", [_BOX], _STRING, operator.itemgetter("path"))
    yield _Function(".getQuery", [_BOX], _BOX, net.query)


def _addresses() -> Iterator[_Function]:
    address, network = net.address, net.network
    yield _Function("ip", [_STRING], _BYTES, net.ip)
    yield _Function("isIP", [_STRING], _BOOL, _succeeds(net.ip))
    yield _Function("ip.isCanonical", [_STRING], _BOOL, lambda a: str(address(a)) == a)
    yield _Function(".family", [_BYTES], _INT, lambda a: address(a).version)
    yield _Function(".isUnspecified", [_BYTES], _BOOL, lambda a: address(a).is_unspecified)
    yield _Function(".isLoopback", [_BYTES], _BOOL, lambda a: address(a).is_loopback)
    yield _Function(".isLinkLocalUnicast", [_BYTES], _BOOL, lambda a: address(a).is_link_local)
    yield _Function(".isLinkLocalMulticast", [_BYTES], _BOOL, net.is_link_local_multicast)
    yield _Function(".isGlobalUnicast", [_BYTES], _BOOL, net.is_global_unicast)
    yield _Function("cidr", [_STRING], _BYTES, net.cidr)
    yield _Function("isCIDR", [_STRING], _BOOL, _succeeds(net.cidr))
    yield _Function(".ip", [_BYTES], _BYTES, lambda a: bytes(a.partition(b"/")[0]))
    yield _Function(".prefixLength", [_BYTES], _INT, lambda a: network(a).prefixlen)
    yield _Function(".masked", [_BYTES], _BYTES, lambda a: str(network(a)).encode())
    for other in (_STRING, _BYTES):
        yield _Function(".containsIP", [_BYTES, other], _BOOL, lambda a, b: address(b) in network(a))
        yield _Function(".containsCIDR", [_BYTES, other], _BOOL, net.contains_network)


def _formats() -> Iterator[_Function]:
    """An optional is returned as a map that may have a `value`."""
    for name in FORMATS:
        yield _Function(f"format.{name}", [], _BOX, partial(dict, format=name))
    yield _Function(
        "format.named", [_STRING], _BOX, lambda a: {"value": {"format": a}} if a in FORMATS else {}
    )
    yield _Function(".validate", [_BOX, _STRING], _BOX, _validate)


def _validate(named: values.Boxed, text: str) -> dict[str, list[str]]:
    faults = FORMATS[named["format"]](text)
    return {"value": faults} if faults else {}


def _succeeds(function: Callable[..., object]) -> Callable[..., bool]:
    def test(*arguments: object) -> bool:
        try:
            function(*arguments)
        except InputError:
            return False
        return True

    return test


def _places(items: list[object], wanted: object) -> list[int]:
    """Unlike in Python, true is not 1."""
    is_bool = isinstance(wanted, bool)
    return [place for place, item in enumerate(items) if item == wanted and isinstance(item, bool) == is_bool]


def _includes(target: object, wanted: object) -> bool:
    return bool(_places(target if isinstance(target, list) else [target], wanted))


def _total(items: list[list[Any]]) -> dict[str, object]:
    """Each item comes with whether it is unsigned."""
    total = reduce(operator.add, [item for item, _ in items] or [0])
    if isinstance(total, timedelta):
        return {"seconds": f"{total.total_seconds():f}s"}
    return {"number": total, "unsigned": any(unsigned for _, unsigned in items)}


def _merged(maps: list[dict[object, object]]) -> dict[object, object]:
    merged = {key: value for each in maps for key, value in each.items()}
    if len(merged) < sum(map(len, maps)):
        raise InputError("insert failed: a key already exists")
    return merged


def _find_all(text: str, pattern: str, most: int = -1) -> list[str]:
    """With the CEL library's RE2, which has Go's syntax and, unlike Python's engine, takes linear time."""
    start, end = islice((mark for mark in map(chr, count(0xE000)) if mark not in text), 2)
    marked = _replace().eval(data={"text": text, "pattern": pattern, "marked": rf"{start}\0{end}"})
    if marked.type() == cel.Type.ERROR:
        raise InputError(f"Illegal regex: {marked.value()}")
    found = re.findall(f"{start}([^{end}]*){end}", marked.value())
    return found if most < 0 else found[:most]


@cache
def _replace() -> cel.Expression:
    config = cel.NewEnvConfigFromYaml("extensions: [{name: optional}, {name: regex}]")
    environment = cel.NewEnv(config=config, variables=dict.fromkeys(("text", "pattern", "marked"), _STRING))
    return environment.compile("regex.replace(text, pattern, marked)")
