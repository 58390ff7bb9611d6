"""Exact resource quantities and Go's durations."""

import re
from fractions import Fraction
from functools import lru_cache
from math import ceil

from berth.model.base import InputError

Quantity = str | int | float

_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[eE]([+-]?\d+)|([KMGTPE]i)|([numkMGTPE]))?", re.ASCII)
_DECIMAL_EXPONENTS = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY_SUFFIXES = ("Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_MAX_LENGTH = 100
# `1e999999999` is legal, and must not be multiplied out. Beyond this, all sizes behave alike.
_MAX_EXPONENT = 150


@lru_cache(maxsize=8192)
def parse_quantity(quantity: Quantity) -> Fraction:
    text = str(quantity).strip()
    parts = _QUANTITY.fullmatch(text) if len(text) <= _MAX_LENGTH else None
    if parts is None:
        raise InputError(f"{text[:_MAX_LENGTH]!r} is not a quantity, such as 500m, 2 or 4Gi")
    number, exponent, binary, decimal = parts.groups()
    if binary:
        return Fraction(number) * (1 << 10 * (_BINARY_SUFFIXES.index(binary) + 1))
    power = int(exponent) if exponent else _DECIMAL_EXPONENTS.get(decimal, 0)
    return Fraction(number) * Fraction(10) ** max(-_MAX_EXPONENT, min(power, _MAX_EXPONENT))


@lru_cache(maxsize=8192)
def parse_milli(quantity: Quantity) -> int:
    """Thousandths, rounded up: the precision at which the API server stores resources."""
    return ceil(parse_quantity(quantity) * 1000)


_DURATION_PART = re.compile(r"(\d+\.?\d*|\.\d+)(ns|us|µs|μs|ms|s|m|h)", re.ASCII)
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}


def parse_duration(text: str) -> float:
    """Seconds in a duration as Go writes it: `1m30s`."""
    body = text[1:] if text.startswith(("+", "-")) else text
    if body != "0" and (not body or len(body) > _MAX_LENGTH or _DURATION_PART.sub("", body)):
        raise InputError(f"{text[:_MAX_LENGTH]!r} is not a duration, such as 15s or 1m30s")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(body))
    return -seconds if text.startswith("-") else seconds
