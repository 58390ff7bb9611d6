"""A *mark* is the reason `Unschedulable`, for which an autoscaler adds nodes.

Marks count against what is left of a quota, and go to the pods that would be scheduled first.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from itertools import islice
from typing import Generic

from berth.quota.accounts import Account
from berth.quota.admission import Request
from berth.quota.amounts import Charges
from berth.quota.lanes import MAX_COMPARED, Lanes, backwards, latest
from berth.quota.limits import Asker, Excess, excess
from berth.quota.queued import T
from berth.quota.shares import Course, Shares, goes_before, lane_of, turn


@dataclass(eq=False)
class Filing(Generic[T]):
    """Where a request stands."""

    request: Request[T]
    #: No node takes it. Otherwise quota held it back before nodes were asked.
    needs_nodes: bool
    asker: Asker | None
    marked: list[T] = field(default_factory=list)
    unmarked: list[T] = field(default_factory=list)
    #: What the unmarked could ask, and the limit that stops each of those.
    asks: tuple[Charges, ...] = ()
    overs: Sequence[Excess] = ()
    marks: list[Charges] = field(default_factory=list)
    marked_on: tuple[Account, ...] = ()

    @property
    def marked_resources(self) -> frozenset[str]:
        return frozenset([name for amounts in self.marks for name, amount in amounts if amount])


class Marks(Generic[T]):
    def __init__(self, shares: Shares) -> None:
        #: For each limit, with the last in turn at the head of each lane.
        self.at: dict[Account, Lanes[Filing[T]]] = {}
        self._shares = shares

    def give(self, filing: Filing[T], asks: Sequence[Charges]) -> bool:
        """For the first of the alternatives that quota allows, if any. `settle` must follow."""
        app = filing.request.app
        ask = next((each for each in asks if excess(app, each, True, filing.asker) is None), None)
        if ask is not None and app.limited:
            filing.marked_on = app.accounts
            filing.marks.append(ask)
            app.mark(filing.marked_on, ask, 1)
        return ask is not None

    def settle(self, filing: Filing[T]) -> None:
        app, owner = filing.request.app, filing.request.owner
        lane, key = (lane_of(app), filing.marked_resources), backwards(turn(owner, app))
        for account in filing.marked_on:
            if account.is_limited:
                self.at.setdefault(account, Lanes()).push(lane, key, filing)

    def take(self, filing: Filing[T]) -> None:
        """The filing still says what its marks were."""
        for amounts in filing.marks:
            filing.request.app.mark(filing.marked_on, amounts, -1)
        for account in filing.marked_on:
            if lanes := self.at.get(account):
                lanes.discard(filing)
                if not lanes:
                    del self.at[account]

    def last(self, account: Account, resources: Set[str]) -> Filing[T] | None:
        """Of those with a mark on one of the resources. An empty name stands for applications."""
        lanes = self.at.get(account) or Lanes()
        found = list(islice((e for e in lanes.heads() if e.marked_resources & resources), MAX_COMPARED))
        if "" in resources:
            found += islice((each for each in reversed(lanes) if not each.request.app.size), MAX_COMPARED)
        return found[0] if len(found) == 1 else latest((each, self._course(each)) for each in found)

    def in_the_way(self, filing: Filing[T]) -> list[Filing[T]]:
        """Filings that come after this one, and without whose marks it would have its own. Or else none."""
        app = filing.request.app
        for ask in [each for each in filing.asks if excess(app, each, False, filing.asker) is None]:
            later: list[Filing[T]] = []
            while (over := excess(app, ask, True, filing.asker)) and (
                last := self.last(over.account, {over.resource})
            ):
                self.take(last)
                later.append(last)
                if not goes_before(self._course(filing), self._course(last)):
                    break
            for each in later:
                self._give_back(each)
            if over is None:
                return later
        return []

    def _give_back(self, filing: Filing[T]) -> None:
        for amounts in filing.marks:
            filing.request.app.mark(filing.marked_on, amounts, 1)
        self.settle(filing)

    def _course(self, filing: Filing[T]) -> Course:
        return self._shares.course(filing.request.owner, filing.request.app, counting_marks=True)
