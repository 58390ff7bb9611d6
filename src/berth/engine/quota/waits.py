"""Pods and gangs that wait in a queue: which are marked as needing nodes, and which wait for quota.

A *mark* is the reason `Unschedulable`, for which an autoscaler adds nodes. Marks are given only as far as
quota is left. The rest stand in *lines* under the limit that stopped them, and a line is looked at only when
that limit's usage or marks change.
"""

from collections.abc import Hashable, Set
from dataclasses import dataclass, field
from typing import TypeVar

from berth.engine.actions import Report
from berth.engine.entry import QueuedUnit, SubQueue
from berth.engine.pending import Pending
from berth.engine.quota.order import turn
from berth.framework.plugin import UNSCHEDULABLE
from berth.model.resources import Amounts
from berth.quota.accounts import Account, Application
from berth.quota.ledger import Ledger
from berth.quota.limits import Excess, excess, headroom, overdrawn_by_marks
from berth.state.heap import Heap

K = TypeVar("K")
V = TypeVar("V")

WAITING_FOR_QUOTA, NO_QUEUE = "WaitingForQuota", "NoQueue"
# A shortfall changes with every pod that starts or ends, and is not worth a write each time.
_RESTATE_SECONDS = 60


@dataclass(eq=False)
class Wait:
    """One pod's or gang's dealings with quota."""

    entry: QueuedUnit
    app: Application
    #: Those that are admitted together, and those that may follow one by one.
    needed: list[QueuedUnit] = field(default_factory=list)
    further: list[QueuedUnit] = field(default_factory=list)
    #: What the needed ones take in all, and what they ask beyond the quota that is held for them.
    total: Amounts = ()
    ask: Amounts = ()
    #: Further ones that go one by one, and for which no node was sought since quota forbade them.
    untried: Set[QueuedUnit] = frozenset()
    #: As of the last attempt, why it may not be scheduled at all, or the limit that it would pass.
    refusal: str = ""
    over: Excess | None = None
    #: Why no node takes it. Empty if quota held it back before nodes were asked.
    verdict: str = ""
    #: On taking back.
    remark: str = ""
    marks: list[Amounts] = field(default_factory=list)
    marked_on: tuple[Account, ...] = ()
    line: "_Line | None" = None
    #: The gist, time and text of what it was last told about quota.
    told: tuple[Hashable, float, str] = (None, 0, "")

    @property
    def is_held(self) -> bool:
        return bool(self.refusal or self.over)

    @property
    def priority(self) -> int:
        return min(each.pod.shape.priority for each in self.needed)


@dataclass(eq=False)
class _Line:
    """Waits that ask the same of the same accounts, so that the first speaks for all."""

    key: Hashable
    ask: Amounts
    #: They have no node either, and wait for a mark.
    for_marks: bool
    #: The limit that last stopped it.
    over: Excess
    waits: Heap[Wait] = field(default_factory=Heap)
    #: It has been woken, and the next must wait for its attempt.
    out: Wait | None = None


class _Shelf:
    """The lines under one account."""

    def __init__(self) -> None:
        #: The oldest first.
        self.lines: dict[_Line, None] = {}
        self._by_size: dict[tuple[str, bool], Heap[_Line]] = {}

    def put(self, line: _Line) -> None:
        self.lines[line] = None
        self._by_size.setdefault((line.over.resource, line.for_marks), Heap()).push((line.over.asked,), line)

    def take(self, line: _Line) -> None:
        del self.lines[line]
        self._by_size[line.over.resource, line.for_marks].discard(line)

    def could_move(self, account: Account) -> bool:
        """Whether what is left is enough for the smallest that any resource has stopped."""
        return any(
            (first := lines.first()) and first[1].over.asked <= headroom(account, resource, for_marks)
            for (resource, for_marks), lines in self._by_size.items()
        )


