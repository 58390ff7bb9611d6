"""Pods and gangs that wait in a queue: which are marked as needing nodes, and which wait for quota.

Those without a mark stand in *lines* under the limits that stopped them, and a line is looked at only when
such a limit's usage or marks change.
"""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar
from weakref import WeakSet

from berth.quota.accounts import Account, Application
from berth.quota.admission import Request
from berth.quota.lanes import MAX_COMPARED, earliest
from berth.quota.ledger import Ledger
from berth.quota.limits import obstacles, overdrawn_by_marks
from berth.quota.lines import Line, Lines
from berth.quota.marks import Filing, Marks
from berth.quota.options import asker_of, asks_of
from berth.quota.queued import T
from berth.quota.shares import Shares

K = TypeVar("K")
V = TypeVar("V")


class Backlog(Generic[T]):
    def __init__(self, ledger: Ledger, shares: Shares) -> None:
        self.filings: dict[T, Filing[T]] = {}
        #: For the engine to take: the owners that quota would now allow, or that have something new to hear.
        self.woken: list[T] = []
        self._ledger = ledger
        self._shares = shares
        self._marks: Marks[T] = Marks(shares)
        self._lines: Lines[T] = Lines()
        #: The accounts to look at again, and the lines whose woken filing has had its attempt.
        self._dirty: dict[Account, None] = {}
        self._resumed: dict[Line[T], None] = {}
        #: The marks that owners have given up. Most get the same ones again, which changes nothing.
        self._lapsed: dict[T, Filing[T]] = {}
        self._refiled: dict[T, Filing[T]] = {}
        #: The lined filings of applications that have yet to start, and whose start changes their line.
        self._starting: dict[Application, dict[Filing[T], None]] = {}
        #: The lined filings that name each claim, whose cost falls when another pod pays for it.
        self._naming: dict[str, dict[Filing[T], None]] = {}
        #: Those that found no marks to take. They wait for one to be given up, however often they are tried.
        self._outranked: WeakSet[T] = WeakSet()
        self._supply: Hashable = None

    def limits_changed(self, accounts: Iterable[Account] | None = None) -> None:
        self._dirty |= dict.fromkeys((*self._lines.at, *self._marks.at) if accounts is None else accounts)
        if accounts is None:
            self._outranked.clear()

    def usage_changed(self, app: Application) -> None:
        for account in app.limited:
            if account in self._lines.at or account in self._marks.at:
                self._dirty[account] = None
        self.woken += [each.request.owner for each in self._starting.pop(app, ())] if app.size else ()

    def file(self, request: Request[T], needs_nodes: bool, may_displace: bool = True) -> Filing[T]:
        """Marks as many of its pods as quota allows, and lines up the rest."""
        self.drop(request.owner)
        app = request.app
        if not all(map(self._ledger.tariff.is_plain, request.pods)):
            # During its attempt, devices that are held for others counted as allocated.
            request.options = request.current_options(self._ledger)
        filing = self.filings[request.owner] = Filing(
            request, needs_nodes, asker_of(self._ledger, app, request.pods)
        )
        filing.unmarked, filing.asks = [*request.needed, *request.further], request.asks
        if request.refusal:
            return filing
        filing.overs = obstacles(app, filing.asks, needs_nodes, filing.asker)
        # A nomination can leave a request that was held with nothing in its way.
        filing.overs = filing.overs or ([request.over] if request.over and not needs_nodes else [])
        displaced = self._displaced_by(filing) if filing.overs and needs_nodes and may_displace else []
        for other in displaced:
            self.drop(other.request.owner)
        if displaced or not filing.overs:
            self._mark_members(filing)
        for_marks = needs_nodes and not (request.untried and self._wait_for_the_least(filing))
        if filing.overs:
            self._line_up(filing, for_marks)
        for other in reversed(displaced):
            self._refile(other)
        return filing

    def drop(self, owner: T) -> None:
        """For an attempt too, during which the owner has no marks and is in no line."""
        if (filing := self.filings.pop(owner, None)) is None:
            return
        self._refiled.pop(owner, None)
        if filing.marked_on:
            self._marks.take(filing)
            self._lapsed.setdefault(owner, filing)
        if line := self._lines.leave(filing):
            _discard(self._starting, filing.request.app, filing)
            for claim in _claims_of(filing):
                _discard(self._naming, claim, filing)
            if line.out is filing:
                line.out = None
                self._resumed[line] = None

    def review(self) -> list[Filing[T]]:
        """Takes back the marks that no longer fit, and hands out freed quota. Returns what it has refiled."""
        if self._ledger.dirty_claims or self._lines.at:
            self._notice_new_costs()
        while self._lapsed or self._dirty or self._resumed:
            if self._lapsed:
                owner, old = self._lapsed.popitem()
                new = self.filings.get(owner)
                if new is None or (old.marked_on, old.marks) != (new.marked_on, new.marks):
                    self._dirty |= {each: None for each in old.marked_on if each.is_limited}
            elif self._dirty:
                del self._dirty[account := next(iter(self._dirty))]
                while (over := overdrawn_by_marks(account)) and (last := self._marks.last(account, over)):
                    self._refile(last)
                lines = self._lines.that_could_move(account)
                for start in range(0, len(lines), MAX_COMPARED):
                    self._advance(lines[start : start + MAX_COMPARED])
            else:
                self._advance([self._resumed.popitem()[0]])
        if not self._refiled:
            return []
        refiled, self._refiled = self._refiled, {}
        return list(refiled.values())

    def _notice_new_costs(self) -> None:
        """What a pod would cost depends on the models and devices there are, and on who has its claims."""
        ledger, suspects = self._ledger, list[Filing[T]]()
        while ledger.dirty_claims:
            suspects += self._naming.get(ledger.dirty_claims.pop(), ())
        if self._lines.at and self._supply != (supply := ledger.tariff.models.version):
            self._supply = supply
            firsts = [
                each
                for each in self._lines.firsts()
                if not all(map(ledger.tariff.is_plain, each.request.pods))
            ]
            suspects += [
                other for each in firsts if self._is_outdated(each) for other in self._lines.beside(each)
            ]
        self.woken += (
            [e.request.owner for e in sorted(suspects, key=_age) if self._is_outdated(e)] if suspects else ()
        )

    def _is_outdated(self, filing: Filing[T]) -> bool:
        return set(filing.request.current_options(self._ledger)) != set(filing.request.options)

    def _displaced_by(self, filing: Filing[T]) -> list[Filing[T]]:
        if filing.request.owner in self._outranked or not self._lines.would_lead(filing):
            return []
        if not (later := self._marks.in_the_way(filing)):
            self._outranked.add(filing.request.owner)
        return later

    def _refile(self, filing: Filing[T]) -> None:
        self._refiled[filing.request.owner] = self.file(
            filing.request, filing.needs_nodes, may_displace=False
        )

    def _advance(self, lines: Iterable[Line[T]]) -> None:
        """Those that wait to run are woken, and then take their turns. Marks are given in turn here."""
        while movable := {line: first for line in lines if (first := self._first_if_movable(line))}:
            for line in [each for each in movable if not each.for_marks]:
                line.out = movable.pop(line)
                self.woken.append(line.out.request.owner)
            courses = (
                (e, self._shares.course(e.request.owner, e.request.app, True)) for e in movable.values()
            )
            if filing := earliest(courses):
                self._refile(filing)
            lines = movable

    def _first_if_movable(self, line: Line[T]) -> Filing[T] | None:
        if line.out or (filing := line.first) is None:
            return None
        app = filing.request.app
        asker = asker_of(self._ledger, app, filing.request.pods)
        overs = obstacles(app, filing.asks, line.for_marks, asker)
        # Those behind it may end in time, or outrank the unit for which quota is now kept.
        if not overs or (asker != filing.asker and any(each.kept_for for each in overs)):
            return filing
        self._lines.shelve(line, overs)
        return None

    def _mark_members(self, filing: Filing[T]) -> None:
        request = filing.request
        self._marks.give(filing, request.asks)
        filing.marked, filing.unmarked, filing.overs = list(request.needed), [], ()
        for member in request.further:
            asks = asks_of(self._ledger, request.app, member.pod)
            if overs := obstacles(request.app, asks, True, filing.asker):
                if not filing.overs:
                    filing.asks, filing.overs = asks, overs
                filing.unmarked.append(member)
            elif member not in request.untried:
                self._marks.give(filing, asks)
                filing.marked.append(member)
        self._marks.settle(filing)

    def _wait_for_the_least(self, filing: Filing[T]) -> bool:
        """To run comes before being marked, so a gang waits for the untried member that lacks least."""
        request, app = filing.request, filing.request.app
        untried = (
            asks_of(self._ledger, app, each.pod) for each in request.further if each in request.untried
        )
        lacking = {asks: obstacles(app, asks, False, filing.asker) for asks in dict.fromkeys(untried)}
        if not all(lacking.values()):
            self.woken.append(request.owner)
        elif lacking:
            filing.asks, filing.overs = min(lacking.items(), key=lambda each: each[1][0].amount)
            return True
        return False

    def _line_up(self, filing: Filing[T], for_marks: bool) -> None:
        app = filing.request.app
        self._lines.join(filing, for_marks)
        if not app.size and (app.is_counted or (app.queue.spec.policy.fair and not for_marks)):
            self._starting.setdefault(app, {})[filing] = None
        for claim in _claims_of(filing):
            self._naming.setdefault(claim, {})[filing] = None


def _age(filing: Filing[T]) -> int:
    return filing.request.owner.order


def _claims_of(filing: Filing[T]) -> set[str]:
    return {name.key for pod in filing.request.pods for name in pod.shape.claims.devices}


def _discard(index: dict[K, dict[V, None]], key: K, value: V) -> None:
    if values := index.get(key):
        values.pop(value, None)
        if not values:
            del index[key]
