"""Whether a gang's nominees can still have the room that victims are leaving for them."""

from collections.abc import Sequence

from berth.engine.placement.search import Search
from berth.engine.placement.topology import domains
from berth.engine.unit import Unit
from berth.state.assignments import HeldRoom


def served(search: Search, unit: Unit, rooms: Sequence[HeldRoom]) -> int:
    """How many of the rooms' pods are placed, or will fit their room once the victims have left."""
    cluster, domain = search.cluster, search.domain
    waiting = [cluster.holds.get(room.pod.uid, room) for room in rooms if room.pod.uid not in cluster.placed]
    with cluster.freeing_devices(unit.pods), cluster.trial():
        # Others' victims too, since those others' holds count.
        beside = [uid for host in {room.host for room in rooms} for uid in host.pods]
        for uid in [*beside, *[uid for hold in {room.hold for room in rooms} for uid in hold.awaited]]:
            if cluster.any_leaving([uid]):
                cluster.remove(uid)
        for room in waiting:
            cluster.release(room.pod.uid)
        standing = cluster.gangs.standing(unit.gang, cluster.evicting)
        search.domain = domains(search, unit.spec, standing)[-1].rule if standing else None
        stranded = sum(search.assign_at(room.pod, room.host.row) is None for room in waiting)
    search.domain = domain
    return len(rooms) - stranded