class Waits:
    def __init__(self, ledger: Ledger, pending: Pending) -> None:
        self.of: dict[QueuedUnit, Wait] = {}
        #: The accounts to look at again, and the lines whose woken wait has had its attempt.
        self._dirty: dict[Account, None] = {}
        self._resumed: dict[_Line, None] = {}
        #: The marks that waits have given up. Most get the same ones again, which changes nothing.
        self._lapsed: dict[Wait, tuple[tuple[Account, ...], list[Amounts]]] = {}
        self._ledger = ledger
        self._pending = pending
        self._lines: dict[Hashable, _Line] = {}
        self._lines_at: dict[Account, _Shelf] = {}
        #: The oldest first.
        self._marked_at: dict[Account, dict[Wait, None]] = {}
        #: The lined waits of applications that have yet to start, and whose start changes their line.
        self._starting: dict[Application, dict[Wait, None]] = {}

    def begin(self, entry: QueuedUnit, app: Application) -> Wait:
        """For an attempt, during which the entry has no marks and is in no line."""
        wait = self.of.get(entry) or self.of.setdefault(entry, Wait(entry, app))
        self._release(wait)
        wait.app = app
        return wait

    def drop(self, entry: QueuedUnit) -> None:
        if wait := self.of.pop(entry, None):
            self._release(wait)

    def stir_all(self) -> None:
        self._dirty |= dict.fromkeys((*self._lines_at, *self._marked_at))

    def usage_changed(self, app: Application, now: float) -> None:
        for account in app.limited:
            if account in self._lines_at or account in self._marked_at:
                self._dirty[account] = None
        for wait in self._starting.pop(app, ()) if app.size else ():
            self._wake(wait, now)

    def file(self, wait: Wait, now: float) -> list[Report]:
        """Marks as many of its pods as quota allows, and says why each waits."""
        self._release(wait)
        if wait.refusal:
            return self._tell([*wait.needed, *wait.further], NO_QUEUE, wait.refusal)
        app, marking = wait.app, bool(wait.verdict)
        ask, over = wait.ask, excess(app, wait.ask, marking) if marking else wait.over
        marked, unmarked = list[QueuedUnit](), [*wait.needed, *wait.further]
        if over is None:
            self._mark(wait, ask)
            marked, unmarked = list(wait.needed), []
            for member in wait.further:
                if lacks := excess(app, amounts := member.pod.shape.requests.amounts, True):
                    ask, over = (ask, over) if over else (amounts, lacks)
                    unmarked.append(member)
                elif member not in wait.untried:
                    self._mark(wait, amounts)
                    marked.append(member)
        reports = self._tell(marked, UNSCHEDULABLE, wait.verdict + wait.remark)
        if wait.untried and marking:
            # To run comes before being marked, so the gang waits for the one that lacks least.
            untried = (each for each in wait.further if each in wait.untried)
            asks = dict.fromkeys(each.pod.shape.requests.amounts for each in untried)
            lacking = {each: lacks for each in asks if (lacks := excess(app, each))}
            if len(lacking) < len(asks):
                self._wake(wait, now)
            elif lacking:
                (ask, over), marking = min(lacking.items(), key=lambda each: each[1].amount), False
        if over:
            self._line_up(wait, ask, over, marking)
            reports += self._tell(unmarked, WAITING_FOR_QUOTA, self._excuse(wait, ask, over, now))
        return reports

    def refile(self, wait: Wait, now: float) -> list[Report]:
        """Only what is news to a pod is reported."""
        told = {member.pod.uid: member.reported for member in (*wait.needed, *wait.further)}
        reports = self.file(wait, now)
        return [
            each for each in reports if told[each.pod.uid] != (each.reason, each.message, each.nominated_node)
        ]

    def review(self, now: float) -> list[Report]:
        """Takes back the marks that no longer fit, and hands freed quota to those who wait for it."""
        reports = []
        while self._lapsed or self._dirty or self._resumed:
            if self._lapsed:
                wait, (accounts, marks) = self._lapsed.popitem()
                if (accounts, marks) != (wait.marked_on, wait.marks):
                    self._dirty |= dict.fromkeys(accounts)
            elif self._dirty:
                del self._dirty[account := next(iter(self._dirty))]
                while over := overdrawn_by_marks(account):
                    reports += self.refile(self._newest_mark(account, over), now)
                shelf = self._lines_at.get(account)
                for line in list(shelf.lines) if shelf and shelf.could_move(account) else ():
                    reports += self._advance(line, now)
            else:
                reports += self._advance(self._resumed.popitem()[0], now)
        return reports

    def _newest_mark(self, account: Account, over: set[str]) -> Wait:
        return next(
            wait
            for wait in reversed(self._marked_at[account])
            if ("" in over and not wait.app.size)
            or any(amount and name in over for amounts in wait.marks for name, amount in amounts)
        )

    def _advance(self, line: _Line, now: float) -> list[Report]:
        reports = []
        while line.out is None and (first := line.waits.first()):
            wait = first[1]
            if over := excess(wait.app, line.ask, line.for_marks):
                self._shelve(line, over)
                break
            if line.for_marks:
                reports += self.refile(wait, now)
            else:
                line.out = wait
                self._wake(wait, now)
        return reports

    def _wake(self, wait: Wait, now: float) -> None:
        if wait.entry.place is SubQueue.UNSCHEDULABLE:
            self._pending.queue.retry(wait.entry, now, "QuotaFreed")

    def _tell(self, members: list[QueuedUnit], reason: str, message: str) -> list[Report]:
        return [self._pending.report(member, reason, message) for member in members if member.place]

    def _excuse(self, wait: Wait, ask: Amounts, over: Excess, now: float) -> str:
        outright = excess(wait.app, ask)
        cause = outright or over
        gist = cause.account.title, cause.resource, cause.limit, ask, outright is None, wait.remark
        if gist != wait.told[0] or now >= wait.told[1] + _RESTATE_SECONDS:
            text = cause.explain(self._ledger.tree.config.aliases)
            text = text if outright else f"no node has room, and after the pods that ask for nodes, {text}"
            subject = f"gang {wait.entry.pod.shape.gang}" if wait.entry.is_gang else "the pod"
            wait.told = gist, now, f"{subject} is held by quota: {text}.{wait.remark}"
        return wait.told[2]

    def _mark(self, wait: Wait, amounts: Amounts) -> None:
        wait.marked_on = wait.app.limited
        wait.marks.append(amounts)
        wait.app.mark(wait.marked_on, amounts, 1)
        for account in wait.marked_on:
            self._marked_at.setdefault(account, {})[wait] = None

    def _line_up(self, wait: Wait, ask: Amounts, over: Excess, for_marks: bool) -> None:
        app, pod = wait.app, wait.entry.pod
        # An application that has a mark already needs no further place among the applications.
        key: Hashable = app.kinship, ask, for_marks, app if for_marks and app.is_counted else None
        place = turn(wait.entry, app)
        # Applications that take fair turns are equals while they use nothing.
        if idle := app.queue.spec.policy.fair and not (app.size or for_marks):
            key, place = (app.queue, app.limited, ask), (-pod.shape.priority, pod.created, wait.entry.order)
        line = wait.line = self._lines.get(key) or self._lines.setdefault(
            key, _Line(key, ask, for_marks, over)
        )
        line.waits.push(place, wait)
        self._shelve(line, over)
        if idle or (app.is_counted and not app.size):
            self._starting.setdefault(app, {})[wait] = None

    def _shelve(self, line: _Line, over: Excess) -> None:
        self._unshelve(line)
        line.over = over
        self._lines_at.setdefault(over.account, _Shelf()).put(line)

    def _unshelve(self, line: _Line) -> None:
        shelf = self._lines_at.get(line.over.account)
        if shelf and line in shelf.lines:
            shelf.take(line)
            if not shelf.lines:
                del self._lines_at[line.over.account]

    def _release(self, wait: Wait) -> None:
        for amounts in wait.marks:
            wait.app.mark(wait.marked_on, amounts, -1)
        for account in wait.marked_on:
            _discard(self._marked_at, account, wait)
        if wait.marked_on:
            self._lapsed.setdefault(wait, (wait.marked_on, wait.marks))
        wait.marks, wait.marked_on = [], ()
        if line := wait.line:
            wait.line = None
            line.waits.discard(wait)
            _discard(self._starting, wait.app, wait)
            if line.out is wait:
                line.out = None
                self._resumed[line] = None
            if not line.waits:
                del self._lines[line.key]
                self._unshelve(line)


def _discard(index: dict[K, dict[V, None]], key: K, value: V) -> None:
    if values := index.get(key):
        values.pop(value, None)
        if not values:
            del index[key]
