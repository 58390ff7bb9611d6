"""Searches for victims that free enough and break no guarantee, when the obvious ones would."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate, groupby

from berth.engine.preemption import Candidate, Rights
from berth.engine.victims import Evictions
from berth.model.pod import Pod
from berth.model.resources import Amounts
from berth.quota.accounts import Totals
from berth.quota.limits import excess
from berth.quota.reclaim_policy import Losses, ReclaimPolicy
from berth.state.charges import Charge
from berth.state.cluster import Cluster

#: How many dead ends one decision may meet.
MAX_DEAD_ENDS = 2048


class LawfulVictims:
    """For use inside a trial."""

    def __init__(self, cluster: Cluster, rights: Rights, laws: ReclaimPolicy, evictions: Evictions) -> None:
        self._cluster = cluster
        self._gang = rights.gang
        self._laws = laws
        self._evictions = evictions
        self._patience = MAX_DEAD_ENDS

    def on_node(self, candidate: Candidate, takes: Amounts, fits: Callable[[int], bool]) -> Candidate | None:
        """The candidate if its victims are lawful, or else its node with others that are."""
        if self._permits(candidate.victims):
            return candidate
        host = candidate.host

        def fits_without(victims: list[Pod]) -> bool:
            with self._cluster.trial():
                for pod in self._evictions.completed(victims):
                    self._cluster.remove(pod.uid)
                return fits(host.row)

        lacking = {name: amount - host.free(name) for name, amount in takes if amount > host.free(name)}
        victims = self._cover(list(host.pods.values()), lacking, fits_without) if self._patience > 0 else None
        return replace(candidate, victims=victims) if victims else None

    def free_quota(self, asked: Amounts) -> bool:
        """With the asker placed, evicts until it is within its limits on the resources named."""
        placed = self._cluster.placed
        while over := excess(self._laws.app, asked):
            uids = (uid for app in over.account.running for uid, kind in app.charges if kind is Charge.PLACED)
            pods = [placed[uid].pods[uid] for uid in uids]
            pods = [pod for pod in pods if pod.shape.requests.amount(over.resource)]
            if not (victims := self._cover(pods, {over.resource: over.amount}, self._permits)):
                return False
            self._evictions.take(victims)
        return True

    def _permits(self, victims: list[Pod]) -> bool:
        return self._laws.permit(self._evictions.completed(victims))

    def _cover(
        self, pods: list[Pod], lacking: Totals, works: Callable[[list[Pod]], bool]
    ) -> list[Pod] | None:
        """Depth first, taking the most expendable pods as long as that is lawful."""
        pool, ledger = self._by_expendability(pods), self._laws.ledger
        still_to_come = {
            name: list(accumulate((pod.shape.requests.amount(name) for pod in pool[::-1]), initial=0))[::-1]
            for name in lacking
        }
        kinds = [(ledger.leaf_of(pod), pod.shape.requests, pod.shape.gang, pod.shape.role) for pod in pool]
        run_ends: list[int] = []
        for _, run in groupby(kinds):
            length = len(list(run))
            run_ends += [len(run_ends) + length] * length
        #: The next pod to consider, how many are chosen before it, what still lacks, and the losses so far.
        untried: list[tuple[int, int, Totals, Losses]] = [(0, 0, lacking, {})]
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
            if self._laws.bears(more, pod) and (not pod.shape.gang or self._permits(chosen)):
                left = {name: n - pod.shape.requests.amount(name) for name, n in lacking.items()}
                if all(n <= 0 for n in left.values()):
                    if works(chosen):
                        return chosen
                    self._patience -= 1
                untried.append((index + 1, size + 1, left, more))
        return None

    def _by_expendability(self, pods: list[Pod]) -> list[Pod]:
        """Those that may go. A gang's minimum comes after all single pods and all surplus."""
        cluster, laws = self._cluster, self._laws
        pods = [
            pod for pod in pods if not (self._gang and pod.shape.gang == self._gang) and laws.may_evict(pod)
        ]
        pods.sort(key=lambda pod: (pod.shape.priority, -pod.started, -pod.created))
        surplus: dict[str, Counter[str]] = {}
        vital = set()
        for pod in pods:
            if (gang := pod.shape.gang) and not laws.is_leaving(pod):
                if gang not in surplus:
                    surplus[gang] = cluster.gangs.surplus(gang, cluster.evicting)
                surplus[gang][pod.shape.role] -= 1
                vital |= {pod} if surplus[gang][pod.shape.role] < 0 else set()

        def protected(pod: Pod) -> bool:
            return laws.ledger.is_last_choice(pod) or any(
                each.allowed < 1 for each in cluster.budgets.spent_by(pod)
            )

        return sorted(pods, key=lambda pod: (not laws.is_leaving(pod), protected(pod), pod in vital))
