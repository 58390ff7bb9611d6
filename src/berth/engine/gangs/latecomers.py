"""Members that join a described gang once it has started. One that cannot be placed holds up no other."""

from collections.abc import Callable

from berth.engine.gangs.gang import TaskGroupState
from berth.engine.gangs.search import Search
from berth.engine.placement import Placer
from berth.engine.planner import Planner
from berth.model.pod import Pod
from berth.state.cluster import Cluster


def narrow_to_placeable(
    cluster: Cluster,
    planner: Planner,
    placer: Placer,
    task_groups: TaskGroupState,
    members: list[Pod],
    allowed: Callable[[Pod], bool],
) -> None:
    """If some of the members can be placed now, the next attempt is for those alone."""
    able = []
    with cluster.trial():
        search = Search(cluster, planner, placer, [])
        for pod in members:
            with cluster.trial() as trial:
                cluster.let_go(pod.uid)
                wish = None
                if placeholder := task_groups.replaced.get(pod.uid):
                    wish = cluster.placed[placeholder.uid].row
                    cluster.remove(placeholder.uid)
                if allowed(pod) and search.seat_best(pod, wish):
                    trial.keep()
                    able.append(pod.uid)
    if able:
        task_groups.needed = able
        task_groups.replaced = {uid: task_groups.replaced[uid] for uid in able if uid in task_groups.replaced}
