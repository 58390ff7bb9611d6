"""Whom a pod in a queue may evict: by its priority, or to take back its queue's guarantee."""

import math
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

from berth.model.pod import Pod
from berth.quota.accounts import Account, Application, Queue
from berth.quota.amounts import Amount, Charges, Totals, amount_in, summed
from berth.quota.guarantees import fits_guarantee, spares, surplus_of
from berth.quota.ledger import Ledger
from berth.quota.limits import Excess, excess
from berth.quota.options import total_of
from berth.quota.over_max import beyond_max
from berth.quota.straddling import borrowers
from berth.state.assignments import Assignment
from berth.state.charges import Charge
from berth.state.columns import Ints, Mask

#: What some victims take from each queue's guaranteed resources, and under a claim's key that it is counted.
Losses = dict[tuple[Queue, str], Amount]
#: Whether a leaf's gangs may be taken when they straddle a guarantee.
MayStraddle = Callable[[Queue], bool]


@dataclass(frozen=True, slots=True)
class _Terms:
    """How the asker stands to the pods of one queue."""

    #: Those of a priority below this may go.
    below: float = -math.inf
    #: The queues with guarantees that contain them but not the asker.
    guards: tuple[Queue, ...] = ()
    #: The asker takes its guarantee back from them.
    is_owed: bool = False


