"""Amounts as quota counts them: under a resource or a model's key, and with fractions of devices."""

from collections.abc import Iterable
from fractions import Fraction

from berth.model import resources
from berth.model.devices import IMPLICIT_RESOURCE_PREFIX
from berth.model.queues import resource_of

Amount = int | Fraction
Charges = tuple[tuple[str, Amount], ...]
Totals = dict[str, Amount]


def add(totals: Totals, amounts: Iterable[tuple[str, Amount]], sign: int) -> None:
    for name, amount in amounts:
        if total := totals.get(name, 0) + sign * amount:
            totals[name] = total
        else:
            totals.pop(name, None)


def summed(*lists: Iterable[tuple[str, Amount]]) -> Charges:
    """Zeros are kept, since they say which limits apply."""
    totals: Totals = {}
    for amounts in lists:
        for name, amount in amounts:
            totals[name] = totals.get(name, 0) + amount
    return tuple(sorted(totals.items()))


def amount_in(amounts: Charges, key: str) -> Amount:
    return next((amount for name, amount in amounts if name == key), 0)


def is_device(key: str) -> bool:
    return resources.is_extended(resource_of(key)) or key.startswith(IMPLICIT_RESOURCE_PREFIX)


def as_number(amount: Amount) -> float:
    return amount.numerator if amount.denominator == 1 else float(amount)


def in_base_units(key: str, amount: float) -> float:
    """Cores for cpu."""
    return amount / 1000 if resource_of(key) == resources.CPU else amount


def shown(key: str, amount: Amount) -> str:
    if amount.denominator == 1:
        return resources.shown(resource_of(key), amount.numerator)
    return roughly(key, float(amount))


def roughly(key: str, amount: float) -> str:
    if is_device(key) and amount % 1:
        return f"{amount:.2f}".rstrip("0").rstrip(".") if amount >= 0.01 else f"{amount:.1g}"
    return resources.roughly(resource_of(key), amount)
