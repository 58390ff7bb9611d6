"""The limits that are passed already, as when a max has been lowered below what is in use."""

from collections.abc import Iterable

from berth.quota.accounts import Account, Queue
from berth.quota.amounts import Totals
from berth.quota.ledger import Ledger


def beyond_max(account: Account) -> Totals:
    """Pods that are on their way out or in do not count."""
    return {name: over for name, most in account.bounds.max if (over := account.staying(name) - most) > 0}


def accounts_of(queues: Iterable[Queue]) -> list[Account]:
    return [account for queue in queues for account in (queue, *queue.subaccounts.values())]


class OverMax:
    """Looks only when it is asked, and then only at what has changed."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        #: Since when each has been seen to be over.
        self._since: dict[Account, float] = {}
        #: None when every account must be looked at again.
        self._changed: dict[Account, None] | None = None
        self._limits = -1

    def usage_changed(self, accounts: Iterable[Account]) -> None:
        if self._changed is not None:
            self._changed |= dict.fromkeys(accounts)
            if len(self._changed) > 1024 + 2 * len(self._ledger.tree.queues):
                # Some of those have gone, and nobody may ever ask.
                self._changed = None

    def current(self) -> dict[Account, float]:
        """Never first asked inside a trial that has taken pods away."""
        now, since = self._ledger.history.timeline.now, self._since
        if self._changed is None or self._limits != self._ledger.limits_version:
            self._changed, self._limits = None, self._ledger.limits_version
            # An edit elsewhere in the file makes new accounts, and must not begin the wait again.
            before = {(each.title, each.bounds.max): time for each, time in since.items()}
            over = filter(beyond_max, accounts_of(self._ledger.tree.queues.values()))
            since = self._since = {each: before.get((each.title, each.bounds.max), now) for each in over}
        for account in self._changed or ():
            if beyond_max(account):
                since.setdefault(account, now)
            else:
                since.pop(account, None)
        self._changed = {}
        return since
