"""What lies within a queue's guarantee, and what is borrowed."""

from berth.model.queues import resource_of
from berth.quota.accounts import Queue
from berth.quota.amounts import Charges, Totals, is_device


def fits_guarantee(queue: Queue, ask: Charges) -> bool | None:
    """None if the queue is guaranteed nothing that is asked for."""
    asked = dict(ask)
    fits = [
        queue.used.get(name, 0) - queue.leaving.get(name, 0) + asked[name] <= guarantee
        for name, guarantee in queue.bounds.guaranteed
        if name in asked
    ]
    return all(fits) and not is_on_another_model(queue, ask) if fits else None


def is_guaranteed(leaf: Queue, ask: Charges) -> bool:
    """Whether the nearest guarantee that concerns the ask covers it."""
    answers = (fits_guarantee(queue, ask) for queue in leaf.lineage)
    return next((each for each in answers if each is not None), False)


def is_on_another_model(queue: Queue, amounts: Charges) -> bool:
    """A queue that is guaranteed a resource only on some models is guaranteed none of it on the others."""
    guaranteed = queue.bounds.guaranteed
    if not (by_model := {resource_of(key) for key, _ in guaranteed if "@" in key}):
        return False
    names = {name for name, amount in amounts if amount}
    return bool(by_model & names - {resource_of(key) for key, _ in guaranteed if key in names})


def surplus_of(queue: Queue) -> Totals:
    return {name: queue.staying(name) - amount for name, amount in queue.bounds.guaranteed}


def spares(queue: Queue, surplus: Totals, amounts: Charges) -> bool:
    """A queue must be over in something that the pod uses, and stay at its guarantee in all else.

    It may be under in cpu or memory already, since few workloads have the proportions of a guarantee.
    """
    used = [(name, amount) for name, amount in amounts if name in surplus]
    if not (short := [name for name, amount in used if surplus[name] < amount]):
        return True
    is_over = len(short) < len(used) or is_on_another_model(queue, amounts)
    return is_over and not any(surplus[name] >= 0 or is_device(name) for name in short)
