"""One queue's or one user's use over time."""

import math
from collections.abc import Mapping

from berth.quota.amounts import Totals, add

#: Resource-seconds, by resource.
Use = dict[str, float]

#: Seconds. A change that follows another sooner than this counts from the first, which spares the sums.
_GRAIN = 1


class Meter:
    __slots__ = ("at", "counted", "earlier", "halflife", "rate", "recent", "span", "weight")

    def __init__(self, now: float) -> None:
        #: The sums below are as of this time, and what has been in use since.
        self.at = now
        self.rate: Totals = {}
        #: By this process, and by those before it.
        self.counted: Use = {}
        self.earlier: Use = {}
        #: Decayed, as is the time over which it was gathered. Neither is kept without a half-life.
        self.recent: Use = {}
        self.span = 0.0
        self.halflife = 0.0
        self.weight = 1.0

    @property
    def total(self) -> Use:
        return plus(self.counted, self.earlier)

    def follow(self, now: float, used: Totals, held: Totals) -> None:
        if now >= self.at + _GRAIN:
            self.advance(now)
        self.rate = used.copy()
        if held:
            add(self.rate, held.items(), -1)

    def advance(self, now: float) -> None:
        if (seconds := now - self.at) <= 0:
            return
        self.at, counted = now, self.counted
        for name, amount in self.rate.items():
            counted[name] = counted.get(name, 0.0) + amount * seconds
        if self.halflife:
            lifetime = self.halflife / math.log(2)
            lost = -math.expm1(-seconds / lifetime)
            gained = {name: amount * lost * lifetime for name, amount in self.rate.items()}
            self.recent = plus(gained, self.recent, 1 - lost)
            self.span += lost * (lifetime - self.span)

    def set_halflife(self, halflife: float, now: float) -> None:
        if halflife != self.halflife:
            self.advance(now)
            self.halflife = halflife
            if not halflife:
                self.recent, self.span = {}, 0.0


def plus(some: Mapping[str, float], more: Mapping[str, float], times: float = 1) -> Use:
    return {**some, **{name: some.get(name, 0.0) + times * amount for name, amount in more.items()}}
