"""Pods and gangs that wait in a queue: which are marked as needing nodes, and which wait for quota.

A *mark* is the reason `Unschedulable`, for which an autoscaler adds nodes. Marks are given only as far as
quota is left. The rest stand in *lines* under the limit that stopped them, and a line is looked at only when
that limit's usage or marks change.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from berth.model.resources import Amounts
from berth.quota.accounts import Account, Application
from berth.quota.admission import Request, ask_of
from berth.quota.limits import Excess, excess, headroom, overdrawn_by_marks
from berth.quota.order import turn
from berth.quota.queued import T
from berth.state.cluster import Cluster
from berth.state.heap import Heap

K = TypeVar("K")
V = TypeVar("V")


@dataclass(eq=False)
class Filing(Generic[T]):
    """Where a request stands."""

    request: Request[T]
    #: No node takes it. Otherwise quota held it back before nodes were asked.
    needs_nodes: bool
    marked: list[T] = field(default_factory=list)
    unmarked: list[T] = field(default_factory=list)
    #: What the unmarked ask, and the limit that stops it.
    ask: Amounts = ()
    over: Excess | None = None
    marks: list[Amounts] = field(default_factory=list)
    marked_on: tuple[Account, ...] = ()
    line: "_Line[T] | None" = None


@dataclass(eq=False)
class _Line(Generic[T]):
    """Filings that ask the same of the same accounts, so that the first speaks for all."""

    key: Hashable
    ask: Amounts
    #: They have no node either, and wait for a mark.
    for_marks: bool
    #: The limit that last stopped it.
    over: Excess
    filings: Heap[Filing[T]] = field(default_factory=Heap)
    #: It has been woken, and the next must wait for its attempt.
    out: Filing[T] | None = None


class _Shelf(Generic[T]):
    """The lines under one account."""

    def __init__(self) -> None:
        #: The oldest first.
        self.lines: dict[_Line[T], None] = {}
        self._by_size: dict[tuple[str, bool], Heap[_Line[T]]] = {}

    def put(self, line: _Line[T]) -> None:
        self.lines[line] = None
        self._by_size.setdefault((line.over.resource, line.for_marks), Heap()).push((line.over.asked,), line)

    def take(self, line: _Line[T]) -> None:
        del self.lines[line]
        self._by_size[line.over.resource, line.for_marks].discard(line)

    def could_move(self, account: Account) -> bool:
        """Whether what is left is enough for the smallest that any resource has stopped."""
        return any(
            (first := lines.first()) and first[1].over.asked <= headroom(account, resource, for_marks)
            for (resource, for_marks), lines in self._by_size.items()
        )


class Backlog(Generic[T]):
    def __init__(self, cluster: Cluster) -> None:
        self.filings: dict[T, Filing[T]] = {}
        #: For the engine to take: the owners that quota would now allow.
        self.woken: list[T] = []
        self._cluster = cluster
        #: The accounts to look at again, and the lines whose woken filing has had its attempt.
        self._dirty: dict[Account, None] = {}
        self._resumed: dict[_Line[T], None] = {}
        #: The marks that owners have given up. Most get the same ones again, which changes nothing.
        self._lapsed: dict[T, Filing[T]] = {}
        self._lines: dict[Hashable, _Line[T]] = {}
        self._lines_at: dict[Account, _Shelf[T]] = {}
        #: The oldest first.
        self._marked_at: dict[Account, dict[Filing[T], None]] = {}
        #: The lined filings of applications that have yet to start, and whose start changes their line.
        self._starting: dict[Application, dict[Filing[T], None]] = {}

    def limits_changed(self) -> None:
        self._dirty |= dict.fromkeys((*self._lines_at, *self._marked_at))

    def usage_changed(self, app: Application) -> None:
        for account in app.limited:
            if account in self._lines_at or account in self._marked_at:
                self._dirty[account] = None
        self.woken += [each.request.owner for each in self._starting.pop(app, ())] if app.size else ()

    def file(self, request: Request[T], needs_nodes: bool) -> Filing[T]:
        """Marks as many of its pods as quota allows, and lines up the rest."""
        self.drop(request.owner)
        filing = self.filings[request.owner] = Filing(request, needs_nodes)
        app, filing.unmarked = request.app, [*request.needed, *request.further]
        if request.refusal:
            return filing
        filing.ask, filing.over = request.ask, excess(app, request.ask, True) if needs_nodes else request.over
        if filing.over is None:
            self._mark_members(filing)
        for_marks = needs_nodes
        if request.untried and needs_nodes:
            # To run comes before being marked, so the gang waits for the one that lacks least.
            untried = (each for each in request.further if each in request.untried)
            asks = dict.fromkeys(each.pod.shape.requests.amounts for each in untried)
            lacking = {each: lacks for each in asks if (lacks := excess(app, each))}
            if len(lacking) < len(asks):
                self.woken.append(request.owner)
            elif lacking:
                filing.ask, filing.over = min(lacking.items(), key=lambda each: each[1].amount)
                for_marks = False
        if filing.over:
            self._line_up(filing, filing.over, for_marks)
        return filing

    def drop(self, owner: T) -> None:
        """For an attempt too, during which the owner has no marks and is in no line."""
        if (filing := self.filings.pop(owner, None)) is None:
            return
        app = filing.request.app
        for amounts in filing.marks:
            app.mark(filing.marked_on, amounts, -1)
        for account in filing.marked_on:
            _discard(self._marked_at, account, filing)
        if filing.marked_on:
            self._lapsed.setdefault(owner, filing)
        if line := filing.line:
            line.filings.discard(filing)
            _discard(self._starting, app, filing)
            if line.out is filing:
                line.out = None
                self._resumed[line] = None
            if not line.filings:
                del self._lines[line.key]
                self._unshelve(line)

    def review(self) -> list[Filing[T]]:
        """Takes back the marks that no longer fit, and hands out freed quota. Returns what it has refiled."""
        refiled: dict[T, Filing[T]] = {}
        while self._lapsed or self._dirty or self._resumed:
            if self._lapsed:
                owner, old = self._lapsed.popitem()
                new = self.filings.get(owner)
                if new is None or (old.marked_on, old.marks) != (new.marked_on, new.marks):
                    self._dirty |= dict.fromkeys(old.marked_on)
            elif self._dirty:
                del self._dirty[account := next(iter(self._dirty))]
                while over := overdrawn_by_marks(account):
                    self._refile(self._newest_mark(account, over), refiled)
                shelf = self._lines_at.get(account)
                for line in list(shelf.lines) if shelf and shelf.could_move(account) else ():
                    self._advance(line, refiled)
            else:
                self._advance(self._resumed.popitem()[0], refiled)
        return list(refiled.values())

    def _refile(self, filing: Filing[T], refiled: dict[T, Filing[T]]) -> None:
        refiled[filing.request.owner] = self.file(filing.request, filing.needs_nodes)

    def _newest_mark(self, account: Account, over: set[str]) -> Filing[T]:
        return next(
            filing
            for filing in reversed(self._marked_at[account])
            if ("" in over and not filing.request.app.size)
            or any(amount and name in over for amounts in filing.marks for name, amount in amounts)
        )

    def _advance(self, line: _Line[T], refiled: dict[T, Filing[T]]) -> None:
        while line.out is None and (first := line.filings.first()):
            filing = first[1]
            if over := excess(filing.request.app, line.ask, line.for_marks):
                self._shelve(line, over)
                break
            if line.for_marks:
                self._refile(filing, refiled)
            else:
                line.out = filing
                self.woken.append(filing.request.owner)

    def _mark_members(self, filing: Filing[T]) -> None:
        request = filing.request
        self._mark(filing, request.ask)
        filing.marked, filing.unmarked = list(request.needed), []
        for member in request.further:
            if over := excess(request.app, ask := ask_of(self._cluster, member.pod), True):
                if filing.over is None:
                    filing.ask, filing.over = ask, over
                filing.unmarked.append(member)
            elif member not in request.untried:
                self._mark(filing, ask)
                filing.marked.append(member)

    def _mark(self, filing: Filing[T], amounts: Amounts) -> None:
        app = filing.request.app
        filing.marked_on = app.limited
        filing.marks.append(amounts)
        app.mark(filing.marked_on, amounts, 1)
        for account in filing.marked_on:
            self._marked_at.setdefault(account, {})[filing] = None

    def _line_up(self, filing: Filing[T], over: Excess, for_marks: bool) -> None:
        app, owner, ask = filing.request.app, filing.request.owner, filing.ask
        # An application that has a mark already needs no further place among the applications.
        key: Hashable = app.kinship, ask, for_marks, app if for_marks and app.is_counted else None
        place = turn(owner, app)
        # Applications that take fair turns are equals while they use nothing.
        if idle := app.queue.spec.policy.fair and not (app.size or for_marks):
            key = app.queue, app.limited, ask
            place = -owner.pod.shape.priority, owner.pod.created, owner.order
        line = self._lines.get(key) or self._lines.setdefault(key, _Line(key, ask, for_marks, over))
        filing.line = line
        line.filings.push(place, filing)
        self._shelve(line, over)
        if idle or (app.is_counted and not app.size):
            self._starting.setdefault(app, {})[filing] = None

    def _shelve(self, line: _Line[T], over: Excess) -> None:
        self._unshelve(line)
        line.over = over
        self._lines_at.setdefault(over.account, _Shelf()).put(line)

    def _unshelve(self, line: _Line[T]) -> None:
        shelf = self._lines_at.get(line.over.account)
        if shelf and line in shelf.lines:
            shelf.take(line)
            if not shelf.lines:
                del self._lines_at[line.over.account]


def _discard(index: dict[K, dict[V, None]], key: K, value: V) -> None:
    if values := index.get(key):
        values.pop(value, None)
        if not values:
            del index[key]
