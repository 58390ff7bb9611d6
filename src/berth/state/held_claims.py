"""Makes the volumes and devices of some holds count as taken, for the length of another unit's attempt."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from berth.model.storage import PersistentVolumeClaim
from berth.state.assignments import HeldRoom
from berth.state.cluster import Cluster
from berth.state.events import ObjectChanged
from berth.state.steps import BindVolume, ReserveClaim, SelectNode, Step


@contextmanager
def honouring(cluster: Cluster, rooms: Sequence[HeldRoom], priority: float) -> Iterator[None]:
    """`priority` is the most that the asker's counts for meanwhile."""
    steps = {step: room.pod for room in rooms for step in room.steps if not _is_settled(cluster, step)}
    claims = {
        ObjectChanged(type(step.claim), step.claim.key): pod
        for step, pod in steps.items()
        if isinstance(step, BindVolume | SelectNode | ReserveClaim)
    }
    for room in rooms:
        for name in room.pod.shape.claims.volumes:
            claim = cluster.storage.claims.get(name.key)
            if claim and "ReadWriteOncePod" in claim.spec.access_modes:
                claims[ObjectChanged(PersistentVolumeClaim, claim.key)] = room.pod
    outer = cluster.held_claims, cluster.acting_priority
    cluster.held_claims, cluster.acting_priority = claims, priority
    cluster.assume_quietly(steps, 1)
    try:
        yield
    finally:
        cluster.assume_quietly(steps, -1)
        cluster.held_claims, cluster.acting_priority = outer


def _is_settled(cluster: Cluster, step: Step) -> bool:
    """Whether the claim has its volume or its devices already, so that a hold has nothing to keep."""
    devices, storage = cluster.devices, cluster.storage
    if isinstance(step, ReserveClaim):
        claim = devices.claims.get(step.claim.key)
        return claim is None or devices.allocation(claim) is not None
    if isinstance(step, BindVolume | SelectNode):
        wanted = storage.claims.get(step.claim.key)
        return wanted is None or bool(storage.selected_node(wanted) or storage.promised_to(wanted))
    return False
