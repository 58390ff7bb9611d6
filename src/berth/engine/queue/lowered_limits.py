"""Evicts pods of a queue that has been over its max for too long, where the queues ask for that."""

import math
from collections.abc import Sequence

from berth.engine.actions import Cause, Evict
from berth.engine.preemption.evictions import Evictions, evict_unasked
from berth.engine.preemption.policy import VictimPolicy
from berth.model.pod import Pod
from berth.quota.accounts import Queue
from berth.quota.amounts import amount_in
from berth.quota.ledger import Ledger
from berth.quota.over_max import OverMax, beyond_max
from berth.state.nodes import NO_PODS

#: Seconds. After a change, a queue that is still over its max is looked at again at most this often.
_INTERVAL = 60


class LoweredLimits:
    def __init__(self, ledger: Ledger, over_max: OverMax, min_runtime: float) -> None:
        self._ledger = ledger
        self._cluster = ledger.tariff.cluster
        self._over_max = over_max
        self._min_runtime = min_runtime
        #: When each was last looked at, in which version of the cluster, and when its next pod is old enough.
        self._looks: dict[Queue, tuple[float, int, float]] = {}

    @property
    def due(self) -> float:
        return (
            min(self._times().values(), default=math.inf)
            if self._ledger.tree.config.quota_preemption
            else math.inf
        )

    def evict(self, now: float) -> list[Evict]:
        """The deepest queues first, since their pods may be enough for those above."""
        cluster, times, actions = self._cluster, self._times(), list[Evict]()
        self._looks = {queue: look for queue, look in self._looks.items() if queue in times}
        for queue in sorted(
            [each for each in times if times[each] <= now], key=lambda each: -len(each.lineage)
        ):
            pods = list(
                {pod: None for key in beyond_max(queue) for pod in self._ledger.pods_using(queue, key)}
            )
            ripe = {pod: cluster.timeline.began(pod) + self._min_runtime for pod in pods}
            policy = _BeyondMax(self._ledger, queue, {pod.uid for pod in pods if ripe[pod] > now})
            actions += evict_unasked(cluster, self._victims(queue, pods, policy), Cause.QUOTA)
            self._looks[queue] = (
                now,
                cluster.version,
                min((t for t in ripe.values() if t > now), default=math.inf),
            )
        # A look at one queue is no change to another.
        self._looks |= {
            e: (now, cluster.version, look[2]) for e, look in self._looks.items() if look[0] == now
        }
        return actions

    def _times(self) -> dict[Queue, float]:
        times = {}
        for queue, since in self._over_max.current().items():
            if isinstance(queue, Queue) and (delay := queue.spec.policy.over_max_delay):
                at, version, ripe = self._looks.get(queue, (-math.inf, -1, math.inf))
                again = at + _INTERVAL if version != self._cluster.version else math.inf
                times[queue] = max(since + delay, min(again, ripe))
        return times

    def _victims(self, queue: Queue, pods: list[Pod], policy: VictimPolicy) -> list[Pod]:
        """As far as they can bring it back: single pods before gangs, the weakest and the newest first."""
        cluster, evictions = self._cluster, Evictions(self._cluster, policy)
        damage, began = evictions.damage(), cluster.timeline.began
        pods = sorted(
            filter(policy.may_evict, pods), key=lambda e: (damage.leads(e), e.shape.priority, -began(e))
        )
        vital = damage.beyond_surplus(pods)
        with cluster.trial():
            for pod in sorted(pods, key=lambda each: (damage.is_protected(each), each in vital)):
                amounts = self._ledger.bill_of(pod).amounts
                helps = pod.uid in cluster.placed and any(
                    amount_in(amounts, key) for key in beyond_max(queue)
                )
                if helps and policy.permits(evictions.damage().completed([pod])):
                    evictions.take([pod])
            left = beyond_max(queue)
            evictions.spare(lambda _: beyond_max(queue) == left)
            return evictions.victims


class _BeyondMax(VictimPolicy):
    """No queue is pushed below its guarantee in what is over the max."""

    def __init__(self, ledger: Ledger, queue: Queue, too_young: set[str]) -> None:
        super().__init__(NO_PODS, "", lambda pod: pod.uid in too_young)
        self._ledger = ledger
        self._queue = queue
        self._keys = beyond_max(queue).keys()

    def may_evict(self, pod: Pod) -> bool:
        leaf = self._ledger.leaf_of(pod)
        is_safe = (
            leaf is None
            or leaf.spec.policy.never_victim
            or self._ledger.tariff.cluster.any_leaving([pod.uid])
        )
        return not is_safe and super().may_evict(pod)

    def is_last_choice(self, pod: Pod) -> bool:
        return self._ledger.is_last_choice(pod)

    def permits(self, victims: Sequence[Pod]) -> bool:
        """They are one pod, or one gang, and so in one leaf."""
        leaf, bills = self._ledger.leaf_of(victims[0]), list(map(self._ledger.bill_of, victims))
        return all(map(self.may_evict, victims)) and all(
            queue.staying(key) - lost >= guarantee
            for queue in (leaf.lineage if leaf else ())
            for key, guarantee in queue.bounds.guaranteed
            if self._queue in queue.lineage
            and key in self._keys
            and (lost := sum(amount_in(bill.amounts, key) for bill in bills))
        )
