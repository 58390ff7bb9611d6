"""Chooses devices for claims from one node's stock.

The first fit is what kube-scheduler would choose, and is nearly always found at once. Where it is not, only
two things are searched: which alternative serves each request, and which value each matched attribute takes.
With those fixed, giving whole devices to requests is a bipartite matching. Shares, counters and distinct
attributes are beyond a matching, and get a longer search for a first fit.
"""

from collections.abc import Container, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from berth.model.devices import MAX_DEVICES_IN_CLAIM
from berth.plugins.dynamic_resources.demands import (
    Demand,
    Option,
    Share,
    barring,
    can_draw,
    consumption,
    refers_to,
    selects,
    within,
)
from berth.plugins.dynamic_resources.first_fit import (
    Budget,
    FirstFit,
    Need,
    OutOfStepsError,
    Picks,
    values_of,
)
from berth.state.inventory import Stock
from berth.state.pools import UPDATING

#: On one node: the steps of the first search, then how many combinations follow, and their steps in all.
FIRST_STEPS, MAX_COMBINATIONS, FURTHER_STEPS = 2_000, 1024, 30_000
TIMED_OUT = "timed out trying to allocate devices"

#: For each claim, each request's chosen option with positions in the stock.
Choices = list[list[tuple[Option, list[int]]]]


@dataclass(slots=True)
class Outcome:
    assignment: Choices | None = None
    #: Why there is none, beyond a plain shortage.
    remarks: set[str] = field(default_factory=set)


def allocate(demands: Sequence[Demand], stock: Stock, reach: Sequence[Container[int]] = ()) -> Outcome:
    """`reach` confines each claim to some positions in the stock. Raises PluginError if a selector fails."""
    outcome = Outcome()
    requests: list[list[Need]] = []
    for claim, demand in enumerate(demands):
        among = reach[claim] if reach else range(len(stock.slots))
        for options in demand.requests:
            requests.append([n for o in options if (n := _need(claim, o, stock, among, outcome.remarks))])
            if not requests[-1]:
                return outcome
    try:
        picks = _search(requests, demands, stock)
    except OutOfStepsError:
        outcome.remarks.add(TIMED_OUT)
        return outcome
    if picks is not None:
        outcome.assignment = [[] for _ in demands]
        for need, positions in picks:
            outcome.assignment[need.claim].append((need.option, positions))
    return outcome


def _need(claim: int, option: Option, stock: Stock, among: Container[int], remarks: set[str]) -> Need | None:
    """None if the option cannot be served even by itself."""
    wants_all, shares, matching = option.count is None, dict[int, Share](), 0
    for position, slot in enumerate(stock.slots):
        usable = slot.free or option.admin
        if not ((usable or wants_all) and position in among and selects(option.selectors, slot.traits)):
            continue
        if (share := consumption(option, slot.traits)) is None:
            continue
        has_room = not share or within(share, slot.left)
        matching += has_room or not option.skips_full
        if slot.obstacle:
            # Where kube-scheduler has a message for this, it is given instead.
            if slot.obstacle != UPDATING and not stock.invalid:
                remarks.add(f"node(s) had matching devices that {slot.obstacle}")
            continue
        if usable and has_room and not (slot.taints and barring(option, slot)):
            shares[position] = share
    if stock.counters:
        shares = {p: share for p, share in shares.items() if can_draw(stock.slots[p], stock.counters)}
    if wants_all and stock.incomplete:
        remarks.add("node(s) had a resource pool that is being updated")
    if wants_all and (stock.incomplete or stock.invalid):
        return None
    count = matching if option.count is None else option.count
    return Need(claim, option, count, shares) if 0 < count <= min(len(shares), MAX_DEVICES_IN_CLAIM) else None


def _search(requests: list[list[Need]], demands: Sequence[Demand], stock: Stock) -> Picks | None:
    if len(requests) == 1:
        only = requests[0][0]
        if not demands[only.claim].constraints and (only.count == 1 or not stock.counters):
            return [(only, list(only.shares)[: only.count])]
    try:
        return FirstFit(requests, demands, stock, Budget(FIRST_STEPS)).run()
    except OutOfStepsError:
        return _by_combinations(requests, demands, stock)


def _by_combinations(requests: list[list[Need]], demands: Sequence[Demand], stock: Stock) -> Picks | None:
    budget = Budget(FURTHER_STEPS)
    has_distinct = any(each.distinct_attribute for demand in demands for each in demand.constraints)
    entangled = {position for position, slot in enumerate(stock.slots) if slot.draws or slot.traits.multiple}
    for tried, needs in enumerate(_combinations(requests, demands, stock)):
        if tried == MAX_COMBINATIONS:
            raise OutOfStepsError
        if needs is not None and (picks := _match(needs, stock)) is not None:
            if has_distinct or any(not entangled.isdisjoint(positions) for _, positions in picks):
                picks = FirstFit([[each] for each in needs], demands, stock, budget).run()
            if picks is not None:
                return picks
    return None


def _combinations(
    requests: list[list[Need]], demands: Sequence[Demand], stock: Stock
) -> Iterator[list[Need] | None]:
    """In order of preference, with devices narrowed to the matched attributes. None for a dead end."""
    constraints = [
        (claim, each, values_of(each, stock))
        for claim, demand in enumerate(demands)
        for each in demand.constraints
        if each.match_attribute
    ]

    def narrowed(needs: list[Need], index: int) -> Iterator[list[Need] | None]:
        if index == len(constraints):
            yield needs
            return
        claim, constraint, values = constraints[index]
        bound = [each.claim == claim and refers_to(constraint.requests, each.option) for each in needs]
        if not any(bound):
            yield from narrowed(needs, index + 1)
            return
        yield None
        first = needs[bound.index(True)]
        for value in dict.fromkeys(each for position in first.shares for each in sorted(values[position])):
            alike = [
                replace(each, shares={p: share for p, share in each.shares.items() if value in values[p]})
                if applies
                else each
                for each, applies in zip(needs, bound, strict=True)
            ]
            if all(each.count <= len(each.shares) for each in alike):
                yield from narrowed(alike, index + 1)

    for needs in product(*requests):
        sizes = [sum(each.count for each in needs if each.claim == claim) for claim in range(len(demands))]
        yield from narrowed(list(needs), 0) if max(sizes, default=0) <= MAX_DEVICES_IN_CLAIM else [None]


def _match(needs: list[Need], stock: Stock) -> Picks | None:
    """As if shared devices had room for all, and there were no counters."""
    exclusive = {each.claim for each in needs if not each.option.admin}
    holder: dict[tuple[Hashable, int], Need] = {}

    def take(need: Need, seen: set[tuple[Hashable, int]]) -> bool:
        """Finds a need one more device, moving other needs to other devices if it must."""
        # A claim with only admin access competes for devices with nothing but itself.
        rivals = None if need.claim in exclusive else need.claim
        wanted = [(need if stock.slots[p].traits.multiple else rivals, p) for p in need.shares]
        for device in sorted(wanted, key=holder.__contains__):
            if device not in seen and holder.get(device) is not need:
                seen.add(device)
                if device not in holder or take(holder[device], seen):
                    holder[device] = need
                    return True
        return False

    if not all(take(need, set()) for need in needs for _ in range(need.count)):
        return None
    return [(need, sorted(p for (_, p), owner in holder.items() if owner is need)) for need in needs]
