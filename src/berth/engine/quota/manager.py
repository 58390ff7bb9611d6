"""Takes pods and gangs through their queues: admission, waiting and taking back."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

from berth.engine.actions import Report
from berth.engine.entry import QueuedUnit, SubQueue
from berth.engine.pending import Pending
from berth.engine.preemption import Clearing, Rights
from berth.engine.quota.order import FairOrder
from berth.engine.quota.waits import Wait, Waits
from berth.engine.waiting import Group
from berth.model.pod import Pod
from berth.model.resources import Amounts
from berth.quota.accounts import Application, Totals, add
from berth.quota.donors import Donors
from berth.quota.ledger import Ledger
from berth.quota.limits import excess
from berth.quota.reclaim_policy import ReclaimPolicy, fits_guarantee
from berth.state.cluster import Cluster
from berth.state.nodes import NO_PODS

# Waiting pods look for new victims at most this often, and each backs off up to the second figure.
_ROUSE_SECONDS, _MAX_ROUSE_SECONDS = 1, 10


@dataclass(slots=True)
class _Hope:
    """When a waiting group last looked for victims."""

    at: float
    reviews: int
    #: It had not waited long enough to take back.
    early: bool
    interval: float


class Quotas:
    def __init__(self, cluster: Cluster, pending: Pending, ledger: Ledger) -> None:
        self.ledger = ledger
        self.order = pending.queue.quota_order = FairOrder(cluster, ledger)
        self.waits = Waits(ledger, pending)
        pending.on_removal = self.waits.drop
        self._cluster = cluster
        self._pending = pending
        self._hopes: dict[Group, _Hope] = {}
        self._due = math.inf
        self._roused_at, self._roused_reviews = 0.0, 0
        #: Searches that found nothing, with their remarks, at one version of the cluster.
        self._fruitless: dict[Hashable, str] = {}
        self._fruitless_at = -1
        self._donors = Donors(ledger)

    def application(self, entry: QueuedUnit) -> Application | None:
        return self.ledger.application_of.get(entry.pod.uid)

    def next_due(self) -> float:
        changed = self._hopes and self._roused_reviews != self._pending.reviews
        return min(self._due, self._roused_at + _ROUSE_SECONDS) if changed else self._due

    def requeue_moved(self, now: float) -> None:
        pending, moved, self.ledger.moved = self._pending, self.ledger.moved, {}
        self._cluster.version += 1
        self.waits.stir_all()
        self._donors.forget()
        for app in moved:
            for uid in app.pods:
                if (entry := pending.entries.get(uid)) and entry.place in (
                    SubQueue.ACTIVE,
                    SubQueue.UNSCHEDULABLE,
                ):
                    pending.move(entry, SubQueue.ACTIVE, now, "QueueUpdate")

    def tend(self, now: float) -> list[Report]:
        dirty, self.ledger.dirty = self.ledger.dirty, {}
        for app in dirty:
            self.order.usage_changed(app)
            self.waits.usage_changed(app, now)
            self._donors.usage_changed(app.queue)
        if now >= self.next_due():
            self._rouse(now)
        return self.waits.review(now)

    def request(
        self,
        entry: QueuedUnit,
        members: list[QueuedUnit],
        need: int,
        replaced: Sequence[Pod] = (),
        at_least: Amounts = (),
    ) -> Wait | None:
        """Asks quota for `need` of the members, in place of the `replaced` pods. None outside all queues."""
        app = next(filter(None, map(self.application, members)), None)
        if app is None:
            self.waits.drop(entry)
            return None
        wait = self.waits.begin(entry, app)
        said = (app.pods.get(each.pod.uid) for each in members)
        wait.untried = frozenset()
        wait.refusal = next((each.fault for each in said if each and each.fault), app.refusal)
        for order in self._orders(app, members, need):
            wait.needed, wait.further = order[:need], order[need:]
            wait.total, wait.ask = self._amounts([each.pod for each in wait.needed], replaced, at_least)
            wait.over = excess(app, wait.ask)
            if wait.over is None:
                break
        return wait

    def allows(self, pod: Pod) -> bool:
        """For a pod that is neither placed nor held for."""
        app = self.ledger.application_of.get(pod.uid)
        return app is None or excess(app, pod.shape.requests.amounts) is None

    def admitted(self, wait: Wait, one_by_one: bool) -> list[QueuedUnit]:
        """The needed members, and the further ones that quota allows: each alone, or all with them."""
        if one_by_one and not wait.is_held:
            wait.untried = {each for each in wait.further if not self.allows(each.pod)}
            return [*wait.needed, *[each for each in wait.further if each not in wait.untried]]
        admitted, ask = list(wait.needed), dict(wait.ask)
        for member in () if wait.is_held else wait.further:
            more = dict(ask)
            add(more, member.pod.shape.requests.amounts, 1)
            if excess(wait.app, tuple(more.items())) is None:
                admitted.append(member)
                ask = more
        return admitted

    def take_back(
        self, wait: Wait, priority: int, clear: Callable[[Rights], Clearing | None], now: float
    ) -> Clearing | None:
        """Looks for lawful victims. For use inside a trial that has let go of the asker's own room."""
        wait.remark = ""
        if not self._may_evict(wait):
            return None
        early = now < self._ripe_at(wait)
        alike = None if wait.entry.is_gang else (wait.entry.pod.shape, wait.app.kinship, early)
        if self._fruitless_at != self._cluster.version:
            self._fruitless.clear()
        elif alike in self._fruitless:
            wait.remark = self._fruitless[alike]
            return None

        def search(laws: ReclaimPolicy) -> Clearing | None:
            below = NO_PODS if laws.entitled else priority
            rights = Rights(below, wait.entry.pod.shape.gang, laws=laws, asked=wait.ask)
            found = clear(rights) if self._has_victims(laws) else None
            # The search kept to the laws step by step. Nobody is evicted on its word alone.
            return found if found and laws.permit(found[1]) else None

        laws = ReclaimPolicy(self.ledger, wait.app, priority, wait.total, wait.over, reclaims=True)
        found = search(laws)
        wait.remark = _remark(wait, laws, found is not None)
        if found and early and laws.entitled:
            found = search(
                ReclaimPolicy(self.ledger, wait.app, priority, wait.total, wait.over, reclaims=False)
            )
        self._fruitless_at = self._cluster.version
        if alike and not found:
            self._fruitless[alike] = wait.remark
        return found

    def file(self, wait: Wait, verdict: str, replaced: Sequence[Pod], now: float) -> list[Report]:
        """After the entry has been parked. `verdict` says why no node takes it, if nodes were asked."""
        wait.verdict = verdict
        if any(each.pod.uid in self._cluster.holds for each in wait.needed) or wait.ask != wait.total:
            # Its nominations have just been made, kept or lost.
            wait.ask = self._amounts([each.pod for each in wait.needed], replaced, wait.total)[1]
        group = self._pending.room.group_of.get(wait.entry)
        if group and (wait.entry.victims or self._could_ever_evict(wait)):
            before, ripe_at = self._hopes.get(group), self._ripe_at(wait)
            if before is None or wait.entry is (group.scout or group.first) or group.nominated:
                interval = min(2 * before.interval, _MAX_ROUSE_SECONDS) if before else _ROUSE_SECONDS
                self._hopes[group] = _Hope(now, self._pending.reviews, now < ripe_at, interval)
                self._due = min(self._due, ripe_at if now < ripe_at else math.inf)
        return (self.waits.refile if wait.entry.is_gang else self.waits.file)(wait, now)

    def _orders(self, app: Application, members: list[QueuedUnit], need: int) -> Iterable[list[QueuedUnit]]:
        """Nominees first, and then the cheapest first in each limited resource."""
        if need == len(members):
            return [members]
        members = sorted(members, key=lambda each: each.pod.uid not in self._cluster.holds)
        names = {name: None for account in app.limited for name, _ in account.bounds.max}
        return [members, *[sorted(members, key=_amount_of(name)) for name in names]]

    def _amounts(
        self, pods: list[Pod], replaced: Sequence[Pod], at_least: Amounts
    ) -> tuple[Amounts, Amounts]:
        cluster = self._cluster
        if len(pods) == 1 and not (replaced or at_least or pods[0].uid in cluster.holds):
            return pods[0].shape.requests.amounts, pods[0].shape.requests.amounts
        total: Totals = {}
        for pod in pods:
            add(total, pod.shape.requests.amounts if pod.uid in self.ledger.application_of else (), 1)
        total |= {name: max(total.get(name, 0), amount) for name, amount in at_least}
        ask = dict(total)
        for pod in replaced:
            add(ask, pod.shape.requests.amounts, -1)
        ask = {name: amount for name, amount in ask.items() if amount > 0}
        # A zero stays, since a nominee must still wait while its victims keep the queue over its limit.
        for pod in filter(cluster.nominated_node, pods):
            ask = {name: max(amount - pod.shape.requests.amount(name), 0) for name, amount in ask.items()}
        return tuple(sorted(total.items())), tuple(sorted(ask.items()))

    def _may_evict(self, wait: Wait) -> bool:
        helps = wait.over is None or wait.over.yields_to_evictions
        return self.ledger.tree.config.preemption and helps and not wait.refusal

    def _could_ever_evict(self, wait: Wait) -> bool:
        guaranteed = (each.bounds.guaranteed for each in wait.app.queue.lineage)
        willing = all(each.pod.shape.may_preempt for each in wait.needed)
        allowed = self.ledger.tree.config.preemption and willing and not wait.refusal
        return allowed and (any(guaranteed) or self._outranks_somebody(wait.priority))

    def _outranks_somebody(self, priority: int) -> bool:
        table = self._cluster.nodes
        return bool((table.present & (table.lowest_priority < priority)).any())

    def _has_victims(self, laws: ReclaimPolicy) -> bool:
        strong = bool(laws.entitled or self._outranks_somebody(laws.priority))
        return strong and laws.has_victims(self._donors.current())

    def _ripe_at(self, wait: Wait) -> float:
        # Creation times are rounded down to seconds.
        since = min(min(each.pod.created + 1, each.queued_at) for each in wait.needed)
        return since + wait.app.queue.spec.policy.reclaim_delay

    def _rouse(self, now: float) -> None:
        """Who may be evicted depends on every queue's usage, so no hint can tell when that changes."""
        pending, has_victims = self._pending, dict[Hashable, bool]()
        self._due, self._roused_at, self._roused_reviews = math.inf, now, pending.reviews
        for group, hope in list(self._hopes.items()):
            if not group.entries:
                del self._hopes[group]
                continue
            wait = self.waits.of.get(group.scout or group.first)
            if wait is None:
                continue
            due = self._ripe_at(wait) if hope.early else math.inf
            due = min(due, hope.at + hope.interval) if hope.reviews != pending.reviews else due
            if due <= now:
                hope.at, hope.reviews, hope.early = now, pending.reviews, now < self._ripe_at(wait)
                due = self._ripe_at(wait) if hope.early else math.inf
                key = wait.app.kinship, wait.ask, wait.priority
                if key not in has_victims:
                    has_victims[key] = self._sees_victims(wait)
                self._retry(group, has_victims[key], now)
            self._due = min(self._due, due)

    def _sees_victims(self, wait: Wait) -> bool:
        over, priority = excess(wait.app, wait.ask), wait.priority
        helps = over is None or over.yields_to_evictions
        return helps and self._has_victims(
            ReclaimPolicy(self.ledger, wait.app, priority, wait.ask, over, True)
        )

    def _retry(self, group: Group, sees_victims: bool, now: float) -> None:
        for entry in list(group.entries) if group.nominated else [group.scout or group.first]:
            if entry.place is not SubQueue.UNSCHEDULABLE:
                continue
            if entry.victims:
                # If it still waits once its victims have gone, it must choose again or let go.
                if not self._cluster.any_leaving(entry.victims):
                    self._pending.queue.retry(entry, now, "VictimsLeft")
            elif sees_victims:
                group.scout = group.scout or entry
                self._pending.queue.retry(entry, now, "VictimsPossible")


def _amount_of(resource: str) -> Callable[[QueuedUnit], int]:
    return lambda entry: entry.pod.shape.requests.amount(resource)


def _remark(wait: Wait, laws: ReclaimPolicy, possible: bool) -> str:
    leaf = wait.app.queue
    if laws.entitled and possible:
        delay = f"{leaf.spec.policy.reclaim_delay:g}s"
        return f" Queue {laws.entitled.path} is under its guarantee, and takes room back after {delay}."
    if laws.entitled:
        return (
            f" Queue {laws.entitled.path} is under its guarantee, but cannot take room back: no victims would"
            " be enough that are of no higher priority, within reach, and leave their own queues at their"
            " guarantees."
        )
    under = all(leaf.staying(name) < amount for name, amount in leaf.bounds.guaranteed)
    if under and fits_guarantee(leaf, wait.total) is False:
        return f" Queue {leaf.path} takes no room back for it, since that would pass the queue's guarantee."
    return ""
