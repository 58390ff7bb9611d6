"""Whom a pod in a queue may evict: by its priority, or to take back its queue's guarantee."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from berth.model.pod import Pod
from berth.model.resources import Amounts, is_extended
from berth.quota.accounts import Application, Queue, Totals
from berth.quota.ledger import Ledger
from berth.quota.limits import Excess, excess
from berth.state.charges import Charge

#: What some victims take from each queue's guaranteed resources.
Losses = dict[tuple[Queue, str], int]


@dataclass(frozen=True, slots=True)
class _Terms:
    """How the asker stands to the pods of one queue."""

    #: Those of a priority below this may go.
    below: float = -math.inf
    #: The queues with guarantees that contain them but not the asker.
    guards: tuple[Queue, ...] = ()


def fits_guarantee(queue: Queue, ask: Amounts) -> bool | None:
    """None if the queue is guaranteed nothing that is asked for."""
    asked = dict(ask)
    fits = [
        queue.used.get(name, 0) - queue.leaving.get(name, 0) + asked[name] <= guarantee
        for name, guarantee in queue.bounds.guaranteed
        if name in asked
    ]
    return all(fits) if fits else None


def has_pods_to_spare(leaf: Queue) -> bool:
    """Whether its own guarantee would let any pod of another queue evict one of its pods."""
    if leaf.leaving or not leaf.bounds.guaranteed:
        return bool(leaf.occupants)
    surplus = _surplus(leaf)
    return any(_spares(surplus, requests.amounts) for _, requests in leaf.occupants)


def _surplus(queue: Queue) -> Totals:
    return {name: queue.staying(name) - amount for name, amount in queue.bounds.guaranteed}


def _spares(surplus: Totals, amounts: Amounts) -> bool:
    """A queue must be over in something that the pod uses, and stay at its guarantee in all else.

    It may be under in cpu or memory already, since few workloads have the proportions of a guarantee.
    """
    used = [(name, amount) for name, amount in amounts if name in surplus]
    short = [name for name, amount in used if surplus[name] < amount]
    return not (short and (len(short) == len(used) or any(surplus[n] >= 0 or is_extended(n) for n in short)))


def priority_outside(queue: Queue, priority: float) -> float:
    policy = queue.spec.policy
    return policy.priority_offset + (0 if policy.priority_fence else priority)


class ReclaimPolicy:
    """Holds for one decision. Victims may be removed on trial while it is in use."""

    def __init__(
        self,
        ledger: Ledger,
        app: Application,
        priority: int,
        ask: Amounts,
        over: Excess | None,
        reclaims: bool,
    ) -> None:
        """`over` is the limit that the ask would pass. Victims outside its queue could not help with that."""
        self.ledger = ledger
        self.app = app
        self.priority = priority
        self._reclaims = reclaims
        #: The queue on whose guarantee the asker may take back, if any.
        self.entitled: Queue | None = None
        #: For each ancestor up to the fence: the asker's priority there, and whether it may take back.
        self._standing: dict[Queue, tuple[float, bool]] = {}
        self._terms: dict[Queue, _Terms] = {}
        self._surplus: dict[Queue, Totals] = {}
        seen, within, guaranteed = float(priority), reclaims, None
        for queue in app.queue.lineage:
            self._standing[queue], self._fence = (seen, bool(within and guaranteed)), queue
            self.entitled = self.entitled or (guaranteed if within else None)
            if queue.spec.policy.preemption_fence or (over and over.account.queue is queue):
                break
            seen, fits = priority_outside(queue, seen), fits_guarantee(queue, ask)
            within, guaranteed = within and fits is not False, guaranteed or (queue if fits else None)

    def extends_to(self, ask: Amounts) -> bool:
        """Whether a further ask, on top of what the trial has placed, is allowed and has the same rights."""
        further = ReclaimPolicy(self.ledger, self.app, self.priority, ask, None, self._reclaims)
        return excess(self.app, ask) is None and further._standing == self._standing

    def has_victims(self, donors: Iterable[Queue]) -> bool:
        """False if no pod at all may be evicted. `donors` are all the leaves that have pods to spare."""
        strangers = self.ledger.strangers
        if self._reaches_strangers and any(
            count and each < self.priority for each, count in strangers.items()
        ):
            return True
        for queue in chain([self.app.queue], donors):
            if queue.occupants:
                terms = self._terms_with(queue)
                for priority, requests in queue.occupants:
                    if priority < terms.below and (queue.leaving or self._can_spare(terms, requests.amounts)):
                        return True
        return False

    def may_evict(self, pod: Pod) -> bool:
        """Taken alone."""
        app = self.ledger.application_of.get(pod.uid)
        if app is None:
            lower = pod.shape.priority < self.priority
            return lower and self._reaches_strangers and not self.ledger.is_exempt(pod)
        terms = self._terms_with(app.queue)
        return pod.shape.priority < terms.below and (
            self.is_leaving(pod) or self._can_spare(terms, pod.shape.requests.amounts)
        )

    def permit(self, victims: Iterable[Pod]) -> bool:
        """Whether these placed pods may all go, on top of those that the trial has removed."""
        losses: Losses = {}
        return all(self.may_evict(pod) and self.bears(losses, pod) for pod in victims)

    def bears(self, losses: Losses, victim: Pod) -> bool:
        """Adds a victim to the losses. False if they then push a queue below its guarantee."""
        app = self.ledger.application_of.get(victim.uid)
        if app is None or self.is_leaving(victim):
            return True
        for queue in self._terms_with(app.queue).guards:
            for name, guarantee in queue.bounds.guaranteed:
                if (amount := victim.shape.requests.amount(name)) and self._surplus[queue][name] >= 0:
                    losses[queue, name] = losses.get((queue, name), 0) + amount
                    if queue.staying(name) - losses[queue, name] < guarantee:
                        return False
        return True

    def is_leaving(self, pod: Pod) -> bool:
        app = self.ledger.application_of.get(pod.uid)
        return app is not None and (pod.uid, Charge.LEAVING) in app.charges

    @property
    def _reaches_strangers(self) -> bool:
        return self._fence is self.ledger.tree.root

    def _can_spare(self, terms: _Terms, amounts: Amounts) -> bool:
        return all(_spares(self._surplus[queue], amounts) for queue in terms.guards)

    def _terms_with(self, leaf: Queue) -> _Terms:
        if leaf not in self._terms:
            terms = self._terms[leaf] = self._compare(leaf)
            for queue in terms.guards:
                if queue not in self._surplus:
                    self._surplus[queue] = _surplus(queue)
        return self._terms[leaf]

    def _compare(self, leaf: Queue) -> _Terms:
        apart = [queue for queue in leaf.lineage if queue not in self.app.queue.lineage]
        common = leaf.lineage[len(apart)]
        if leaf.spec.policy.never_victim or common not in self._standing:
            return _Terms()
        seen, entitled = self._standing[common]
        below = seen + entitled
        for queue in reversed(apart):
            below -= queue.spec.policy.priority_offset
            if queue.spec.policy.priority_fence:
                below = math.inf if below > 0 else -math.inf
        # An offset alone orders queues, and evicts nobody.
        below = below if entitled else min(below, self.priority)
        return _Terms(below, tuple([each for each in apart if each.bounds.guaranteed]))
