"""Members that join a gang once it has started. One that cannot be placed holds up no other."""

from collections.abc import Callable
from dataclasses import replace

from berth.engine.placement.evaluator import Evaluator
from berth.engine.placement.search import Search
from berth.engine.unit import Unit
from berth.model.pod import Pod


def placeable_part(evaluator: Evaluator, unit: Unit, allows: Callable[[Pod], bool]) -> Unit:
    """Those of a divisible unit's real pods that can be placed now, or else the whole unit."""
    cluster, able = evaluator.cluster, []
    with cluster.trial():
        search = Search(evaluator, unit, [])
        for pod in [each for each in unit.pods if not each.placeholder]:
            with cluster.trial() as trial:
                cluster.release(pod.uid)
                wishes = {}
                if placeholder := unit.replaced.get(pod.uid):
                    wishes[pod.uid] = cluster.placed[placeholder.uid].row
                    cluster.remove(placeholder.uid)
                if allows(pod) and search.assign_best(pod, wishes):
                    trial.keep()
                    able.append(pod)
    if not able:
        return unit
    replaced = {pod.uid: unit.replaced[pod.uid] for pod in able if pod.uid in unit.replaced}
    standing = [*unit.standing, *[each for uid, each in unit.replaced.items() if uid not in replaced]]
    return replace(unit, pods=able, missing=len(able), replaced=replaced, standing=standing)
