"""Whether and when a waiting pod or gang may take room from others, and what it is told about that."""

from dataclasses import dataclass
from enum import Enum, auto

from berth.quota.admission import Request
from berth.quota.donors import Donors
from berth.quota.ledger import Ledger
from berth.quota.limits import excess
from berth.quota.queued import T
from berth.quota.reclaim_policy import ReclaimPolicy, fits_guarantee
from berth.state.cluster import Cluster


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
    if under and fits_guarantee(leaf, request.total) is False:
        return Reclaim(leaf.path, Outlook.PAST_GUARANTEE)
    return None


def ripe_at(request: Request[T]) -> float:
    """When it has waited long enough to take a guarantee back."""
    # Creation times are rounded down to seconds.
    since = min(min(each.pod.created + 1, each.queued_at) for each in request.needed)
    return since + request.app.queue.spec.policy.reclaim_delay


class Reclaimer:
    """Quick answers, which spare most requests a search for victims."""

    def __init__(self, cluster: Cluster, ledger: Ledger) -> None:
        self.donors = Donors(ledger)
        self._cluster = cluster
        self._ledger = ledger

    def policy(self, request: Request[T], priority: int, reclaims: bool) -> ReclaimPolicy:
        return ReclaimPolicy(self._ledger, request.app, priority, request.total, request.over, reclaims)

    def may_evict(self, request: Request[T]) -> bool:
        helps = request.over is None or request.over.yields_to_evictions
        return self._ledger.tree.config.preemption and helps and not request.refusal

    def could_ever_evict(self, request: Request[T]) -> bool:
        guaranteed = (each.bounds.guaranteed for each in request.app.queue.lineage)
        willing = all(each.pod.shape.may_preempt for each in request.needed)
        allowed = self._ledger.tree.config.preemption and willing and not request.refusal
        return allowed and (any(guaranteed) or self._cluster.nodes.has_pods_below(request.priority))

    def has_victims(self, policy: ReclaimPolicy) -> bool:
        strong = bool(policy.entitled or self._cluster.nodes.has_pods_below(policy.priority))
        return strong and policy.has_victims(self.donors.current())

    def sees_victims(self, request: Request[T]) -> bool:
        """As usage stands now, and not as it stood at the request's attempt."""
        over = excess(request.app, request.ask)
        return (over is None or over.yields_to_evictions) and self.has_victims(
            ReclaimPolicy(self._ledger, request.app, request.priority, request.ask, over, reclaims=True)
        )
