"""Queues, the users and groups in them, and applications: all that usage is counted for."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from berth.model.queues import Bounds, Enrolment, Holder, QueueSpec, Submission
from berth.quota.amounts import Amount, Charges, Totals, add
from berth.quota.meter import Meter
from berth.quota.tariff import Bill, ClaimItem
from berth.state.assignments import Hold
from berth.state.charges import Charge
from berth.state.timeline import Timeline

K = TypeVar("K")


@dataclass(eq=False)
class Kept:
    """Quota that a reservation keeps for a starving unit."""

    #: The unit, as messages name it.
    owner: str
    priority: int
    #: Of two with one priority, the lower need not heed the higher.
    order: int
    leaf: "Queue"
    amounts: Totals
    is_guaranteed: bool
    hold: Hold
    timeline: Timeline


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
        #: How many pods are charged for each claim, and in which way.
        self.claims: dict[ClaimItem, Counter[Charge]] = {}
        self.running: dict[Application, None] = {}
        #: By the waiting pods that ask for nodes, with how many marks each application has.
        self.marked: Totals = {}
        self.marked_applications: dict[Application, int] = {}
        #: In order of precedence.
        self.kept: list[Kept] = []
        #: Its use over time. A limit for a user or a group has none.
        self.meter: Meter | None = None
        #: How many applications are filed under it, running or not.
        self.members = 0

    @property
    def is_limited(self) -> bool:
        return bool(self.bounds.max or self.bounds.max_applications)

    def staying(self, resource: str) -> Amount:
        """What its pods use, without those that are on their way in or out."""
        return self.used.get(resource, 0) - self.held.get(resource, 0) - self.leaving.get(resource, 0)

    def pays_for(self, item: ClaimItem) -> bool:
        """Whether a pod that stays is charged for the claim, so that it costs a further one nothing."""
        users = self.claims.get(item)
        return users is not None and users[Charge.PLACED] > users[Charge.LEAVING]

    def post_claim(self, item: ClaimItem, charge: Charge, sign: int) -> None:
        users = self.claims.setdefault(item, Counter())
        self._count_claim(item, users, -1)
        users[charge] += sign
        self._count_claim(item, users, 1)
        if not any(users.values()):
            del self.claims[item]

    def _count_claim(self, item: ClaimItem, users: Counter[Charge], sign: int) -> None:
        placed, held = users[Charge.PLACED], users[Charge.HELD]
        if placed or held:
            add(self.used, [item[1:]], sign)
            if not placed:
                add(self.held, [item[1:]], sign)
            elif placed == users[Charge.LEAVING] and not held:
                add(self.leaving, [item[1:]], sign)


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
        #: How many of its own placed pods have each priority and cost, outside gangs and in them.
        self.occupants: dict[tuple[int, Charges, bool], int] = {}
        #: How many of them are on each row.
        self.rows: dict[int | None, int] = {}
        #: It is no longer configured, and goes with its last application.
        self.draining = False
        #: The path of the highest queue in its lineage that is paused, if any is.
        self.paused: str = (parent.paused if parent else "") or (path if spec.policy.paused else "")
        #: Its children or users are ordered by their past use, with this half-life.
        self.halflife = spec.policy.halflife
        #: Its children share what is beyond their guarantees by weight, and not in proportion to those.
        self.is_weighted = bool(self.halflife or spec.template.leaf_policy.weight)
        #: Some queue in its lineage has limits for users or groups.
        self.has_holders: bool = bool(
            spec.user_limits or spec.group_limits or (parent and parent.has_holders)
        )
        self.set_bounds(spec.bounds)

    def set_bounds(self, bounds: Bounds) -> None:
        self.bounds = bounds
        for queue in self.subtree():
            queue._derive()

    def _derive(self) -> None:
        #: Those in its lineage that have limits.
        self.limited: tuple[Account, ...] = tuple([each for each in self.lineage if each.is_limited])
        #: What its share of each resource is measured against: its guarantee, or else the nearest max.
        self.yardstick = {name: n for each in reversed(self.limited) for name, n in each.bounds.max}
        self.yardstick.update(self.bounds.guaranteed)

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
        "_model_keys", "accounts", "asks_for_gpus", "charges", "has_open_costs", "key", "limited", "marked",
        "name", "namespace", "order", "placed", "pods", "queue", "rank", "refusal", "size", "submission",
        "used", "user", "voices",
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
        #: Its user's account in the leaf, if the users there take turns.
        self.user: Account | None = None
        self._model_keys: frozenset[str] | None = None
        self.charges: dict[tuple[str, Charge], Bill] = {}
        #: These only order it among its like, and count a shared claim for each pod.
        self.used: Totals = {}
        self.marked: Totals = {}
        #: How many placed pods it has, and how many together with its holds.
        self.placed = 0
        self.size = 0
        #: It has a name, and some pod that does.
        self.asks_for_gpus = False
        #: It is a gang, and what some member costs is known only once that has its devices.
        self.has_open_costs = False

    @property
    def is_counted(self) -> bool:
        """Whether it is subject to a limit on applications."""
        return any(each.bounds.max_applications for each in self.limited)

    @property
    def kinship(self) -> Hashable:
        """Quota and order treat alike the equal pods of applications with equal kinship."""
        apart = self.queue.spec.policy.fair or self.refusal or (self.size and self.is_counted)
        return self.queue, self.limited, self if apart else self.user

    @property
    def model_keys(self) -> frozenset[str]:
        if self._model_keys is None:
            self._model_keys = frozenset([key for each in self.accounts for key in each.bounds.model_keys])
        return self._model_keys

    def note_limits(self) -> None:
        self._model_keys = None
        has_holders = self.queue.has_holders
        self.limited = (
            tuple([e for e in self.accounts if e.is_limited]) if has_holders else self.queue.limited
        )

    def post(self, charge: Charge, bill: Bill, sign: int) -> None:
        own = bill.own
        for item in bill.claims:
            for account in self.accounts:
                account.post_claim(item, charge, sign)
        if charge is Charge.LEAVING:
            for account in self.accounts:
                add(account.leaving, own, sign)
            return
        add(self.used, bill.amounts, sign)
        self.size += sign
        for account in self.accounts:
            add(account.used, own, sign)
            if charge is Charge.HELD:
                add(account.held, own, sign)
            if self.size:
                account.running[self] = None
            else:
                del account.running[self]
        if charge is Charge.PLACED:
            self.placed += sign
            _count(self.queue.occupants, (bill.priority, bill.amounts, bill.in_gang), sign)
            _count(self.queue.rows, bill.row, sign)

    def mark(self, accounts: tuple[Account, ...], amounts: Charges, sign: int) -> None:
        add(self.marked, amounts, sign)
        for account in accounts:
            add(account.marked, amounts, sign)
            _count(account.marked_applications, self, sign)


def _count(counts: dict[K, int], key: K, sign: int) -> None:
    if count := counts.get(key, 0) + sign:
        counts[key] = count
    else:
        del counts[key]
