"""The use of every queue and user over time. It outlasts their accounts, and changes to the tree."""

import math
from collections.abc import Iterable, Iterator
from copy import deepcopy

from berth.model.queues import parent_path
from berth.quota.accounts import Account
from berth.quota.meter import Meter, Use, plus
from berth.state.timeline import Timeline

#: A queue's path, and the name of a user in it or none.
Name = tuple[str, str]

#: So many queues and users are remembered after their last pod has gone.
MAX_DORMANT = 5000
_MEAN_SECONDS = 1


class History:
    def __init__(self, timeline: Timeline) -> None:
        #: Those without an account, with the time since when. The oldest is first.
        self.dormant: dict[Name, float] = {}
        self.timeline = timeline
        #: A standby counts nothing.
        self.is_running = self._has_begun = False
        self._siblings: dict[tuple[str, bool], dict[Name, Meter]] = {}
        self._accounts: dict[Meter, tuple[Name, Account]] = {}
        self._means: dict[tuple[str, bool], tuple[Use, float]] = {}
        self._means_at = -math.inf

    def meters(self) -> Iterator[tuple[Name, Meter]]:
        for siblings in self._siblings.values():
            yield from siblings.items()

    def beside(self, name: Name) -> dict[Name, Meter]:
        """Its siblings and itself."""
        return self._siblings.get(_family(name), {})

    def users_in(self, path: str) -> dict[Name, Meter]:
        return self._siblings.get((path, True), {})

    def account(self, meter: Meter) -> Account | None:
        return self._accounts[meter][1] if meter in self._accounts else None

    def open(self, account: Account, name: Name, halflife: float, weight: float) -> None:
        """A name that is not remembered starts at its siblings' mean, so that being new gains nothing."""
        now, meter = self.timeline.now, self.beside(name).get(name)
        if meter is None:
            meter = Meter(now)
            meter.halflife, meter.weight = halflife, weight
            self._start_at_mean(meter, name, self.beside(name).values(), now)
            self._siblings.setdefault(_family(name), {})[name] = meter
        meter.set_halflife(halflife, now)
        account.meter, meter.weight, self._accounts[meter] = meter, weight, (name, account)
        self.dormant.pop(name, None)

    def close(self, account: Account) -> None:
        if meter := account.meter:
            meter.follow(self.timeline.now, {}, {})
            self.dormant[self._accounts.pop(meter)[0]], account.meter = self.timeline.now, None

    def close_all(self) -> None:
        for _, account in list(self._accounts.values()):
            self.close(account)

    def start(self) -> None:
        """Counts from now on, if it has not yet, and takes in what every account uses."""
        self._begin(self.timeline.now)
        self.is_running = True
        self.follow([account for _, account in self._accounts.values()])

    def follow(self, accounts: Iterable[Account]) -> None:
        """For accounts whose usage has changed. Never inside a trial."""
        now = self.timeline.now
        for account in accounts if self.is_running else ():
            if meter := account.meter:
                meter.follow(now, account.used, account.held)

    def forget_oldest(self) -> None:
        while len(self.dormant) > MAX_DORMANT:
            del self.dormant[name := next(iter(self.dormant))], self.beside(name)[name]
            if not self.beside(name):
                del self._siblings[_family(name)]

    def restore(self, stored: dict[Name, Meter], now: float) -> None:
        """Adds what earlier processes counted. Those that they did not know are new."""
        self._begin(now)
        stored = {name: deepcopy(meter) for name, meter in stored.items()}
        families: dict[tuple[str, bool], list[Meter]] = {}
        for name, past in stored.items():
            # Another machine's clock may be ahead.
            past.advance(now)
            past.at = now
            families.setdefault(_family(name), []).append(past)
        self._means.clear()
        for name, meter in self.meters():
            meter.advance(now)
            if name not in stored:
                self._start_at_mean(meter, name, families.get(_family(name), ()), now)
        self._means.clear()
        # The smallest are stored last, and should be forgotten first.
        for name, past in reversed(stored.items()):
            meter = self._siblings.setdefault(_family(name), {}).setdefault(name, past)
            if meter is past:
                self.dormant[name] = -math.inf
                continue
            meter.earlier = past.earlier
            if meter.halflife:
                meter.recent, meter.span = plus(meter.recent, past.recent), max(meter.span, past.span)
        self.forget_oldest()

    def _begin(self, now: float) -> None:
        """The time that a standby has waited is no time in which anything was seen to go unused."""
        for _, meter in () if self._has_begun else self.meters():
            meter.at, meter.span = now, 0.0
        self._has_begun = True

    def _start_at_mean(self, meter: Meter, name: Name, siblings: Iterable[Meter], now: float) -> None:
        if not meter.halflife:
            return
        if now >= self._means_at + _MEAN_SECONDS:
            self._means, self._means_at = {}, now
        # A newcomer leaves the mean as it was, so a burst of them can share it.
        if (family := _family(name)) not in self._means:
            self._means[family] = _mean(siblings, now)
        recent, span = self._means[family]
        meter.recent, meter.span = plus(meter.recent, recent, meter.weight), max(meter.span, span)


def _family(name: Name) -> tuple[str, bool]:
    path, user = name
    return (path, True) if user else (parent_path(path), False)


def _mean(meters: Iterable[Meter], now: float) -> tuple[Use, float]:
    """The recent use for each unit of weight, and the time over which that was gathered."""
    recent, weights, span = Use(), 0.0, 0.0
    for meter in meters:
        meter.advance(now)
        recent, weights, span = plus(recent, meter.recent), weights + meter.weight, max(span, meter.span)
    return {name: amount / weights for name, amount in recent.items()}, span
