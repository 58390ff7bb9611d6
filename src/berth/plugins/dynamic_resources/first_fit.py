"""The first allocation in kube-scheduler's order: by request, then alternative, then device.

It backtracks, and from its first dead end on it skips choices that cannot lead anywhere: a device like one
that was tried, a state like one that failed, and one in which some later request has too few devices.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from berth.model.devices import MAX_DEVICES_IN_CLAIM, Constraint
from berth.plugins.dynamic_resources.demands import Demand, Option, Share, can_draw, refers_to, within
from berth.state.inventory import Stock

_Values = frozenset[tuple[str, object]]


@dataclass(slots=True, eq=False)
class Need:
    """An option, with the devices that could serve it if it were alone."""

    claim: int
    option: Option
    count: int
    #: By position in the stock, in order.
    shares: dict[int, Share]


#: For each request, the need that serves it and its devices.
Picks = list[tuple[Need, list[int]]]


class OutOfStepsError(Exception):
    pass


@dataclass(slots=True)
class Budget:
    """How many more times a search that has met a dead end may look at a device."""

    steps: int


@dataclass(slots=True, eq=False)
class _Tie:
    """A constraint, part way through a search."""

    distinct: bool
    #: By position in the stock.
    values: list[_Values]
    #: After each device so far: the values that all of them have, or if `distinct` that any has.
    history: list[_Values] = field(default_factory=list)

    def admits(self, position: int) -> bool:
        own = self.values[position]
        return bool(own) and (not self.history or own.isdisjoint(self.history[-1]) == self.distinct)

    def add(self, position: int) -> None:
        own = self.values[position]
        last = self.history[-1] if self.history else own
        self.history.append(own | last if self.distinct else own & last)


def values_of(constraint: Constraint, stock: Stock) -> list[_Values]:
    name = constraint.match_attribute or constraint.distinct_attribute
    found = [slot.traits.attributes.get(name) for slot in stock.slots]
    known = {each: each.values if each else frozenset() for each in set(found)}
    return [known[each] for each in found]


class FirstFit:
    def __init__(
        self, requests: Sequence[Sequence[Need]], demands: Sequence[Demand], stock: Stock, budget: Budget
    ) -> None:
        self._requests = requests
        self._slots = stock.slots
        self._budget = budget
        self._ties = [
            [(each, _Tie(not each.match_attribute, values_of(each, stock))) for each in demand.constraints]
            for demand in demands
        ]
        self._ties_of = {
            need: [tie for each, tie in self._ties[need.claim] if refers_to(each.requests, need.option)]
            for needs in requests
            for need in needs
        }
        self._picks: Picks = []
        self._sizes = [0] * len(demands)
        self._counters = list(stock.counters)
        #: For the positions that have been picked: by whom, and what is left of a shared one.
        self._holders: dict[int, list[Need]] = {}
        self._left: dict[int, Share] = {}
        self._wary = False
        self._dead_ends: set[Hashable] = set()
        self._kinds: dict[Hashable, int] = {}
        self._kind_of: dict[int, int] = {}

    def run(self) -> Picks | None:
        """Raises OutOfStepsError."""
        # A pod may have more requests than Python has frames.
        stack: list[Iterator[bool]] = []
        while len(stack) < len(self._requests):
            stack.append(self._ways_to_serve(len(stack)))
            while not next(stack[-1], False):
                stack.pop()
                if not stack:
                    return None
        return self._picks

    def _ways_to_serve(self, request: int) -> Iterator[bool]:
        """Pauses with each way in force."""
        claim = self._requests[request][0].claim
        if self._dead_ends and self._state(request, claim) in self._dead_ends:
            return
        for need in self._requests[request]:
            if self._sizes[claim] + need.count <= MAX_DEVICES_IN_CLAIM:
                self._sizes[claim] += need.count
                self._picks.append((need, []))
                yield from self._ways_to_pick(need, 0, need.count)
                self._picks.pop()
                self._sizes[claim] -= need.count
        self._wary = True
        self._dead_ends.add(self._state(request, claim))

    def _ways_to_pick(self, need: Need, start: int, missing: int) -> Iterator[bool]:
        if self._wary and not self._is_hopeful(need, start, missing):
            return
        if not missing:
            yield True
            return
        tried: set[Hashable] = set()
        for index, position in islice(enumerate(need.shares), start, len(need.shares) - missing + 1):
            if self._fits(need, position) and not (tried and self._signature(position, need.claim) in tried):
                self._take(need, position)
                yield from self._ways_to_pick(need, index + 1, missing - 1)
                self._put_back(need, position)
                self._wary = True
                tried.add(self._signature(position, need.claim))

    def _fits(self, need: Need, position: int) -> bool:
        self._spend(1)
        slot, holders = self._slots[position], self._holders.get(position)
        if holders and slot.traits.multiple:
            has_room = within(need.shares[position], self._left[position])
        else:
            is_taken = any(_competes(need, each) for each in holders or ())
            has_room = not is_taken and can_draw(slot, self._counters)
        return has_room and all(tie.admits(position) for tie in self._ties_of[need])

    def _draws(self, position: int) -> tuple[tuple[int, int], ...]:
        """What one more allocation of a device would draw."""
        slot = self._slots[position]
        return () if slot.is_drawing or (slot.traits.multiple and position in self._holders) else slot.draws

    def _take(self, need: Need, position: int) -> None:
        self._count(need, position, 1)
        self._holders.setdefault(position, []).append(need)
        self._picks[-1][1].append(position)
        for tie in self._ties_of[need]:
            tie.add(position)

    def _put_back(self, need: Need, position: int) -> None:
        for tie in self._ties_of[need]:
            tie.history.pop()
        self._picks[-1][1].pop()
        self._holders[position].pop()
        if not self._holders[position]:
            del self._holders[position]
        self._count(need, position, -1)

    def _count(self, need: Need, position: int, sign: int) -> None:
        for index, amount in self._draws(position):
            self._counters[index] -= sign * amount
        left, share = self._left.get(position, self._slots[position].left), need.shares[position]
        self._left[position] = tuple([a - sign * b for a, b in zip(left, share, strict=True)])

    def _spend(self, steps: int) -> None:
        if self._wary:
            self._budget.steps -= steps
            if self._budget.steps < 0:
                raise OutOfStepsError

    def _is_hopeful(self, need: Need, start: int, missing: int) -> bool:
        later = (needs for request, needs in self._distinct_requests if request >= len(self._picks))
        return self._has(need, start, missing) and all(
            any(self._has(each, 0, each.count) for each in needs) for needs in later
        )

    @cached_property
    def _distinct_requests(self) -> list[tuple[int, Sequence[Need]]]:
        """The last of each kind."""
        kinds = {
            tuple([(each.option, *each.shares, *self._ties_of[each]) for each in needs]): (request, needs)
            for request, needs in enumerate(self._requests)
        }
        return list(kinds.values())

    def _has(self, need: Need, start: int, count: int) -> bool:
        """False only if so many of its devices, from `start` on, cannot be had together."""
        fitting = (position for position in islice(need.shares, start, None) if self._fits(need, position))
        if count < 2:
            return count == 0 or next(fitting, None) is not None
        positions = list(fitting)
        for tie in self._ties_of[need]:
            if tie.distinct and len({tie.values[position] for position in positions}) < count:
                return False
        groups: dict[int, list[dict[int, int]]] = {}
        for draws in map(self._draws, positions):
            groups.setdefault(draws[0][0] if draws else -1, []).append(dict(draws))
        return sum(map(self._most_among, groups.values())) >= count

    def _most_among(self, group: list[dict[int, int]]) -> int:
        """Of devices that draw on the same counter, no more fit than their least draw does."""
        common = set(group[0]).intersection(*group)
        return min([len(group), *[self._counters[i] // min(each[i] for each in group) for i in common]])

    def _signature(self, position: int, claim: int) -> Hashable:
        """Equal for devices that the rest of the search could not tell apart."""
        slot, holders = self._slots[position], self._holders.get(position, ())
        if position not in self._kind_of:
            shares = [need.shares.get(position) for need in self._ties_of]
            values = [tie.values[position] for ties in self._ties for _, tie in ties]
            kind = slot.traits.multiple, slot.in_use, slot.left, slot.draws, *shares, *values
            self._kind_of[position] = self._kinds.setdefault(kind, len(self._kinds))
        if holders and slot.traits.multiple:
            return self._kind_of[position], self._left[position]
        return self._kind_of[position], *sorted([(e.claim == claim, e.option.admin) for e in holders])

    def _state(self, request: int, claim: int) -> Hashable:
        self._spend(len(self._holders))
        picked = Counter([self._signature(position, claim) for position in self._holders])
        ties = [tie.history[-1] if tie.history else None for _, tie in self._ties[claim]]
        return request, self._sizes[claim], frozenset(picked.items()), *ties


def _competes(need: Need, other: Need) -> bool:
    """For a device that is not shared. Admin access competes only within its own claim."""
    return need.claim == other.claim or not (need.option.admin or other.option.admin)
