"""Does quota allow this? The one answer, for placement, preemption and scale-up alike."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from berth.model.resources import Amounts, shown
from berth.quota.accounts import Account, Application


@dataclass(frozen=True, slots=True)
class Excess:
    """By how much something would pass a limit."""

    account: Account
    #: Empty for the limit on applications.
    resource: str
    asked: int
    limit: int
    amount: int

    @property
    def is_hopeless(self) -> bool:
        return self.asked > self.limit

    @property
    def yields_to_evictions(self) -> bool:
        return bool(self.resource) and not self.is_hopeless

    def explain(self, aliases: Mapping[str, str]) -> str:
        title, name = self.account.title, self.resource
        if not name:
            return f"{title} is at its limit of {self.limit} running applications"
        asked, limit, amount = (shown(name, each) for each in (self.asked, self.limit, self.amount))
        name += f" ({aliases[name]})" if name in aliases else ""
        if self.is_hopeless:
            return f"it can never fit {title}, which has a max of {limit} {name}: it asks for {asked}"
        return f"{title} is short of {name} by {amount}, with a max of {limit}"


def excess(app: Application, ask: Amounts, counting_marks: bool = False) -> Excess | None:
    """None if quota allows `ask` on top of what is used. Only the resources that it names are checked.

    Of several, one that evictions cannot help is given first, and otherwise the one nearest the leaf.
    """
    if not app.limited:
        return None
    return min(
        _excesses(app, dict(ask), counting_marks),
        key=lambda each: (not each.is_hopeless, each.yields_to_evictions),
        default=None,
    )


def _excesses(app: Application, ask: dict[str, int], counting_marks: bool) -> Iterator[Excess]:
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


def headroom(account: Account, resource: str, counting_marks: bool) -> float:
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
