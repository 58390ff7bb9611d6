"""How a queue, a user or an application stands among its siblings, for the pod that it would place next."""

import math
from collections.abc import Hashable, Iterable, Mapping
from itertools import pairwise

from berth.model.gpus import is_gpu
from berth.model.pod import Pod
from berth.model.queues import resource_of
from berth.quota.accounts import Account, Application, Queue
from berth.quota.amounts import Charges, Totals, is_device, summed
from berth.quota.ledger import Ledger
from berth.quota.meter import Use, plus
from berth.quota.options import options_for
from berth.quota.queued import Queued
from berth.quota.reclaim_policy import priority_outside
from berth.quota.tariff import asks_for_gpus
from berth.state.heap import Key

Member = Account | Application
#: The priority of the next pod, and how much of its guarantee its queue has, up to 1.
Standing = tuple[float, float]
#: From the root down to an entry: each member on the way, with its key among its siblings.
Course = list[tuple[object, Key]]

#: Seconds of present use that count as past, so that room which frees all at once is shared out too.
_LOOKAHEAD = 60


def turn(entry: Queued, app: Application) -> Key:
    """Orders the entries of one lane."""
    priority, created = entry.pod.shape.priority, entry.pod.created
    age = (app.rank[0] + entry.handicap, app.order) if app.name else (created + entry.handicap, entry.order)
    if app.queue.spec.policy.priority_first or app.queue.spec.policy.fair:
        return -priority, *age, created, entry.order
    return *age, -priority, created, entry.order


def lane_of(app: Application) -> Member:
    """The narrowest member that takes turns with others. Within it, the order does not depend on usage."""
    return app if app.queue.spec.policy.fair else app.user or app.queue


def goes_before(first: Course, second: Course) -> bool:
    return next((a[1] < b[1] for a, b in zip(first, second, strict=False) if a[0] is not b[0]), False)


class Shares:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._capacity: dict[str, float] = {}
        self._gpus: float | None = None
        self._seen: Hashable = None
        self._changes = 0

    @property
    def capacity_version(self) -> int:
        """Rises when the cluster has more or less of something that has been asked about."""
        if self._seen != (version := self.ledger.tariff.models.version):
            before, self._seen, self._capacity, self._gpus = self._capacity, version, {}, None
            self._changes += {name: self._total(name) for name in before} != before
        return self._changes

    def rank(
        self, member: Member, above: Queue, used: Totals, head: Queued, app: Application, within: Standing
    ) -> tuple[Key, Standing]:
        """The member's key among its siblings, and how it stands to those further up."""
        pod, (priority, need) = head.pod, within
        if isinstance(member, Queue):
            priority = priority_outside(member, priority)
            need = self._need(member, used, pod, app, need) if member.bounds.guaranteed else need
        if isinstance(member, Account) and above.is_weighted:
            share = self._weighted_share(member, used, app.asks_for_gpus or asks_for_gpus(pod))
        else:
            share = self._share(used, member.queue) if used else 0
        rank = (-priority, share) if above.spec.policy.priority_first else (share, -priority)
        return (need, *rank, pod.created, head.order), (priority, need)

    def course(self, entry: Queued, app: Application, counting_marks: bool = False) -> Course:
        lineage, _ = app.queue.lineage, self.capacity_version
        inner: list[Member | None] = [app if app.queue.spec.policy.fair else None, app.user]
        members = [*[(e, app.queue) for e in inner if e], *pairwise(lineage)]
        course: Course = [(entry, turn(entry, app))]
        standing: Standing = entry.pod.shape.priority, 1
        for member, above in members:
            used = dict(summed(member.used.items(), member.marked.items())) if counting_marks else member.used
            key, standing = self.rank(member, above, used, entry, app, standing)
            course.append((member, key))
        return course[::-1]

    def _need(self, queue: Queue, used: Totals, pod: Pod, app: Application, inherited: float) -> float:
        """A guarantee gives no precedence to a pod that asks for none of it, or cannot use its model."""
        guaranteed = queue.bounds.guaranteed
        if self.ledger.tariff.is_plain(pod):
            need = _part_had(guaranteed, used, pod.shape.requests.amounts)
        else:
            need = min([_part_had(guaranteed, used, e.total) for e in options_for(self.ledger, app, [pod])])
        return inherited if need == math.inf else need

    def _share(self, used: Totals, queue: Queue) -> float:
        """Of the dominant resource: against the guarantee, or else the nearest max, or else the cluster."""
        yardstick, share = queue.yardstick, 0.0
        for name, amount in used.items():
            if (
                part := amount / (yardstick.get(name) or self._capacity.get(name) or self._total(name))
            ) > share:
                share = float(part)
        return share

    def _weighted_share(self, account: Account, used: Totals, by_gpus: bool) -> float:
        """What it uses of the cluster beyond its guarantee, or has used, over its weight."""
        use, meter, span = {name: float(amount) for name, amount in used.items()}, account.meter, 1.0
        if meter and meter.halflife:
            meter.advance(self.ledger.history.timeline.now)
            ahead = min(_LOOKAHEAD, meter.halflife / 10)
            use, span = plus(meter.recent, use, ahead), meter.span + ahead
        guaranteed = _on_all_models(account.bounds.guaranteed)
        beyond = self._measure(use, by_gpus) - span * self._measure(guaranteed, by_gpus)
        weight = meter.weight if meter else 1
        return beyond / weight if beyond > 0 else beyond * weight

    def _measure(self, use: Mapping[str, float], by_gpus: bool) -> float:
        """As a part of the cluster. A pod that waits for GPUs is ranked by GPUs, and no other pod is."""
        if by_gpus and (gpus := self.ledger.tariff.gpus(use.items())):
            return gpus / self._all_gpus()
        names = [name for name in use if "@" not in name and not is_gpu(name)]
        return max(
            [use[name] / self._total(name) for name in names if is_device(name) or not by_gpus], default=0
        )

    def _total(self, resource: str) -> float:
        if resource not in self._capacity:
            self._capacity[resource] = float(self.ledger.tariff.plugins.capacity(resource).sum()) or math.inf
        return self._capacity[resource]

    def _all_gpus(self) -> float:
        if self._gpus is None:
            tariff = self.ledger.tariff
            totals = {name: self._total(name) for name in tariff.resource_names() if is_gpu(name)}
            self._gpus = tariff.gpus([each for each in totals.items() if each[1] < math.inf]) or 1
        return self._gpus


def _part_had(guaranteed: Charges, used: Totals, ask: Charges) -> float:
    """By the dominant resource, up to 1. Infinite if none of the guarantee is asked for."""
    asked, most, is_asked = dict(ask), 0.0, False
    for key, amount in guaranteed:
        is_asked = is_asked or key in asked
        if key in asked or (amount and "@" not in key):
            most = max(most, float(used.get(key, 0) / amount) if amount else 1)
    return min(most, 1) if is_asked else math.inf


def _on_all_models(bounds: Iterable[tuple[str, int]]) -> Use:
    """A resource that has a bound only for each model has their sum."""
    by_model = summed([(resource_of(key), amount) for key, amount in bounds if "@" in key])
    return {name: float(amount) for name, amount in (*by_model, *bounds) if "@" not in name}
