"""Does quota allow this? The one answer, for placement, preemption and scale-up alike."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from berth.model.base import Value
from berth.model.queues import resource_of
from berth.quota.accounts import Account, Application, Kept
from berth.quota.amounts import Amount, Charges, shown
from berth.quota.guarantees import is_guaranteed

KEPT_FOR = ", beside what is reserved for "


class Asker(Value):
    """What decides whether a unit must leave alone the quota that is kept for others."""

    #: Empty unless quota is kept for the unit itself.
    owner: str
    priority: int
    #: Seconds from its start until it is expected to have left.
    stay: float


@dataclass(frozen=True, slots=True)
class Excess:
    """By how much something would pass a limit."""

    account: Account
    #: Empty for the limit on applications.
    resource: str
    asked: Amount
    limit: int
    amount: Amount
    #: It would be within the limit, but for the quota that is kept for this unit.
    kept_for: str = ""

    @property
    def is_hopeless(self) -> bool:
        return self.asked > self.limit

    @property
    def yields_to_evictions(self) -> bool:
        return bool(self.resource) and not (self.is_hopeless or self.kept_for)

    def explain(self, aliases: Mapping[str, str]) -> str:
        title, name = self.account.title, self.resource
        if not name:
            return f"{title} is at its limit of {self.limit} running applications"
        asked, limit, amount = (shown(name, each) for each in (self.asked, self.limit, self.amount))
        name += f" ({aliases[resource_of(name)]})" if resource_of(name) in aliases else ""
        if self.is_hopeless:
            return f"it can never fit {title}, which has a max of {limit} {name}: it asks for {asked}"
        return f"{title} is short of {name} by {amount}, with a max of {limit}{self.remark}"

    @property
    def remark(self) -> str:
        return f"{KEPT_FOR}{self.kept_for}" if self.kept_for else ""


def excess(
    app: Application, ask: Charges, counting_marks: bool = False, asker: Asker | None = None
) -> Excess | None:
    """None if quota allows `ask` on top of what is used. Only the resources that it names are checked.

    Of several, one that evictions cannot help is given first, and otherwise the one nearest the leaf.
    Kept quota counts only against an `asker`, and only once nothing else is in the way.
    """
    if not (asker or counting_marks) and _is_surely_allowed(app, ask):
        return None
    over = min(excesses(app, ask, counting_marks), key=_severity, default=None)
    return over or (next(_kept_from(app, ask, counting_marks, asker), None) if asker else None)


def obstacles(
    app: Application, asks: Iterable[Charges], counting_marks: bool, asker: Asker | None
) -> list[Excess]:
    """What stops each of some alternatives, with the most hopeful first. Empty if any is allowed."""
    found = []
    for ask in asks:
        if (over := excess(app, ask, counting_marks, asker)) is None:
            return []
        found.append(over)
    return sorted(found, key=lambda each: each.is_hopeless)


def excesses(app: Application, amounts: Charges, counting_marks: bool = False) -> Iterator[Excess]:
    ask = dict(amounts)
    for account in app.limited:
        for name, limit in account.bounds.max:
            if name in ask:
                taken = account.used.get(name, 0) + (account.marked.get(name, 0) if counting_marks else 0)
                if taken + ask[name] > limit:
                    yield Excess(account, name, ask[name], limit, taken + ask[name] - limit)
        if (limit := account.bounds.max_applications) and not app.placed:
            others = len(account.running) - bool(app.size)
            if counting_marks:
                others += sum(not each.size and each is not app for each in account.marked_applications)
            if others >= limit:
                yield Excess(account, "", 1, limit, others + 1 - limit)


def headroom(account: Account, resource: str, counting_marks: bool) -> Amount | float:
    """No ask for more of a resource than this is allowed."""
    taken = account.used.get(resource, 0) + (account.marked.get(resource, 0) if counting_marks else 0)
    return next((limit - taken for name, limit in account.bounds.max if name == resource), math.inf)


def overdrawn_by_marks(account: Account) -> set[str]:
    """The resources of which more is marked than is left. An empty name stands for applications."""
    most = account.bounds.max_applications
    starting = sum(not each.size for each in account.marked_applications) if most else 0
    over = {""} if starting and len(account.running) + starting > most else set()
    return over | {
        name
        for name, limit in account.bounds.max
        if name in account.marked and account.used.get(name, 0) + account.marked[name] > limit
    }


def _is_surely_allowed(app: Application, ask: Charges) -> bool:
    """A quick answer, for most pods."""
    for account in app.limited:
        if account.bounds.max_applications:
            return False
        for name, limit in account.bounds.max:
            for asked, amount in ask:
                if asked == name and account.used.get(name, 0) + amount > limit:
                    return False
    return True


def _severity(over: Excess) -> tuple[bool, bool]:
    return not over.is_hopeless, over.yields_to_evictions


def _kept_from(app: Application, amounts: Charges, counting_marks: bool, asker: Asker) -> Iterator[Excess]:
    ask = dict(amounts)
    for account in app.limited:
        rivals = list(_rivals(account, app, amounts, asker))
        for name, limit in account.bounds.max if rivals else ():
            # A nominee asks for zeros, and has its quota already.
            if ask.get(name) and (keeping := [each for each in rivals if each.amounts.get(name)]):
                taken = account.used.get(name, 0) + (account.marked.get(name, 0) if counting_marks else 0)
                if (amount := taken + sum([each.amounts[name] for each in keeping]) + ask[name] - limit) > 0:
                    yield Excess(account, name, ask[name], limit, min(amount, ask[name]), keeping[0].owner)


def _rivals(account: Account, app: Application, ask: Charges, asker: Asker) -> Iterator[Kept]:
    for kept in account.kept:
        if kept.owner == asker.owner or kept.priority < asker.priority:
            return
        ends_in_time = kept.timeline.now + asker.stay <= kept.hold.start < math.inf
        borrows = kept.leaf is not app.queue and not kept.is_guaranteed
        if not (ends_in_time or (borrows and is_guaranteed(app.queue, ask))):
            yield kept
