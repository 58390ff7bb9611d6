"""Which queue, application and pod goes next."""

from collections.abc import Iterable, Iterator
from itertools import chain
from operator import attrgetter
from typing import Generic

from berth.quota.accounts import Account, Application, Queue
from berth.quota.queued import T
from berth.quota.shares import Member, Shares, Standing, turn
from berth.state.heap import Heap

#: Seconds. Past use changes with no event, so orders that depend on it are renewed this often.
_RENEWAL = 1


class _Branch(Generic[T]):
    """A queue, a user or an application with active entries below it."""

    __slots__ = ("branches", "depth", "entries", "head", "member", "parent", "queue", "standing")
    #: The entry that would go next, and how it stands as seen from above.
    head: tuple[T, Application]
    standing: Standing

    def __init__(self, member: Member, queue: Queue, parent: "_Branch[T] | None") -> None:
        self.member = member
        #: The one whose policy orders it among its siblings.
        self.queue = queue
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.branches: Heap[_Branch[T]] = Heap()
        self.entries: Heap[T] = Heap()


class FairOrder(Generic[T]):
    def __init__(self, shares: Shares) -> None:
        ledger = shares.ledger
        self._applications = ledger.application_of
        self._history = ledger.history
        self._shares = shares
        self._roots: Heap[_Branch[T]] = Heap()
        #: An application's is under its leaf or its user, since it may move while it has entries.
        self._branches: dict[Account | tuple[Account, Application], _Branch[T]] = {}
        self._filed: dict[T, tuple[_Branch[T], Application]] = {}
        #: Filed only when asked, since an application's queue and age settle as its pods are listed.
        self._unfiled: dict[T, Application] = {}
        self._stale: dict[_Branch[T], None] = {}
        self._by_past: dict[_Branch[T], None] = {}
        self._renewed_at = 0.0
        self._capacity = shares.capacity_version

    def __len__(self) -> int:
        return len(self._filed) + len(self._unfiled)

    def __iter__(self) -> Iterator[T]:
        return chain(self._filed, self._unfiled)

    def takes(self, entry: T) -> bool:
        return entry.pod.uid in self._applications

    def push(self, entry: T) -> None:
        self._unfiled[entry] = self._applications[entry.pod.uid]

    def discard(self, entry: T) -> None:
        self._unfiled.pop(entry, None)
        if filed := self._filed.pop(entry, None):
            filed[0].entries.discard(entry)
            self._stale[filed[0]] = None

    def usage_changed(self, app: Application) -> None:
        if branches := self._branches:
            owner = app.user or app.queue
            keys: tuple[Account | tuple[Account, Application], ...] = (owner, app), owner, *app.queue.lineage
            for key in keys:
                if branch := branches.get(key):
                    self._stale[branch] = None
                    break

    def first(self) -> T | None:
        if len(self._unfiled) <= 1 and not self._branches:
            return next(iter(self._unfiled), None)
        self._sort()
        found = self._roots.first()
        return found[1].head[0] if found else None

    def heads(self, entries: Iterable[T]) -> dict[Account, T]:
        """Adds the entries, and gives the first in each queue and of each user that takes turns."""
        for entry in entries:
            self.push(entry)
        self._sort()
        return {key: branch.head[0] for key, branch in self._branches.items() if isinstance(key, Account)}

    def _sort(self) -> None:
        for entry, app in self._unfiled.items():
            self._filed[entry] = (lane := self._lane(app)), app
            lane.entries.push(turn(entry, app), entry)
            self._stale[lane] = None
        self._unfiled.clear()
        self._notice_drift()
        if len(self._stale) == 1:
            # As after most decisions.
            only: _Branch[T] | None = self._stale.popitem()[0]
            while only:
                self._rank(only)
                only = only.parent
            return
        for branch in list(self._stale):
            while branch.parent and branch.parent not in self._stale:
                self._stale[branch := branch.parent] = None
        # The deepest first, so that each branch is ranked once.
        for branch in sorted(self._stale, key=attrgetter("depth"), reverse=True):
            self._rank(branch)
        self._stale.clear()

    def _lane(self, app: Application) -> _Branch[T]:
        owner = app.user or app.queue
        branch = self._branch(owner)
        if not app.queue.spec.policy.fair:
            return branch
        return self._branches.get((owner, app)) or self._add((owner, app), _Branch(app, app.queue, branch))

    def _branch(self, account: Account) -> _Branch[T]:
        if branch := self._branches.get(account):
            return branch
        above = next((each for each in account.queue.lineage if each is not account), None)
        return self._add(
            account, _Branch(account, above or account.queue, self._branch(above) if above else None)
        )

    def _add(self, key: Account | tuple[Account, Application], branch: _Branch[T]) -> _Branch[T]:
        self._branches[key] = branch
        if branch.queue.halflife:
            self._by_past[branch] = None
        return branch

    def _rank(self, branch: _Branch[T]) -> None:
        parent, member = branch.parent, branch.member
        siblings = parent.branches if parent else self._roots
        if found := branch.entries.first():
            branch.head = found[1], self._filed[found[1]][1]
            within: Standing = found[1].pod.shape.priority, 1
        elif child := branch.branches.first():
            branch.head, within = child[1].head, child[1].standing
        else:
            siblings.discard(branch)
            self._by_past.pop(branch, None)
            if isinstance(member, Account):
                del self._branches[member]
            elif parent and isinstance(parent.member, Account):
                del self._branches[parent.member, member]
            return
        if parent is None:
            # There are several only until the entries of an earlier tree have been moved.
            if branch not in siblings:
                siblings.push((), branch)
            return
        key, branch.standing = self._shares.rank(member, branch.queue, member.used, *branch.head, within)
        siblings.push(key, branch)

    def _notice_drift(self) -> None:
        if self._capacity != (capacity := self._shares.capacity_version):
            self._capacity = capacity
            self._stale |= dict.fromkeys(self._branches.values())
        if self._by_past and (now := self._history.timeline.now) >= self._renewed_at + _RENEWAL:
            self._renewed_at = now
            self._stale |= self._by_past
