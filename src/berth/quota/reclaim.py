"""Whether and when a waiting pod or gang may take room from others, and what it is told about that."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Protocol, TypeVar

from berth.quota.accounts import Queue
from berth.quota.admission import Request
from berth.quota.donors import Donors
from berth.quota.guarantees import fits_guarantee
from berth.quota.ledger import Ledger
from berth.quota.limits import excess
from berth.quota.options import Option, asker_of, confined
from berth.quota.over_max import OverMax
from berth.quota.queued import T
from berth.quota.reclaim_policy import ReclaimPolicy
from berth.state.assignments import Assignment
from berth.state.cluster import Cluster


class _Plan(Protocol):
    @property
    def assignments(self) -> Sequence[Assignment]: ...


P = TypeVar("P", bound=_Plan)


class Outlook(Enum):
    AFTER_DELAY = auto()
    NO_VICTIMS = auto()
    PAST_GUARANTEE = auto()


@dataclass(frozen=True, slots=True)
class Reclaim:
    """What a queue that is under its guarantee does for a pod."""

    queue: str
    outlook: Outlook
    delay: float = 0

    @property
    def sentence(self) -> str:
        if self.outlook is Outlook.AFTER_DELAY:
            return f"Queue {self.queue} is under its guarantee, and takes room back after {self.delay:g}s."
        if self.outlook is Outlook.NO_VICTIMS:
            return (
                f"Queue {self.queue} is under its guarantee, but cannot take room back: no victims would"
                " be enough that are of no higher priority, within reach, and leave their own queues at their"
                " guarantees."
            )
        return f"Queue {self.queue} takes no room back for it, since that would pass the queue's guarantee."


def outlook(request: Request[T], policy: ReclaimPolicy, found_victims: bool) -> Reclaim | None:
    leaf = request.app.queue
    if policy.entitled and found_victims:
        return Reclaim(policy.entitled.path, Outlook.AFTER_DELAY, leaf.spec.policy.reclaim_delay)
    if policy.entitled:
        return Reclaim(policy.entitled.path, Outlook.NO_VICTIMS)
    under = all(leaf.staying(name) < amount for name, amount in leaf.bounds.guaranteed)
    if under and fits_guarantee(leaf, request.options[0].total) is False:
        return Reclaim(leaf.path, Outlook.PAST_GUARANTEE)
    return None


def ripe_at(request: Request[T]) -> float:
    """When it has waited long enough to take a guarantee back."""
    # Creation times are rounded down to seconds.
    since = min([min(each.pod.created + 1, each.queued_at) for each in request.needed])
    return since + request.app.queue.spec.policy.reclaim_delay


class Reclaimer:
    def __init__(self, cluster: Cluster, ledger: Ledger, straddling: bool = False) -> None:
        """`straddling` is for the queues that do not say."""
        self.donors = Donors(ledger, self._may_straddle)
        self.over_max = OverMax(ledger)
        self._cluster = cluster
        self._ledger = ledger
        self._straddling = straddling

    def take_back(
        self, request: Request[T], priority: int, now: float, search: Callable[[ReclaimPolicy], P | None]
    ) -> tuple[P | None, Reclaim | None]:
        """The first plan that a search finds, and what to tell the unit. For use in the attempt's trial."""
        if not self.may_evict(request):
            return None, None
        find = partial(self._find, request, priority, search)
        plan, rules = find(reclaims=True)
        said = outlook(request, rules, plan is not None) if rules else None
        if plan and rules and rules.entitled and now < ripe_at(request):
            plan, _ = find(reclaims=False)
        return plan, said

    def may_evict(self, request: Request[T]) -> bool:
        helps = request.over is None or request.over.yields_to_evictions or len(request.options) > 1
        return self._ledger.tree.config.preemption and helps and not request.refusal

    def could_ever_evict(self, request: Request[T]) -> bool:
        guaranteed = (each.bounds.guaranteed for each in request.app.queue.lineage)
        willing = all(each.pod.shape.may_preempt for each in request.needed)
        allowed = self._ledger.tree.config.preemption and willing and not request.refusal
        return allowed and (any(guaranteed) or self._cluster.nodes.has_pods_below(request.priority))

    def has_victims(self, policy: ReclaimPolicy) -> bool:
        """A quick answer, which spares most requests a search."""
        strong = bool(policy.entitled or self._cluster.nodes.has_pods_below(policy.priority))
        return strong and policy.has_victims(self.donors.current())

    def sees_victims(self, request: Request[T]) -> bool:
        """As usage stands now, and not as it stood at the request's attempt."""
        app, asker = request.app, asker_of(self._ledger, request.app, request.pods)
        overs = {ask: excess(app, ask, asker=asker) for ask in request.asks}
        return any(
            self.has_victims(ReclaimPolicy(self._ledger, app, request.priority, ask, over, True, straddles))
            for ask, over in overs.items()
            if over is None or over.yields_to_evictions
            for straddles in ([None, self._may_straddle] if self._cluster.gangs.placed else [None])
        )

    def _find(
        self, request: Request[T], priority: int, search: Callable[[ReclaimPolicy], P | None], reclaims: bool
    ) -> tuple[P | None, ReclaimPolicy | None]:
        """Without a plan, gives the policy that says most about why."""
        first = None
        for option, rules in self._policies(request, priority, reclaims):
            first = first or rules
            if self.has_victims(rules):
                rules.donor_rows = self.donors.rows()
                with confined(self._ledger, request.app, option):
                    plan = search(rules)
                if plan and rules.holds_for(plan.assignments):
                    return plan, rules
        return None, first

    def _policies(
        self, request: Request[T], priority: int, reclaims: bool
    ) -> Iterator[tuple[Option, ReclaimPolicy]]:
        """Queues over their max are the first choice, and gangs that straddle a guarantee the last."""
        app, owed, over_max = request.app, [], self.over_max.current()
        for option in request.options:
            # The trial has released what was held for the unit, and taken its placeholders away.
            over = (
                request.over if len(request.options) == 1 else excess(app, option.total, asker=request.asker)
            )
            if over is None or over.yields_to_evictions:
                policy = partial(ReclaimPolicy, self._ledger, app, priority, option.total, over, reclaims)
                rules = policy()
                if over_max and rules.entitled:
                    first = policy()
                    first.over_max, first.only_over_max, rules.over_max = over_max, True, over_max
                    yield option, first
                yield option, rules
                owed += [(option, policy)] if rules.entitled and self._cluster.gangs.placed else []
        for option, policy in owed:
            rules = policy(self._may_straddle)
            if rules.meets_straddlers(self.donors.current()):
                yield option, rules

    def _may_straddle(self, leaf: Queue) -> bool:
        said = leaf.spec.policy.straddling
        return self._straddling if said is None else said
