"""What is kept of any number of waits and jobs."""

import heapq
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

# Once a ranking has this many jobs, all but the first tenth are forgotten.
_MAX_RANKED = 4000


class Durations:
    """The sum and the longest are exact. Others go to the millisecond, or if `rough` to three digits."""

    def __init__(self, rough: bool = False) -> None:
        self.counts: Counter[float] = Counter()
        self.total = self.longest = 0.0
        self._rough = rough

    def __len__(self) -> int:
        return self.counts.total()

    @classmethod
    def merged(cls, parts: Iterable["Durations"]) -> Self:
        whole = cls()
        for part in parts:
            whole.counts.update(part.counts)
            whole.total, whole.longest = whole.total + part.total, max(whole.longest, part.longest)
        return whole

    def add(self, seconds: float) -> None:
        if not seconds:
            self.counts[0] += 1
            return
        kept = round(seconds, 3)
        self.counts[float(f"{kept:.3g}") if self._rough else kept] += 1
        self.total += seconds
        self.longest = max(self.longest, seconds)

    def quantile(self, fraction: float) -> float:
        """The least duration that so large a fraction do not exceed; 0 if there are none."""
        everything = len(self)
        missing = math.ceil(round(fraction * everything, 6))
        for seconds in sorted(self.counts) if missing < everything else ():
            if (missing := missing - self.counts[seconds]) <= 0:
                return min(seconds, round(self.longest, 3))
        return round(self.longest, 3)


@dataclass(slots=True)
class Ranked:
    """Some of one job's pods."""

    name: str
    pods: int = 0
    amount: float = 0
    #: Of the latest pod in a sum, and otherwise of the pod with the largest amount.
    remark: str = ""


class Ranking:
    """Jobs by the sum of their pods' amounts, or else by the largest."""

    def __init__(self, sums: bool) -> None:
        #: Of all jobs, ranked or forgotten.
        self.pods, self.total = 0, 0.0
        self._sums = sums
        self._jobs: dict[str, Ranked] = {}

    def add(self, name: str, amount: float, remark: str = "") -> None:
        if len(self._jobs) >= _MAX_RANKED:
            self._jobs = {each.name: each for each in self.first(_MAX_RANKED // 10)}
        job = self._jobs.get(name) or self._jobs.setdefault(name, Ranked(name))
        if self._sums or amount >= job.amount:
            job.remark = remark
        job.amount = job.amount + amount if self._sums else max(job.amount, amount)
        job.pods += 1
        self.pods, self.total = self.pods + 1, self.total + amount

    def first(self, most: int) -> list[Ranked]:
        return heapq.nlargest(most, self._jobs.values(), key=lambda each: (each.amount, each.pods))
