"""Finds the gangs that are partly within their queue's guarantee, and partly beyond it."""

from collections.abc import Callable, Iterator

from berth.model.pod import Pod
from berth.model.resources import PODS
from berth.quota.accounts import Queue
from berth.quota.amounts import Totals, add, is_device
from berth.quota.ledger import Ledger
from berth.quota.tariff import ClaimItem
from berth.state.cluster import Cluster


def borrowers(ledger: Ledger, queue: Queue, may_straddle: Callable[[Queue], bool]) -> set[str]:
    """The UIDs of the gangs that straddle, and of all that is wholly beyond. Empty if no gang straddles.

    The oldest work fills the guarantee first. What has taken room back was within its guarantee then, and
    nothing later can push it out, so two queues never evict each other in turns.
    """
    guaranteed, cluster = dict(queue.bounds.guaranteed), ledger.tariff.cluster
    if not cluster.gangs.placed or all(queue.staying(name) <= amount for name, amount in guaranteed.items()):
        return set()
    filled, claims, found, straddles = Totals(), set[ClaimItem](), set[str](), False
    for lot in _lots(ledger, queue):
        before, bills = dict(filled), [ledger.bill_of(pod) for pod in lot]
        fresh = {item for bill in bills for item in bill.claims} - claims
        claims |= fresh
        add(filled, [*[each for bill in bills for each in bill.own], *[item[1:] for item in fresh]], 1)
        used = [name for name in guaranteed if filled.get(name, 0) > before.get(name, 0)]
        devices = list(filter(is_device, used))
        over = [name for name in devices or used if filled[name] > guaranteed[name]]
        if used and (not over or len(over) < len(devices)):
            continue
        if any(before.get(name, 0) < guaranteed[name] for name in over):
            leaf, gang = ledger.leaf_of(lot[0]), lot[0].shape.gang
            if not (leaf and may_straddle(leaf) and _is_minimum(cluster, lot)):
                continue
            lot, straddles = cluster.gangs.standing(gang, cluster.evicting), True
        found.update(pod.uid for pod in lot)
    return found if straddles else set()


def _lots(ledger: Ledger, queue: Queue) -> list[list[Pod]]:
    """The pods that can only go together, the oldest first. A gang's surplus members go alone."""
    cluster = ledger.tariff.cluster
    pods = [pod for pod in ledger.pods_using(queue, PODS) if not cluster.any_leaving([pod.uid])]
    gangs: dict[str, list[Pod]] = {}
    for pod in pods:
        gangs.setdefault(pod.shape.gang, []).append(pod)
    lots = [[pod] for pod in gangs.pop("", ())]
    lots = [*[lot for key, members in gangs.items() for lot in _split(cluster, key, members)], *lots]
    began = cluster.timeline.began
    return sorted(
        lots, key=lambda lot: (min(map(began, lot)), len(lot) == 1, min(pod.created for pod in lot))
    )


def _split(cluster: Cluster, gang: str, members: list[Pod]) -> Iterator[list[Pod]]:
    spare, minimum, surplus = cluster.gangs.surplus(gang, cluster.evicting), list[Pod](), list[Pod]()
    for pod in sorted(members, key=lambda pod: (pod.shape.rank, cluster.timeline.began(pod)), reverse=True):
        spare[pod.shape.role] -= 1
        (surplus if spare[pod.shape.role] >= 0 else minimum).append(pod)
    yield from filter(None, [minimum, *[[pod] for pod in reversed(surplus)]])


def _is_minimum(cluster: Cluster, lot: list[Pod]) -> bool:
    shape = lot[0].shape
    return len(lot) > 1 or bool(
        shape.gang and cluster.gangs.surplus(shape.gang, cluster.evicting)[shape.role] < 1
    )
