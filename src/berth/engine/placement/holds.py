"""What is held for others, as a given pod must see it."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import compress

import numpy as np

from berth.engine.placement.planner import Plan, admitted_by
from berth.engine.unit import Unit, owner_of
from berth.model.claims import NO_CLAIMS
from berth.model.pod import Pod
from berth.state.assignments import HeldRoom
from berth.state.cluster import Cluster
from berth.state.columns import Ints
from berth.state.held_claims import honouring
from berth.state.selection import Selection, Supposition

_NOTHING_HELD = nullcontext()


def is_rival(cluster: Cluster, pod: Pod, room: HeldRoom) -> bool:
    """Whether the pod must leave this room alone."""
    if not room.is_nomination and _passes_reservation(cluster, pod):
        return False
    if room.pod.shape.priority >= min(pod.shape.priority, cluster.acting_priority):
        return True
    if not room.is_nomination:
        return False
    own = cluster.holds.get(pod.uid)
    # With its own room on the way, it would only make another's evictions vain. kube-scheduler does that, so
    # it is left as it is between the only pods that kube-scheduler knows: lone ones that have preempted.
    spared = room.pod.shape.gang or room.hold.is_move or cluster.quota
    if spared and own and own.is_nomination and cluster.any_leaving(own.hold.awaited):
        return True
    if cluster.quota is None:
        return False
    # Room that one queue has taken back is safe from all other queues, or its victims would return to it.
    leaves = {cluster.quota.leaf_of(pod), cluster.quota.leaf_of(room.pod)}
    return len(leaves) > 1 and None not in leaves


def _passes_reservation(cluster: Cluster, pod: Pod) -> bool:
    return cluster.timeline.is_backfilling or pod.shape.is_essential


def on_estimate(cluster: Cluster) -> list[Pod]:
    """The placed pods that were let into reserved room on an estimate."""
    placed = cluster.placed
    return [placed[uid].pods[uid] for uid in cluster.timeline.on_estimate if uid in placed]


def own_holds(cluster: Cluster, unit: Unit) -> list[HeldRoom]:
    holds = cluster.holds
    return [holds[pod.uid] for pod in unit.members if pod.uid in holds] if holds else []


def awaits_victims(cluster: Cluster, unit: Unit, usable: Ints | None = None) -> bool:
    """Whether victims are still leaving for a nominee. `usable` are the rows where that could help it."""
    if unit.evicting:
        return True
    rooms = [room for room in own_holds(cluster, unit) if room.is_nomination]
    hosts = {room.host for room in rooms}
    if not hosts or not all(host.node and (usable is None or host.row in usable) for host in hosts):
        return False
    awaited = {uid for hold in {room.hold for room in rooms} for uid in hold.awaited}
    if cluster.any_leaving(awaited):
        return True
    # A victim's devices come free some time after it has gone.
    lingering = any(cluster.devices.still_reserved_for(uid) for uid in awaited if uid not in cluster.placed)
    if lingering and any(uses_claims(cluster, room.pod) for room in rooms):
        return True
    # After a restart, the victims are known only by their conditions.
    pod = rooms[0].pod
    below = math.inf if cluster.quota and cluster.quota.leaf_of(pod) else pod.shape.priority
    leaving = (p for host in hosts for p in host.pods.values() if p.preempted or p.uid in cluster.evicting)
    moved = (p for host in hosts for p in host.pods.values() if p.movable and p.terminating)
    return any(each.shape.priority < below for each in leaving) or any(
        each.shape.priority <= below for each in moved
    )


def rival_holds(
    cluster: Cluster, pod: Pod, rows: Ints, as_stranger: bool = False
) -> tuple[list[HeldRoom], Ints]:
    """The rooms that the pod must leave, and their positions in `rows`.

    `as_stranger` counts the pod's own hold too, to speak for other pods of its shape.
    """
    holds, hosts, priority = cluster.holds, cluster.nodes.hosts, pod.shape.priority
    if len(rows) < len(holds):
        rooms = [holds[uid] for row in rows.tolist() if row < len(hosts) for uid in hosts[row].held]
    else:
        rooms = list(holds.values())
    own = None if as_stranger else holds.get(pod.uid)
    # Spares most holds the full question.
    outranking = math.inf if _passes_reservation(cluster, pod) else priority
    rooms = [
        room
        for room in rooms
        if room is not own and (room.pod.shape.priority >= outranking or is_rival(cluster, pod, room))
    ]
    if not rooms:
        return rooms, rows[:0]
    position_of = np.full(len(cluster.nodes), -1)
    position_of[rows] = np.arange(len(rows))
    positions = position_of[[room.host.row for room in rooms]]
    among = positions >= 0
    return rooms if among.all() else list(compress(rooms, among.tolist())), positions[among]


def with_holds(cluster: Cluster, pod: Pod, rows: Ints, as_stranger: bool = False) -> Supposition | None:
    """The rows with the pods of those rooms added; None if there are none."""
    if not (cluster.holds and len(rows)):
        return None
    rooms, positions = rival_holds(cluster, pod, rows, as_stranger)
    pods = [each.pod for each in rooms]
    return Supposition(cluster, rows, pods, positions, np.ones(len(pods), np.int64)) if pods else None


def uses_claims(cluster: Cluster, pod: Pod) -> bool:
    served = (ask.resource in cluster.devices.class_for for ask in pod.shape.container_asks)
    return pod.shape.claims is not NO_CLAIMS or any(served)


def honouring_holds(cluster: Cluster, unit: Unit, may_backfill: bool = True) -> AbstractContextManager[None]:
    """Meanwhile, rules see the holds as this unit must.

    One that ends in time sees no reservation, nor does one whose guarantee the holder would borrow.
    """
    timeline = cluster.timeline
    if timeline.reservation is None:
        return _honouring_claims(cluster, unit)
    yields_to = timeline.reservation.yields_to
    in_time = may_backfill and timeline.ends_in_time(unit.expected_stay)
    return _beside_reservation(cluster, unit, in_time or bool(yields_to and yields_to(unit.pods)))


@contextmanager
def _beside_reservation(cluster: Cluster, unit: Unit, is_backfilling: bool) -> Iterator[None]:
    timeline = cluster.timeline
    outer, timeline.is_backfilling = timeline.is_backfilling, is_backfilling
    try:
        with _honouring_claims(cluster, unit):
            yield
    finally:
        timeline.is_backfilling = outer


def _honouring_claims(cluster: Cluster, unit: Unit) -> AbstractContextManager[None]:
    """Meanwhile, the volumes and devices that are held against the unit count as taken.

    Room is supposed node by node, but a volume or a device may serve many nodes. Towards holds, all of a
    gang has its lowest member's priority, or two gangs could displace each other for ever. While its own room
    is on the way it has none, or those whose room it took would have evicted in vain.
    """
    if not (cluster.holds and (unit.gang or cluster.holds_with_claims)):
        return _NOTHING_HELD
    weakest = min((*unit.pods, *unit.standing), key=lambda pod: pod.shape.priority)
    priority = -math.inf if unit.gang and awaits_victims(cluster, unit) else weakest.shape.priority
    if not (cluster.holds_with_claims and any(uses_claims(cluster, pod) for pod in unit.pods)):
        return honouring(cluster, (), priority)
    own = {pod.uid for pod in unit.members}
    with honouring(cluster, (), priority):
        others = (room for uid, room in cluster.holds_with_claims.items() if uid not in own)
        rivals = [room for room in others if is_rival(cluster, weakest, room)]
    return honouring(cluster, rivals, priority)


def reserved_for(cluster: Cluster, plan: Plan, among: Ints) -> str:
    """The unit for which room is reserved on one of these rows where the pod would otherwise fit."""
    if not cluster.reserved or cluster.timeline.is_backfilling:
        return ""
    hosts, holds = cluster.nodes.hosts, cluster.holds
    reserved = {
        row: holds[uid].pod
        for row in np.intersect1d(cluster.held_rows.rows, among).tolist()
        for uid in hosts[row].held
        if not holds[uid].is_nomination
    }
    if not reserved:
        return ""
    rows = np.array(list(reserved))
    admitted = rows[admitted_by(plan.filters, Selection(cluster, rows), cluster.nodes.present[rows])]
    return owner_of(reserved[int(admitted[0])]) if len(admitted) else ""
