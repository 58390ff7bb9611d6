"""Names the gang whose missing members' room keeps a pod out."""

import numpy as np

from berth.engine.placement.planner import Plan, admitted_by
from berth.state.cluster import Cluster
from berth.state.columns import Ints
from berth.state.selection import Supposition

_MOST_ROWS = 16


def kept_for(cluster: Cluster, plan: Plan, resolvable: Ints) -> str:
    """Empty unless the pod would fit one of the first few such rows without the placeholders there."""
    keepers = cluster.gangs.keepers
    if not keepers:
        return ""
    rows = np.intersect1d(cluster.gangs.kept_rows.rows, resolvable)[:_MOST_ROWS]
    kept = [
        [pod for uid, pod in cluster.nodes.hosts[row].pods.items() if uid in keepers] for row in rows.tolist()
    ]
    if not (pods := [pod for some in kept for pod in some]):
        return ""
    positions = np.repeat(np.arange(len(rows)), list(map(len, kept)))
    without = Supposition(cluster, rows, pods, positions, np.full(len(pods), -1))
    admitted = admitted_by(plan.filters, without, np.ones(len(rows), np.bool_))
    return next(
        (keepers[some[0].uid][0] for some, fits in zip(kept, admitted, strict=True) if some and fits), ""
    )