def has_pods_to_spare(leaf: Queue, straddling: bool) -> bool:
    """Whether its own guarantee could let any pod of another queue evict one of its pods."""
    if leaf.leaving or not leaf.bounds.guaranteed:
        return bool(leaf.occupants)
    surplus = surplus_of(leaf)
    straddling = straddling and max(surplus.values()) > 0
    return any((straddling and gang) or spares(leaf, surplus, amounts) for _, amounts, gang in leaf.occupants)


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
        ask: Charges,
        over: Excess | None,
        reclaims: bool,
        may_straddle: MayStraddle | None = None,
    ) -> None:
        """`over` is the limit that the ask would pass. Victims outside its queue could not help with that."""
        self.ledger = ledger
        self.app = app
        self.priority = priority
        #: The limits that are passed already. With `only_over_max`, no pod goes that is not under one.
        self.over_max: Container[Account] = ()
        self.only_over_max = False
        #: The rows where other queues have pods to spare, if they are known.
        self.donor_rows: Mask | None = None
        self._over = over
        self._reclaims = reclaims
        self._may_straddle = may_straddle
        # Once the askers are placed, they ask nothing more of quota.
        self._asked = tuple([(name, 0) for name, _ in ask])
        #: The queue on whose guarantee the asker may take back, if any.
        self.entitled: Queue | None = None
        #: For each ancestor up to the fence: the asker's priority there, and whether it may take back.
        self._standing: dict[Queue, tuple[float, bool]] = {}
        self._terms: dict[Queue, _Terms] = {}
        self._surplus: dict[Queue, Totals] = {}
        #: For the guards that a gang straddles: the pods that may go, whatever that leaves.
        self._borrowers: dict[Queue, set[str]] = {}
        seen, within, guaranteed = float(priority), reclaims, None
        for queue in app.queue.lineage:
            self._standing[queue], self._fence = (seen, bool(within and guaranteed)), queue
            self.entitled = self.entitled or (guaranteed if within else None)
            if queue.spec.policy.preemption_fence or (over and over.account.queue is queue):
                break
            seen, fits = priority_outside(queue, seen), fits_guarantee(queue, ask)
            within, guaranteed = within and fits is not False, guaranteed or (queue if fits else None)

    def extends_to(self, ask: Charges) -> bool:
        """Whether a further ask, on top of what the trial has placed, is allowed and has the same rights."""
        further = ReclaimPolicy(self.ledger, self.app, self.priority, ask, None, self._reclaims)
        return excess(self.app, ask) is None and further._standing == self._standing

    def holds_for(self, assignments: Sequence[Assignment]) -> bool:
        """Whether the asker has the same rights at what its nodes and devices really cost."""
        tariff = self.ledger.tariff
        if not self.entitled or all(tariff.is_plain(each.pod) for each in assignments):
            return True
        total = total_of(self.app, [tariff.bill(each.pod, each.host, each.steps) for each in assignments])
        really = ReclaimPolicy(self.ledger, self.app, self.priority, total, self._over, self._reclaims)
        return really._standing == self._standing

    def overdraft(self) -> tuple[Totals, Sequence[Pod]] | None:
        """With the asker placed: what must still be freed of its quota, and the pods that have it."""
        return overdraft(self.ledger, self.app, self._asked)

    def amount(self, pod: Pod, key: str) -> Amount:
        """At most this is freed when the pod goes."""
        return amount_in(self.ledger.bill_of(pod).amounts, key)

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
                straddled = terms.is_owed and any(map(self._borrowers.get, terms.guards))
                for priority, amounts, _ in queue.occupants:
                    if priority < terms.below and (
                        queue.leaving or straddled or self._spares(terms, amounts)
                    ):
                        return True
        return False

    def may_evict(self, pod: Pod) -> bool:
        """Taken alone."""
        app = self.ledger.application_of.get(pod.uid)
        if app is None:
            lower = pod.shape.priority < self.priority
            return (
                lower and self._reaches_strangers and not (self.only_over_max or self.ledger.is_exempt(pod))
            )
        terms = self._terms_with(app.queue)
        if pod.shape.priority >= terms.below or (self.only_over_max and not self.is_first_choice(pod)):
            return False
        return self.is_leaving(pod) or self._spares(terms, self.ledger.bill_of(pod).amounts, pod.uid)

    def narrow(self, rows: Ints) -> Ints:
        """Without the rows that have neither a donor's pod nor one of a lower priority."""
        if self.donor_rows is None:
            return rows
        weaker = self.ledger.tariff.cluster.nodes.lowest_priority[rows] < self.priority
        return rows[self.donor_rows[rows] | weaker]

    def meets_straddlers(self, donors: Iterable[Queue]) -> bool:
        guards = (self._terms_with(leaf).guards for leaf in donors)
        return any(self._borrowers.get(queue) for each in guards for queue in each)

    def bears(self, losses: Losses, victim: Pod) -> bool:
        """Adds a victim to the losses. False if they then push a queue below its guarantee."""
        app = self.ledger.application_of.get(victim.uid)
        if app is None or self.is_leaving(victim):
            return True
        terms, bill = self._terms_with(app.queue), self.ledger.bill_of(victim)
        for queue in terms.guards:
            if terms.is_owed and self._borrowers.get(queue):
                continue
            counted = [item[1:] for item in bill.claims if (queue, item[0]) not in losses]
            losses |= {(queue, item[0]): 0 for item in bill.claims}
            amounts = summed(bill.own, counted) if counted else bill.own
            for name, guarantee in queue.bounds.guaranteed:
                if (amount := amount_in(amounts, name)) and self._surplus[queue][name] >= 0:
                    losses[queue, name] = losses.get((queue, name), 0) + amount
                    if queue.staying(name) - losses[queue, name] < guarantee:
                        return False
        return True

    def is_first_choice(self, pod: Pod) -> bool:
        """It is on its way out, or uses something of which its queue has more than its max."""
        app = self.ledger.application_of.get(pod.uid) if self.over_max else None
        over = (beyond_max(each) for each in (app.limited if app else ()) if each in self.over_max)
        return self.is_leaving(pod) or any(self.amount(pod, name) for names in over for name in names)

    def is_leaving(self, pod: Pod) -> bool:
        app = self.ledger.application_of.get(pod.uid)
        return app is not None and (pod.uid, Charge.LEAVING) in app.charges

    @property
    def _reaches_strangers(self) -> bool:
        return self._fence is self.ledger.tree.root

    def _spares(self, terms: _Terms, amounts: Charges, uid: str = "") -> bool:
        for queue in terms.guards:
            borrowing = terms.is_owed and self._borrowers.get(queue)
            if not (uid in borrowing if borrowing else spares(queue, self._surplus[queue], amounts)):
                return False
        return True

    def _terms_with(self, leaf: Queue) -> _Terms:
        if leaf not in self._terms:
            terms = self._terms[leaf] = self._compare(leaf)
            for queue in terms.guards:
                if queue not in self._surplus:
                    self._surplus[queue] = surplus_of(queue)
                    if self._may_straddle and terms.is_owed:
                        self._borrowers[queue] = borrowers(self.ledger, queue, self._may_straddle)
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
        if apart and self.app.queue.spec.policy.reclaims_any_priority:
            below = math.inf if entitled else -math.inf
        return _Terms(below, tuple([each for each in apart if each.bounds.guaranteed]), entitled)


def overdraft(ledger: Ledger, app: Application, zeros: Charges) -> tuple[Totals, Sequence[Pod]] | None:
    """By how much a limit on one of these resources is passed, and the pods that count towards it."""
    if (over := excess(app, zeros)) is None:
        return None
    return {over.resource: over.amount}, ledger.pods_using(over.account, over.resource)
