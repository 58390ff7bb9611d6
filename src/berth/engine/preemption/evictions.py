"""A plan's victims. No gang is left below its minimum, and all that can be spared are."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import starmap

from berth.engine.actions import Cause, Evict
from berth.engine.preemption.cost import Damage
from berth.engine.preemption.policy import VictimPolicy
from berth.model.pod import Pod
from berth.state.cluster import Cluster


def evict_unasked(cluster: Cluster, victims: Sequence[Pod], cause: Cause) -> list[Evict]:
    """For a cause that has no asker. A victim that survives is no longer `evicting`, and nothing retries."""
    evicted = [each for each in victims if not (each.placeholder or cluster.any_leaving([each.uid]))]
    for victim in victims:
        cluster.set_evicting(victim.uid, True)
    return [Evict(evicted[0], cluster.placed[evicted[0].uid].name, evicted, cause)] if evicted else []


@dataclass(frozen=True, eq=False)
class _Lot:
    """Victims that go or stay together."""

    #: Each one's node.
    nodes: dict[Pod, str]
    #: They are a whole gang, or its leader.
    is_dear: bool


class Evictions:
    """Takes victims off their nodes. For use inside a trial, and undone with it."""

    def __init__(self, cluster: Cluster, policy: VictimPolicy) -> None:
        #: Rises when victims are taken that change what others cost.
        self.epoch = 0
        self._cluster = cluster
        self._policy = policy
        self._lots: list[_Lot] = []
        self._spent: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._lots)

    @property
    def victims(self) -> list[Pod]:
        return [pod for lot in self._lots for pod in lot.nodes]

    @property
    def harms_gangs(self) -> bool:
        return any(lot.is_dear for lot in self._lots)

    def damage(self) -> Damage:
        """For further victims."""
        return Damage(self._cluster, self._policy, self._spent)

    def take(self, victims: Sequence[Pod]) -> None:
        damage, lots = self.damage(), self._lots
        self._cluster.on_undo(partial(self._set, lots, self._spent))
        if not (self._cluster.budgets.by_key or any(pod.shape.gang for pod in victims)):
            self._lots = lots + [_Lot(self._remove([pod]), False) for pod in victims]
            return
        everyone, leaders = damage.completed(victims), set(filter(damage.leads, victims))
        drawn = Counter(budget.key for pod in everyone for budget in self._cluster.budgets.spent_by(pod))
        self.epoch += bool(drawn) or any(map(damage.gang_of, victims))
        for gang in damage.broken_by(victims):
            # Surplus members that were taken earlier now share the fate of the rest.
            earlier = [lot for lot in lots if next(iter(lot.nodes)).shape.gang == gang.standing[0].shape.gang]
            nodes = {pod: node for lot in earlier for pod, node in lot.nodes.items()}
            lots = [
                *[lot for lot in lots if lot not in earlier],
                _Lot(nodes | self._remove(gang.standing), True),
            ]
        singles = [pod for pod in victims if pod.uid in self._cluster.placed]
        self._set(lots + [_Lot(self._remove([pod]), pod in leaders) for pod in singles], self._spent + drawn)

    def spare(
        self,
        still_fits: Callable[[list[Pod]], bool],
        may_return: Callable[[Pod, str], bool] = lambda pod, node: True,
    ) -> None:
        """Brings back each lot, the dearest first, for which `still_fits` holds with it back.

        `may_return` is a quick test of one victim and its node, which rules most out without a trial.
        """
        cluster, spared = self._cluster, set()
        hopeful = [lot for lot in self._lots if all(starmap(may_return, lot.nodes.items()))]
        for lot in sorted(hopeful, key=self._expendability):
            with cluster.trial() as trial:
                for pod, node in lot.nodes.items():
                    cluster.place(pod, node)
                if still_fits(list(lot.nodes)):
                    trial.keep()
                    spared.add(lot)
        self._lots = [lot for lot in self._lots if lot not in spared]

    def _set(self, lots: list[_Lot], spent: Counter[str]) -> None:
        self._lots, self._spent = lots, spent

    def _expendability(self, lot: _Lot) -> tuple[float, ...]:
        """In the order of the cost."""
        pods, cluster = lot.nodes, self._cluster
        leaving = all(pod.terminating or pod.uid in cluster.evicting for pod in pods)
        budgets = (budget for pod in pods for budget in cluster.budgets.spent_by(pod))
        overdraws = any(self._spent[budget.key] > budget.allowed for budget in budgets)
        violates = overdraws or any(map(self._policy.is_last_choice, pods))
        top, started = min((-self._policy.severity(pod), pod.started) for pod in pods)
        return leaving, not violates, not lot.is_dear, top, -len(pods), started

    def _remove(self, pods: Sequence[Pod]) -> dict[Pod, str]:
        nodes = {pod: self._cluster.placed[pod.uid].name for pod in pods}
        for pod in pods:
            self._cluster.remove(pod.uid)
        return nodes
