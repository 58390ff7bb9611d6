"""Room held on nodes, as a given pod must see it."""

import numpy as np

from berth.model.pod import Pod
from berth.state.cluster import Cluster
from berth.state.columns import Ints
from berth.state.selection import Supposition


def may_displace(cluster: Cluster, pod: Pod, holder: Pod) -> bool:
    """Room that one queue has taken back is safe from all other queues, or its victims would return to it."""
    if holder.shape.priority >= pod.shape.priority:
        return False
    if cluster.quota is None or not cluster.nominated_node(holder):
        return True
    leaves = {cluster.quota.leaf_of(pod), cluster.quota.leaf_of(holder)}
    return len(leaves) == 1 or None in leaves


def rival_holds(
    cluster: Cluster, pod: Pod, rows: Ints, as_stranger: bool = False
) -> tuple[list[Pod], list[int]]:
    """The pods whose held room this one must leave, and their positions in `rows`.

    `as_stranger` counts the pod's own hold too, to speak for other pods of its shape.
    """
    pods: list[Pod] = []
    positions: list[int] = []
    if not (cluster.holds and len(rows)):
        return pods, positions
    essential, priority, hosts = pod.shape.is_essential, pod.shape.priority, cluster.nodes.hosts
    held = cluster.held_rows.column(len(cluster.nodes))[rows].nonzero()[0]
    for position, row in zip(held.tolist(), rows[held].tolist(), strict=True):
        for uid, other in hosts[row].held.items():
            if (uid == pod.uid and not as_stranger) or (essential and not cluster.nominated_node(other)):
                continue
            if other.shape.priority >= priority or not may_displace(cluster, pod, other):
                pods.append(other)
                positions.append(position)
    return pods, positions


def with_holds(cluster: Cluster, pod: Pod, rows: Ints, as_stranger: bool = False) -> Supposition | None:
    """The rows with those pods added; None if there are none."""
    pods, positions = rival_holds(cluster, pod, rows, as_stranger)
    return (
        Supposition(cluster, rows, pods, np.array(positions), np.ones(len(pods), np.int64)) if pods else None
    )
