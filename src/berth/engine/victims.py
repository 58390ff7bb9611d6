"""Completes a set of victims so that no gang is left below its minimum, and spares all that it then can."""

from collections import Counter
from collections.abc import Callable
from itertools import chain

from berth.model.pod import Pod
from berth.quota.reclaim_policy import ReclaimPolicy
from berth.state.cluster import Cluster


class Evictions:
    """Takes victims off their nodes. For use inside a trial."""

    def __init__(self, cluster: Cluster, laws: ReclaimPolicy | None = None) -> None:
        self._cluster = cluster
        self._laws = laws
        #: Each victim's node. Those in one unit go or stay together.
        self._units: list[dict[Pod, str]] = []

    def __len__(self) -> int:
        return len(self._units)

    @property
    def victims(self) -> list[Pod]:
        return [pod for unit in self._units for pod in unit]

    def completed(self, victims: list[Pod]) -> list[Pod]:
        """With the other members of the gangs that they would break."""
        return list({pod.uid: pod for pod in chain(victims, *self._broken_by(victims).values())}.values())

    def take(self, victims: list[Pod], keep_gangs_whole: bool = True) -> None:
        cluster = self._cluster
        for gang, standing in self._broken_by(victims).items() if keep_gangs_whole else ():
            # Surplus members that were taken earlier now share the fate of the rest.
            earlier = [unit for unit in self._units if next(iter(unit)).shape.gang == gang]
            self._units = [unit for unit in self._units if unit not in earlier]
            self._units.append(
                {pod: node for unit in earlier for pod, node in unit.items()} | self._remove(standing)
            )
        self._units += [self._remove([pod]) for pod in victims if pod.uid in cluster.placed]

    def spare(self, still_fits: Callable[[list[Pod]], bool]) -> None:
        """Brings back each unit, the most important first, for which `still_fits` holds with it back."""
        cluster = self._cluster
        for unit in sorted(self._units, key=self._expendability):
            with cluster.trial() as trial:
                for pod, node in unit.items():
                    cluster.place(pod, node)
                if still_fits(list(unit)):
                    trial.keep()
                    self._units.remove(unit)

    def _expendability(self, unit: dict[Pod, str]) -> tuple[int, ...]:
        by_rank = -max(pod.shape.priority for pod in unit), -len(unit)
        if self._laws is None:
            return by_rank
        leaving = all(pod.terminating or pod.uid in self._cluster.evicting for pod in unit)
        return leaving, not any(map(self._laws.ledger.is_last_choice, unit)), *by_rank

    def _broken_by(self, victims: list[Pod]) -> dict[str, list[Pod]]:
        """The standing members of each gang that would fall below its minimum."""
        gangs, evicting = self._cluster.gangs, self._cluster.evicting
        losses = Counter(
            (pod.shape.gang, pod.shape.role)
            for pod in victims
            if pod.shape.gang and not (pod.terminating or pod.uid in evicting)
        )
        broken = [gang for (gang, role), lost in losses.items() if lost > gangs.surplus(gang, evicting)[role]]
        return {gang: gangs.standing(gang, evicting) for gang in broken}

    def _remove(self, pods: list[Pod]) -> dict[Pod, str]:
        nodes = {pod: self._cluster.placed[pod.uid].name for pod in pods}
        for pod in pods:
            self._cluster.remove(pod.uid)
        return nodes
