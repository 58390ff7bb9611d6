"""Amounts of devices' capacities and counters: whole billionths, the finest that a quantity can be."""

from collections.abc import Mapping
from functools import lru_cache
from math import ceil
from typing import Self

from berth.model.base import InputError, Value
from berth.model.devices import Capacity, RequestPolicy, ValidRange
from berth.model.quantity import Quantity, parse_quantity

ONE, THOUSANDTH = 10**9, 10**6

#: By name, in order of name.
NamedAmounts = tuple[tuple[str, int], ...]

_DECIMAL = tuple((suffix, 1000**power) for power, suffix in enumerate((*"num", "", *"kMGTPE")))
_BINARY = tuple((f"{prefix}i", ONE << 10 * power) for power, prefix in enumerate("KMGTPE", 1))


@lru_cache(maxsize=8192)
def amount_of(quantity: Quantity) -> int:
    """Never negative, or a share could add to its device."""
    return max(ceil(parse_quantity(quantity) * ONE), 0)


def named_amounts(quantities: Mapping[str, Quantity]) -> NamedAmounts:
    return tuple([(name, amount_of(quantities[name])) for name in sorted(quantities)])


def is_binary(quantity: Quantity) -> bool:
    return str(quantity).endswith("i")


def spelled(amount: int, binary: bool) -> str:
    """An exact quantity, in the largest unit that divides it."""
    units = (*_DECIMAL[:4], *_BINARY) if binary else _DECIMAL
    suffix, unit = next(each for each in reversed(units) if amount % each[1] == 0)
    return f"{amount // unit}{suffix}" if amount else "0"


class Limit(Value):
    """One capacity of a device, with its policy for shares."""

    #: As the driver spells it, which is how requests must.
    name: str
    total: int
    binary: bool
    #: For a share that does not name this capacity.
    default: int
    values: tuple[int, ...]
    least: int
    most: int
    step: int

    @classmethod
    def of(cls, name: str, capacity: Capacity) -> Self:
        policy, total = capacity.request_policy or RequestPolicy(), amount_of(capacity.value)
        valid = policy.valid_range or ValidRange()
        if valid.step is not None and not amount_of(valid.step):
            raise InputError(f"capacity {name}: validRange.step must be above 0")
        return cls(
            name=name,
            total=total,
            binary=is_binary(capacity.value),
            default=total if policy.default is None else amount_of(policy.default),
            values=tuple(sorted(map(amount_of, policy.valid_values))),
            least=amount_of(valid.min),
            most=total if valid.max is None else min(amount_of(valid.max), total),
            step=amount_of(valid.step or 0),
        )

    def consumed_by(self, asked: int | None, resolution: int) -> int | None:
        """What a share takes; None if even an idle device refuses it. Steps count in the `resolution`."""
        if asked is None:
            return self.default if self.default <= self.total else None
        if self.values:
            asked = next((value for value in self.values if value >= asked), self.most + 1)
        elif asked < self.least:
            asked = self.least
        elif self.step:
            asked, least, step = (_round_up(each, resolution) for each in (asked, self.least, self.step))
            asked = least + _round_up(asked - least, step)
        return asked if asked <= self.most else None

    def largest_within(self, left: int, resolution: int) -> int:
        """The most that a share can ask for, where so much is left; 0 if there is no room for any."""
        room = min(left, self.most)
        if self.values:
            return max([value for value in self.values if value <= room], default=0)
        if self.step:
            least, step = _round_up(self.least, resolution), _round_up(self.step, resolution)
            return room - (room - least) % step if room >= least else 0
        return room if room >= self.least else 0


def _round_up(amount: int, unit: int) -> int:
    return amount + -amount % unit
