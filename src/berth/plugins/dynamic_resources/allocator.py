"""Chooses devices for claims from one node's stock.

Only two things are searched: which alternative serves each request, and which value each matched
attribute takes. With those fixed, giving every request its own devices is a bipartite matching.
"""

from collections.abc import Container, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product

from berth.model.base import Value
from berth.model.devices import MAX_DEVICES_IN_CLAIM, Constraint
from berth.state.inventory import Stock, Traits

#: How many combinations of alternatives and attribute values are tried on one node.
MAX_COMBINATIONS = 1024
TIMED_OUT = "timed out trying to allocate devices"


class Option(Value):
    """One way to serve a request."""

    name: str
    class_name: str
    #: The class's expressions, then the request's.
    selectors: tuple[str, ...]
    #: None for all matching devices.
    count: int | None
    admin: bool


class Demand(Value):
    """A claim, reduced to what decides whether it can be allocated."""

    requests: tuple[tuple[Option, ...], ...]
    constraints: tuple[Constraint, ...] = ()


#: For each claim, each request's chosen option with positions in the stock.
Choices = list[list[tuple[Option, list[int]]]]


@dataclass(slots=True)
class Outcome:
    assignment: Choices | None = None
    #: Why there is none, beyond a plain shortage.
    remarks: set[str] = field(default_factory=set)


@dataclass(slots=True)
class _Need:
    claim: int
    option: Option
    count: int
    candidates: list[int]


def refers_to(names: Sequence[str], option: Option) -> bool:
    """Whether a constraint or configuration with these request names applies. None means all."""
    return not names or option.name in names or option.name.partition("/")[0] in names


def allocate(demands: Sequence[Demand], stock: Stock, reach: Sequence[Container[int]] = ()) -> Outcome:
    """`reach` confines each claim to some positions in the stock. Raises PluginError if a selector fails."""
    outcome = Outcome()
    alternatives = []
    for claim, demand in enumerate(demands):
        within = reach[claim] if reach else range(len(stock.devices))
        for options in demand.requests:
            alternatives.append(
                list(filter(None, (_need(claim, o, stock, within, outcome) for o in options)))
            )
            if not alternatives[-1]:
                return outcome
    for tried, needs in enumerate(_combinations(alternatives, demands, stock)):
        if tried == MAX_COMBINATIONS:
            outcome.remarks.add(TIMED_OUT)
            break
        if needs is not None and (chosen := _match(needs)) is not None:
            outcome.assignment = [[] for _ in demands]
            for need, positions in zip(needs, chosen, strict=True):
                outcome.assignment[need.claim].append((need.option, positions))
            break
    return outcome


def selects(expressions: Sequence[str], device: Traits) -> bool:
    if not expressions:
        return True
    # Imported here, since the CEL library is large and most clusters never need it.
    from berth.plugins.dynamic_resources.selectors import compiled

    return all(compiled(expression).matches(device) for expression in expressions)


def _need(claim: int, option: Option, stock: Stock, within: Container[int], outcome: Outcome) -> _Need | None:
    """None if the option cannot be served even by itself."""
    wants_all, candidates, matching = option.count is None, [], 0
    for position, (traits, free, obstacle) in enumerate(stock.devices):
        usable = free or option.admin
        if (usable or wants_all) and position in within and selects(option.selectors, traits):
            matching += 1
            if obstacle:
                outcome.remarks.add(f"node(s) had matching devices that {obstacle}")
            elif usable:
                candidates.append(position)
    if wants_all and stock.incomplete:
        outcome.remarks.add("node(s) had a resource pool that is being updated")
        return None
    count = matching if option.count is None else option.count
    return _Need(claim, option, count, candidates) if 0 < count <= len(candidates) else None


def _combinations(
    alternatives: list[list[_Need]], demands: Sequence[Demand], stock: Stock
) -> Iterator[list[_Need] | None]:
    """In order of preference, with candidates narrowed to the constraints. None for a dead end."""
    constraints = [(claim, each) for claim, demand in enumerate(demands) for each in demand.constraints]

    def narrowed(needs: list[_Need], index: int) -> Iterator[list[_Need] | None]:
        if index == len(constraints):
            yield needs
            return
        claim, constraint = constraints[index]
        values = [traits.attributes.get(constraint.match_attribute) for traits, _, _ in stock.devices]
        bound = [each.claim == claim and refers_to(constraint.requests, each.option) for each in needs]
        if not any(bound):
            yield from narrowed(needs, index + 1)
            return
        yield None
        for value in dict.fromkeys(values[position] for position in needs[bound.index(True)].candidates):
            alike = [
                _Need(each.claim, each.option, each.count, [p for p in each.candidates if values[p] == value])
                if applies
                else each
                for each, applies in zip(needs, bound, strict=True)
            ]
            if value is not None and all(each.count <= len(each.candidates) for each in alike):
                yield from narrowed(alike, index + 1)

    for needs in product(*alternatives):
        sizes = [sum(each.count for each in needs if each.claim == claim) for claim in range(len(demands))]
        yield from narrowed(list(needs), 0) if max(sizes, default=0) <= MAX_DEVICES_IN_CLAIM else [None]


def _match(needs: list[_Need]) -> list[list[int]] | None:
    exclusive = {each.claim for each in needs if not each.option.admin}
    holder: dict[tuple[Hashable, int], int] = {}

    def take(index: int, seen: set[tuple[Hashable, int]]) -> bool:
        """Finds a need one more device, moving other needs to other devices if it must."""
        need = needs[index]
        # A claim with only admin access competes for devices with nothing but itself.
        wanted = [(None if need.claim in exclusive else need.claim, position) for position in need.candidates]
        for device in sorted(wanted, key=holder.__contains__):
            if device not in seen and holder.get(device) != index:
                seen.add(device)
                if device not in holder or take(holder[device], seen):
                    holder[device] = index
                    return True
        return False

    if not all(take(index, set()) for index, need in enumerate(needs) for _ in range(need.count)):
        return None
    return [
        sorted(position for (_, position), owner in holder.items() if owner == index)
        for index in range(len(needs))
    ]
