"""Searches for victims that free enough and that a policy permits together, when the obvious ones are not."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, groupby

from berth.engine.preemption.cost import Damage
from berth.model.pod import Pod
from berth.quota.amounts import Amount
from berth.quota.reclaim_policy import Losses

#: How many dead ends one try at a plan may meet.
MAX_DEAD_ENDS = 2048


class Cover:
    def __init__(self) -> None:
        self._patience = MAX_DEAD_ENDS

    def find(
        self,
        damage: Damage,
        pods: Sequence[Pod],
        lacking: Mapping[str, Amount],
        works: Callable[[list[Pod]], bool],
        frees: Callable[[Pod, str], Amount] = lambda pod, name: pod.shape.requests.amount(name),
    ) -> list[Pod] | None:
        """Depth first, taking the most expendable pods as long as the policy permits it."""
        if self._patience <= 0:
            return None
        pool, policy, quota = _by_expendability(damage, pods), damage.policy, damage.cluster.quota
        still_to_come = {
            name: list(accumulate((frees(pod, name) for pod in pool[::-1]), initial=0))[::-1]
            for name in lacking
        }
        kinds = [
            (quota and quota.leaf_of(p), p.shape.requests, p.shape.claims.devices, p.shape.gang, p.shape.role)
            for p in pool
        ]
        run_ends: list[int] = []
        for _, run in groupby(kinds):
            length = len(list(run))
            run_ends += [len(run_ends) + length] * length
        #: The next pod to consider, how many are chosen before it, what still lacks, and the losses so far.
        untried: list[tuple[int, int, Mapping[str, Amount], Losses]] = [(0, 0, lacking, {})]
        chosen: list[Pod] = []
        while untried and self._patience > 0:
            index, size, lacking, losses = untried.pop()
            if index == len(pool) or any(n > still_to_come[name][index] for name, n in lacking.items()):
                self._patience -= 1
                continue
            pod, more = pool[index], dict(losses)
            # To leave this pod and take an equal one next to it would be the same choice again.
            untried.append((run_ends[index], size, lacking, losses))
            chosen[size:] = [pod]
            if policy.bears(more, pod) and (not pod.shape.gang or policy.permits(damage.completed(chosen))):
                left = {name: n - frees(pod, name) for name, n in lacking.items()}
                if all(n <= 0 for n in left.values()):
                    if works(chosen):
                        return chosen
                    self._patience -= 1
                untried.append((index + 1, size + 1, left, more))
        return None


def _by_expendability(damage: Damage, pods: Sequence[Pod]) -> list[Pod]:
    """Those that may go. A gang's minimum and its leader come after all single pods and all surplus."""
    policy = damage.policy
    pool = sorted(
        filter(policy.may_evict, pods),
        key=lambda pod: (damage.leads(pod), *[-each for each in policy.importance(pod)], -pod.created),
    )
    dear = {*damage.beyond_surplus(pool), *filter(damage.leads, pool)}
    return sorted(pool, key=lambda p: (not policy.is_first_choice(p), damage.is_protected(p), p in dear))
