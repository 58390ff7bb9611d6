"""The lines in which filings wait for quota, shelved under the limits that stop them."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic

from berth.quota.accounts import Account
from berth.quota.limits import Excess, headroom
from berth.quota.marks import Filing
from berth.quota.models import likeness
from berth.quota.queued import T
from berth.quota.shares import turn
from berth.state.heap import Heap, Key


@dataclass(eq=False)
class Line(Generic[T]):
    """Filings that ask the same of the same accounts, so that the first speaks for all."""

    key: Hashable
    #: They have no node either, and wait for a mark.
    for_marks: bool
    #: The limits that last stopped it, one for each model that it could use.
    overs: Sequence[Excess] = ()
    filings: Heap[Filing[T]] = field(default_factory=Heap)
    #: It has been woken, and the next must wait for its attempt.
    out: Filing[T] | None = None

    @property
    def first(self) -> Filing[T] | None:
        found = self.filings.first()
        return found[1] if found else None


class _Shelf(Generic[T]):
    """The lines under one account."""

    def __init__(self) -> None:
        #: The oldest first.
        self.lines: dict[Line[T], None] = {}
        self.by_size: dict[tuple[str, bool], Heap[Line[T]]] = {}


class Lines(Generic[T]):
    def __init__(self) -> None:
        self.at: dict[Account, _Shelf[T]] = {}
        self._by_key: dict[Hashable, Line[T]] = {}
        self._line_of: dict[Filing[T], Line[T]] = {}

    def firsts(self) -> list[Filing[T]]:
        return [first for line in self._by_key.values() if (first := line.first)]

    def beside(self, filing: Filing[T]) -> Iterable[Filing[T]]:
        return self._line_of[filing].filings

    def would_lead(self, filing: Filing[T]) -> bool:
        """Among those that wait for the same marks."""
        key, place = _place(filing, for_marks=True)
        first = self._by_key[key].filings.first() if key in self._by_key else None
        return first is None or place < first[0]

    def join(self, filing: Filing[T], for_marks: bool) -> None:
        key, place = _place(filing, for_marks)
        line = self._line_of[filing] = self._by_key.get(key) or self._by_key.setdefault(
            key, Line(key, for_marks)
        )
        line.filings.push(place, filing)
        self.shelve(line, filing.overs)

    def leave(self, filing: Filing[T]) -> Line[T] | None:
        if line := self._line_of.pop(filing, None):
            line.filings.discard(filing)
            if not line.filings:
                del self._by_key[line.key]
                self.shelve(line, ())
        return line

    def shelve(self, line: Line[T], overs: Sequence[Excess]) -> None:
        for over in line.overs:
            if shelf := self.at.get(over.account):
                shelf.by_size[over.resource, line.for_marks].discard(line)
        for account in {over.account for over in line.overs}:
            del self.at[account].lines[line]
            if not self.at[account].lines:
                del self.at[account]
        line.overs = overs
        # Where two models meet one limit, the smaller ask must be the one that stays.
        for over in sorted(overs, key=lambda each: -each.asked):
            shelf = self.at.setdefault(over.account, _Shelf())
            shelf.lines[line] = None
            shelf.by_size.setdefault((over.resource, line.for_marks), Heap()).push((float(over.asked),), line)

    def that_could_move(self, account: Account) -> list[Line[T]]:
        """All of the account's, if what is left is enough for the smallest that any resource has stopped."""
        shelf = self.at.get(account) or _Shelf()
        could_move = any(
            (first := lines.first()) and first[0][0] <= float(headroom(account, resource, for_marks))
            for (resource, for_marks), lines in shelf.by_size.items()
        )
        return list(shelf.lines) if could_move else []


def _place(filing: Filing[T], for_marks: bool) -> tuple[Hashable, Key]:
    """The key of its line, and its place there."""
    request, app, owner = filing.request, filing.request.app, filing.request.owner
    reach = frozenset(map(likeness, request.pods)) if request.options[0].models else None
    alike = filing.asks, filing.asker, reach
    # Applications that take fair turns are equals while they use nothing.
    if app.queue.spec.policy.fair and not (app.size or for_marks):
        return (app.queue, app.user, app.limited, alike), (
            -owner.pod.shape.priority,
            owner.pod.created,
            owner.order,
        )
    # An application that has a mark already needs no further place among the applications.
    return (app.kinship, alike, for_marks, app if for_marks and app.is_counted else None), turn(owner, app)
