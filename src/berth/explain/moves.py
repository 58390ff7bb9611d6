"""The move that would make room, if the pods in the way were annotated as movable."""

from dataclasses import dataclass

from msgspec.structs import replace

from berth.explain.case import Suggestion
from berth.explain.edits import Operation, Patch
from berth.model import api
from berth.model.lifetime import MOVABLE
from berth.model.words import listed
from berth.simulate.simulation import Simulation

_ANNOTATE = (Operation(("metadata", "annotations", MOVABLE), "true"),)


@dataclass(frozen=True)
class _PatchInPlace(Patch):
    """For a pod that keeps its node, even one that it has been given only in the simulation."""

    def apply(self, simulation: Simulation) -> None:
        outcome = simulation.outcomes[self.target.key]
        pod = replace(outcome.pod, spec=replace(outcome.pod.spec, node_name=outcome.node or ""))
        simulation.delete(api.Pod, pod.key)
        simulation.store(self._patched(pod)[0])


def suggestions(simulation: Simulation, uid: str) -> list[Suggestion]:
    """None unless moves are turned on."""
    destinations = simulation.view.possible_move(uid)
    pods = [pod for pod in destinations if not pod.movable]
    if not pods:
        return []
    names, nodes = listed(pod.key for pod in pods), listed(dict.fromkeys(destinations[pod] for pod in pods))
    text = f'annotate {names} {MOVABLE}: "true", to have {"them" if len(pods) > 1 else "it"} moved to {nodes}'
    return [Suggestion(text, [_PatchInPlace(simulation.outcomes[pod.uid].pod, _ANNOTATE) for pod in pods])]
