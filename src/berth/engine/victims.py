"""Completes a set of victims so that no gang is left below its minimum, and spares all that it then can."""

from collections import Counter
from collections.abc import Callable

from berth.model.pod import Pod
from berth.state.cluster import Cluster


class Evictions:
    """Takes victims off their nodes. For use inside a trial."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        #: Each victim's node. Those in one unit go or stay together.
        self._units: list[dict[Pod, str]] = []

    def __len__(self) -> int:
        return len(self._units)

    @property
    def victims(self) -> list[Pod]:
        return [pod for unit in self._units for pod in unit]

    def take(self, victims: list[Pod], keep_gangs_whole: bool = True) -> None:
        cluster = self._cluster
        losses = Counter(
            pod.shape.gang for pod in victims if not (pod.terminating or pod.uid in cluster.doomed)
        )
        for gang, lost in losses.items() if keep_gangs_whole else ():
            standing = cluster.gangs.standing(gang, cluster.doomed)
            if gang and len(standing) - lost < cluster.gangs.minimum(gang):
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
        for unit in sorted(
            self._units, key=lambda each: (-max(pod.shape.priority for pod in each), -len(each))
        ):
            with cluster.trial() as trial:
                for pod, node in unit.items():
                    cluster.place(pod, node)
                if still_fits(list(unit)):
                    trial.keep()
                    self._units.remove(unit)

    def _remove(self, pods: list[Pod]) -> dict[Pod, str]:
        nodes = {pod: self._cluster.placed[pod.uid].name for pod in pods}
        for pod in pods:
            self._cluster.remove(pod.uid)
        return nodes
