"""Queues, the users and groups that are limited in them, and applications: all that usage is counted for."""

from collections.abc import Hashable, Iterable, Iterator

from berth.model.queues import Bounds, Enrolment, Holder, QueueSpec, Submission
from berth.model.resources import Amounts, Requests
from berth.model.shape import Shape
from berth.state.charges import Charge

Totals = dict[str, int]


def add(totals: Totals, amounts: Iterable[tuple[str, int]], sign: int) -> None:
    for name, amount in amounts:
        if total := totals.get(name, 0) + sign * amount:
            totals[name] = total
        else:
            totals.pop(name, None)


class Account:
    def __init__(self, title: str, queue: "Queue", bounds: Bounds, holder: Holder | None = None) -> None:
        self.title = title
        #: The entry of the queue's limits that it is for. None for the queue itself.
        self.holder = holder
        self.queue = queue
        self.bounds = bounds
        #: By placed pods and by holds. The two kinds after it are parts of it.
        self.used: Totals = {}
        self.held: Totals = {}
        self.leaving: Totals = {}
        self.running: dict[Application, None] = {}
        #: By the waiting pods that ask for nodes, with how many marks each application has.
        self.marked: Totals = {}
        self.marked_applications: dict[Application, int] = {}
        #: How many applications are filed under it, running or not.
        self.members = 0

    @property
    def is_limited(self) -> bool:
        return bool(self.bounds.max or self.bounds.max_applications)

    def staying(self, resource: str) -> int:
        """What its pods use, without those that are on their way in or out."""
        return self.used.get(resource, 0) - self.held.get(resource, 0) - self.leaving.get(resource, 0)


class Queue(Account):
    def __init__(self, path: str, spec: QueueSpec, parent: "Queue | None") -> None:
        super().__init__(f"queue {path}", self, spec.bounds)
        self.path = path
        self.spec = spec
        #: Itself, and then its ancestors.
        self.lineage: tuple[Queue, ...] = (self, *(parent.lineage if parent else ()))
        self.children: dict[Queue, None] = {}
        #: The accounts of users and groups, by title.
        self.subaccounts: dict[str, Account] = {}
        #: Its own applications, by namespace.
        self.namespaces: dict[str, dict[Application, None]] = {}
        #: How many of its own placed pods have each priority and size.
        self.occupants: dict[tuple[int, Requests], int] = {}
        #: It is no longer configured, and goes with its last application.
        self.draining = False

    def subtree(self) -> Iterator["Queue"]:
        unvisited = [self]
        while unvisited:
            yield (queue := unvisited.pop())
            unvisited += queue.children


#: Of an application's pods, the one with the lowest rank speaks for it.
Rank = tuple[float, bool, str]


class Application:
    """Pods that go to one queue together, as one user's."""

    __slots__ = (
        "accounts", "charges", "key", "limited", "name", "namespace", "order", "placed", "pods", "queue",
        "rank", "refusal", "size", "submission", "used", "voices",
    )  # fmt: skip
    queue: Queue

    def __init__(self, key: Hashable, namespace: str, enrolment: Enrolment, rank: Rank, order: int) -> None:
        self.key = key
        self.namespace = namespace
        #: Empty for the pods that name no application. They are grouped by their submission.
        self.name = enrolment.application
        self.submission = enrolment.submission
        self.rank = rank
        self.order = order
        #: By UID. A placeholder has no enrolment of its own.
        self.pods: dict[str, Enrolment | None] = {}
        #: For each submission among its pods, the lowest rank and the number of pods.
        self.voices: dict[Submission, tuple[Rank, int]] = {}
        #: Why its pods may not be scheduled. Those that run are counted all the same.
        self.refusal = ""
        #: From the leaf up, and those of them that have limits.
        self.accounts: tuple[Account, ...] = ()
        self.limited: tuple[Account, ...] = ()
        self.charges: dict[tuple[str, Charge], Shape] = {}
        self.used: Totals = {}
        #: How many placed pods it has, and how many together with its holds.
        self.placed = 0
        self.size = 0

    @property
    def is_counted(self) -> bool:
        """Whether it is subject to a limit on applications."""
        return any(each.bounds.max_applications for each in self.limited)

    @property
    def kinship(self) -> Hashable:
        """Quota and order treat alike the equal pods of applications with equal kinship."""
        apart = self.queue.spec.policy.fair or self.refusal or (self.size and self.is_counted)
        return self.queue, self.limited, self if apart else None

    def note_limits(self) -> None:
        self.limited = tuple([each for each in self.accounts if each.is_limited])

    def post(self, charge: Charge, shape: Shape, sign: int) -> None:
        amounts = shape.requests.amounts
        if charge is Charge.LEAVING:
            for account in self.accounts:
                add(account.leaving, amounts, sign)
            return
        add(self.used, amounts, sign)
        self.size += sign
        for account in self.accounts:
            add(account.used, amounts, sign)
            if charge is Charge.HELD:
                add(account.held, amounts, sign)
            if self.size:
                account.running[self] = None
            else:
                del account.running[self]
        if charge is Charge.PLACED:
            self.placed += sign
            kind, occupants = (shape.priority, shape.requests), self.queue.occupants
            occupants[kind] = occupants.get(kind, 0) + sign
            if not occupants[kind]:
                del occupants[kind]

    def mark(self, accounts: tuple[Account, ...], amounts: Amounts, sign: int) -> None:
        for account in accounts:
            add(account.marked, amounts, sign)
            marks = account.marked_applications
            marks[self] = marks.get(self, 0) + sign
            if not marks[self]:
                del marks[self]
