"""How a placed pod's node compares with the others, as things stand."""

import numpy as np
from msgspec.structs import replace

from berth.explain.results import NodeScore
from berth.simulate.simulation import Simulation
from berth.state.selection import Selection

_RUNNERS_UP = 4


def scores(simulation: Simulation, uid: str) -> tuple[list[NodeScore], bool]:
    """Its own node and then the best of the others, and whether its own would still take it."""
    view, cluster = simulation.view, simulation.cluster
    host = cluster.placed[uid]
    pod = host.pods[uid]
    if host.node is None:
        return [], False
    if pod.shape.scheduler_name not in view.profiles:
        pod = replace(pod, shape=replace(pod.shape, scheduler_name=next(iter(view.profiles))))
    with simulation.what_if():
        simulation.end(uid, "deleted")
        plan, feasible = view.plan(pod), view.feasible(pod)
        rows = np.union1d(feasible, [host.row])
        columns = {
            plugin.name: weight * column
            for plugin, rule, weight in plan.profile.scorers_for(pod.shape, cluster)
            if (column := rule.scores(Selection(cluster, rows))) is not None
        }
    totals = np.sum([np.zeros(len(rows)), *columns.values()], axis=0)
    order = np.lexsort((-totals, rows != host.row))[: 1 + _RUNNERS_UP]
    return [
        NodeScore(
            cluster.nodes.hosts[rows[position]].name,
            int(totals[position]),
            {name: int(column[position]) for name, column in columns.items()},
        )
        for position in order
    ], host.row in feasible
