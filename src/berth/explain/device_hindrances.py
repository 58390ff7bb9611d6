"""Which taint, capacity or counter keeps each of a node's devices from a request, and what would fit."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import IntEnum, auto

from msgspec.structs import replace

from berth.model.devices import Toleration
from berth.model.documents import closest
from berth.model.words import listed
from berth.plugins.dynamic_resources.allocator import allocate
from berth.plugins.dynamic_resources.demands import (
    Demand,
    Option,
    barring,
    can_draw,
    consumption,
    surely_selects,
    within,
)
from berth.state.capacity import Limit, spelled
from berth.state.inventory import Slot, Stock, Supply


class Hindrance(IntEnum):
    """In order of how near the device is to serving the request."""

    NONE = auto()
    #: Too little is left of a capacity, or of a counter.
    CAPACITY = auto()
    COUNTER = auto()
    TAKEN = auto()
    #: From here on, it would not do even if it were idle.
    TAINT = auto()
    SIZE = auto()
    POOL = auto()


@dataclass(frozen=True)
class Change:
    """New values for one field of a request."""

    text: str
    field: str
    value: object


class Tally:
    """The devices of one supply that an option's selectors match."""

    def __init__(self, option: Option, supply: Supply) -> None:
        self._option = option
        self._supply = supply
        stock = supply.stock
        self._hindrances = {
            position: _hindrance(option, slot, stock)
            for position, slot in enumerate(stock.slots)
            if surely_selects(option.selectors, slot.traits)
        }
        self.matching = len(self._hindrances)
        #: How many would do if they were idle, and how many can be had together now.
        self.capable = len(self._with(*[each for each in Hindrance if each <= Hindrance.TAKEN]))
        self.free = self._together(self._with(Hindrance.NONE))
        left_out = self._with(Hindrance.SIZE, *[Hindrance.CAPACITY] * option.skips_full)
        self.wanted = max(self.matching - len(left_out), 1) if option.count is None else option.count

    @property
    def shortfall(self) -> float:
        """From 0 to 1. Part of a share that is left counts for part of a device."""
        parts = max(map(self._nearness, self._with(Hindrance.CAPACITY, Hindrance.COUNTER)), default=0)
        return 1 - (self.free + max(parts, 0)) / self.wanted

    def findings(self) -> Iterator[str]:
        """For each kind of hindrance but a plain taking, what it is on the device that comes nearest."""
        if len(unhindered := self._with(Hindrance.NONE)) > self.free:
            sets = dict.fromkeys(name for p in unhindered for name in self._supply.devices[p].counter_sets)
            yield f"{len(unhindered)} would fit alone, but they share the counters of {listed(sets)}"
        for kind, describe in (
            (Hindrance.CAPACITY, self._capacity),
            (Hindrance.COUNTER, self._counter),
            (Hindrance.TAINT, self._taint),
            (Hindrance.SIZE, self._size),
            (Hindrance.POOL, self._pool),
        ):
            if positions := self._with(kind):
                yield describe(max(positions, key=self._nearness))

    def changes(self) -> Iterator[Change]:
        """Each would let as many more devices serve the request as it lacks."""
        missing, option, slots = self.wanted - self.free, self._option, self._supply.stock.slots
        small = [p for p in self._with(Hindrance.CAPACITY, Hindrance.SIZE) if slots[p].free]
        if len(small) >= missing:
            yield from self._resized(sorted(small, key=self._nearness, reverse=True)[:missing])
        if len(tainted := [p for p in self._with(Hindrance.TAINT) if slots[p].free]) >= missing:
            taints = dict.fromkeys(e.taint for p in tainted[:missing] for e in barring(option, slots[p]))
            added = [Toleration(e.key, "Equal" if e.value else "Exists", e.value, e.effect) for e in taints]
            text = f"tolerate the device taint {listed(each.key for each in taints)}"
            yield Change(text, "tolerations", (*option.tolerations, *added))

    def _with(self, *kinds: Hindrance) -> list[int]:
        return [position for position, kind in self._hindrances.items() if kind in kinds]

    def _together(self, positions: list[int]) -> int:
        stock, most = self._supply.stock, len(positions)
        if not stock.counters:
            return most
        most = min(most, self._option.count or most)
        for count in range(1, most + 1):
            demand = Demand(((replace(self._option, count=count),),))
            if allocate([demand], stock, [set(positions)]).assignment is None:
                return count - 1
        return most

    def _short(self, position: int) -> Iterator[tuple[Limit, int, int]]:
        """The capacities that are too small, each with what the request takes and what is left."""
        slot, asked = self._supply.stock.slots[position], dict(self._option.capacity)
        for index, limit in enumerate(slot.traits.limits):
            left = slot.left[index] if slot.left else limit.total
            takes = limit.consumed_by(asked.get(limit.name), self._option.resolution)
            if takes is None or takes > left:
                yield limit, asked.get(limit.name, limit.default) if takes is None else takes, max(left, 0)

    def _nearness(self, position: int) -> float:
        slot, counters = self._supply.stock.slots[position], self._supply.stock.counters
        parts = [left / takes for _, takes, left in self._short(position) if takes]
        return min([*parts, *[counters[index] / amount for index, amount in slot.draws], 1])

    def _name(self, position: int) -> str:
        return self._supply.devices[position].id[2]

    def _capacity(self, position: int) -> str:
        limit, takes, left = next(self._short(position))
        asked = dict(self._option.capacity).get(limit.name)
        why = "" if asked == takes else " by default" if asked is None else " once it is rounded up"
        has = f"{self._name(position)} has {spelled(left, limit.binary)} of {limit.name} left"
        largest = limit.largest_within(left, self._option.resolution)
        fits = f"; {spelled(largest, limit.binary)} would fit" if largest else ""
        return f"{has}, and the request takes {spelled(takes, limit.binary)}{why}{fits}"

    def _counter(self, position: int) -> str:
        devices, stock, counters = self._supply
        index, amount = next((i, n) for i, n in stock.slots[position].draws if n > stock.counters[i])
        counter = counters[index]
        needs, left = (spelled(max(each, 0), counter.binary) for each in (amount, stock.counters[index]))
        others = [
            device.id[2]
            for device, slot in zip(devices, stock.slots, strict=True)
            if counter.counter_set in device.counter_sets
            and device.id[:2] == devices[position].id[:2]
            and slot.free
            and can_draw(slot, stock.counters)
        ]
        short = f"needs {needs} of {counter.name} from the counter set {counter.counter_set}"
        fits = f"; {listed(others, last='or')} would fit" if others else ""
        return f"{self._name(position)} {short}, which has {left} left{fits}"

    def _taint(self, position: int) -> str:
        first = barring(self._option, self._supply.stock.slots[position])[0]
        taint, source = first.taint, f" from the DeviceTaintRule {first.rule}" if first.rule else ""
        written = f"{taint.key}{'=' * bool(taint.value)}{taint.value}:{taint.effect}"
        return f"{self._name(position)} has the taint {written}{source}"

    def _size(self, position: int) -> str:
        names = [each.name for each in self._supply.stock.slots[position].traits.limits]
        if unknown := next((name for name, _ in self._option.capacity if name not in names), None):
            return (
                f"{self._name(position)} has no capacity {unknown}, but has {listed(names) or 'none at all'}"
            )
        short = self._short(position)
        limit, takes, _ = max(short, key=lambda each: each[1] > self._largest(each[0], each[0].total))
        most, wanted = (spelled(each, limit.binary) for each in (self._largest(limit, limit.total), takes))
        return f"{self._name(position)} gives at most {most} of {limit.name}, not {wanted}"

    def _pool(self, position: int) -> str:
        return f"matching devices {self._supply.stock.slots[position].obstacle}"

    def _largest(self, limit: Limit, left: int) -> int:
        return limit.largest_within(left, self._option.resolution)

    def _resized(self, positions: list[int]) -> Iterator[Change]:
        limits = {each.name: each for each in self._supply.stock.slots[positions[0]].traits.limits}
        asked = {_meant(name, limits): amount for name, amount in self._option.capacity}
        for limit, _, left in [each for position in positions for each in self._short(position)]:
            asked[limit.name] = min(self._largest(limit, left), asked.get(limit.name, limit.total))
        changed = dict(asked.items() - set(self._option.capacity))
        if changed and all(changed.values()) and asked.keys() <= limits.keys():
            requests = {name: spelled(amount, limits[name].binary) for name, amount in asked.items()}
            text = f"ask for {listed(f'{requests[name]} of {name}' for name in sorted(changed))}"
            yield Change(text, "capacity", {"requests": requests})


def _meant(name: str, known: Collection[str]) -> str:
    """The driver's spelling of a capacity that has a domain too many or too few, or a slip."""
    same = (each for each in known if each.rpartition("/")[2] == name.rpartition("/")[2])
    return name if name in known else next(same, None) or closest(name, known) or name


def _hindrance(option: Option, slot: Slot, stock: Stock) -> Hindrance:
    if slot.obstacle:
        return Hindrance.POOL
    if (share := consumption(option, slot.traits)) is None:
        return Hindrance.SIZE
    if barring(option, slot):
        return Hindrance.TAINT
    if not (slot.free or option.admin):
        return Hindrance.TAKEN
    if not within(share, slot.left):
        return Hindrance.CAPACITY
    return Hindrance.NONE if can_draw(slot, stock.counters) else Hindrance.COUNTER
