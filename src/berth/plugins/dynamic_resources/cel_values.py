"""Quantities and semantic versions in selectors.

The CEL library takes no opaque types from Python, so each is a map of one entry. Its text is canonical,
which makes CEL's own `==` right.
"""

import re
from fractions import Fraction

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


def amount(value: Boxed | int) -> Fraction:
    if isinstance(value, dict) and "quantity" not in value:
        raise InputError("no such overload: a quantity is needed")
    return Fraction(value["quantity"] if isinstance(value, dict) else value)


def version(value: Boxed) -> tuple[int, int, int, bool, list[tuple[bool, int, str]]]:
    """In order of precedence: a release follows its pre-releases, and words follow numbers."""
    parts = _SEMVER.fullmatch(value.get("semver", ""))
    if parts is None:
        raise InputError("no such overload: a version is needed")
    early = [
        (False, int(each), "") if each.isdecimal() else (True, 0, each)
        for each in (parts[4] or "").split(".")
    ]
    return int(parts[1]), int(parts[2]), int(parts[3]), parts[4] is None, early


def compare(a: Boxed, b: Boxed) -> int:
    if "semver" in a:
        return (version(a) > version(b)) - (version(a) < version(b))
    return (amount(a) > amount(b)) - (amount(a) < amount(b))


def as_integer(value: Boxed) -> int:
    if amount(value).denominator != 1 or not -(2**63) <= amount(value) < 2**63:
        raise InputError("cannot convert value to integer")
    return int(amount(value))
