"""The functions that Kubernetes adds to CEL for device selectors.

The library takes no opaque types from Python, so a quantity or a version is a map of one entry. Its
text is canonical, which makes CEL's own `==` right.
"""

import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import cel_expr_python.cel as cel

from berth.model.base import InputError
from berth.model.quantity import Quantity, parse_quantity

Boxed = dict[str, str]

_NUMBER = r"(0|[1-9][0-9]*)"
_IDENTIFIERS = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_SEMVER = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_IDENTIFIERS}))?(?:\+{_IDENTIFIERS})?")


def quantity(text: Quantity) -> Boxed:
    return {"quantity": str(parse_quantity(text))}


def semver(text: str, normalize: bool = False) -> Boxed:
    if normalize and (loose := re.fullmatch(r"v?([0-9]+)(?:\.([0-9]+))?(?:\.([0-9]+)(.*))?", text)):
        text = ".".join(str(int(part or 0)) for part in loose.groups()[:3]) + (loose[4] or "")
    if not _SEMVER.fullmatch(text):
        raise InputError(f"{text!r} is not a semantic version")
    return {"semver": text.partition("+")[0]}


def _amount(value: Boxed | int) -> Fraction:
    if isinstance(value, dict) and "quantity" not in value:
        raise InputError("no such overload: a quantity is needed")
    return Fraction(value["quantity"] if isinstance(value, dict) else value)


def _version(value: Boxed) -> tuple[int, int, int, bool, list[tuple[bool, int, str]]]:
    """In order of precedence: a release follows its pre-releases, and words follow numbers."""
    parts = _SEMVER.fullmatch(value.get("semver", ""))
    if parts is None:
        raise InputError("no such overload: a version is needed")
    early = [
        (False, int(each), "") if each.isdecimal() else (True, 0, each)
        for each in (parts[4] or "").split(".")
    ]
    return int(parts[1]), int(parts[2]), int(parts[3]), parts[4] is None, early


def _compare(a: Boxed, b: Boxed) -> int:
    if "semver" in a:
        return (_version(a) > _version(b)) - (_version(a) < _version(b))
    return (_amount(a) > _amount(b)) - (_amount(a) < _amount(b))


def _as_integer(value: Boxed) -> int:
    if _amount(value).denominator != 1 or not -(2**63) <= _amount(value) < 2**63:
        raise InputError("cannot convert value to integer")
    return int(_amount(value))


def _succeeds(function: Callable[..., object]) -> Callable[..., bool]:
    def test(*arguments: object) -> bool:
        try:
            function(*arguments)
        except InputError:
            return False
        return True

    return test


def declarations() -> list[cel.FunctionDecl]:
    kind = cel.Type
    box, items = kind.Map(kind.STRING, kind.DYN), kind.List(kind.DYN)
    overloads: dict[str, list[cel.Overload]] = {}

    def declare(
        name: str, result: cel.Type, parameters: list[cel.Type], function: Callable[..., Any]
    ) -> None:
        """A name with a leading dot is a method of its first parameter."""
        known = overloads.setdefault(name.lstrip("."), [])
        known.append(
            cel.Overload(f"berth{name}{len(known)}", result, parameters, name.startswith("."), function)
        )

    declare("quantity", box, [kind.STRING], quantity)
    declare("isQuantity", kind.BOOL, [kind.STRING], _succeeds(quantity))
    declare("sign", kind.INT, [box], lambda a: _compare(a, quantity(0)))
    declare(".isInteger", kind.BOOL, [box], _succeeds(_as_integer))
    declare(".asInteger", kind.INT, [box], _as_integer)
    declare(".asApproximateFloat", kind.DOUBLE, [box], lambda a: float(_amount(a)))
    for operand in (box, kind.INT):
        declare(".add", box, [box, operand], lambda a, b: {"quantity": str(_amount(a) + _amount(b))})
        declare(".sub", box, [box, operand], lambda a, b: {"quantity": str(_amount(a) - _amount(b))})
    for parameters in ([kind.STRING], [kind.STRING, kind.BOOL]):
        declare("semver", box, parameters, semver)
        declare("isSemver", kind.BOOL, parameters, _succeeds(semver))
    declare(".major", kind.INT, [box], lambda a: _version(a)[0])
    declare(".minor", kind.INT, [box], lambda a: _version(a)[1])
    declare(".patch", kind.INT, [box], lambda a: _version(a)[2])
    declare(".compareTo", kind.INT, [box, box], _compare)
    declare(".isGreaterThan", kind.BOOL, [box, box], lambda a, b: _compare(a, b) > 0)
    declare(".isLessThan", kind.BOOL, [box, box], lambda a, b: _compare(a, b) < 0)
    declare(".isSorted", kind.BOOL, [items], lambda a: a == sorted(a))
    declare(".sum", kind.DYN, [items], sum)
    declare(".min", kind.DYN, [items], min)
    declare(".max", kind.DYN, [items], max)
    return [cel.FunctionDecl(name, each) for name, each in overloads.items()]
