"""Volcano's Queues."""

from collections.abc import Sequence

from berth.dialects.convert.draft import WEIGHT, Draft, DraftQueue
from berth.dialects.queue_objects import with_zeros
from berth.dialects.volcano.objects import DEFAULT_QUEUE, ROOT_QUEUE, Queue
from berth.model.base import Metadata, at
from berth.model.resources import amounts_of


def draft_of(queues: Sequence[Queue]) -> Draft:
    draft, given = Draft(), {DEFAULT_QUEUE: Queue(Metadata(name=DEFAULT_QUEUE))} | {e.key: e for e in queues}
    if (root := given.pop(ROOT_QUEUE, None)) and root.spec.capability:
        draft.lose("Queue", ROOT_QUEUE, "capability (the root takes no limit)")
    drafts = {name: _queue(draft, each) for name, each in sorted(given.items())}
    for name, each in given.items():
        if each.spec.parent not in ("", ROOT_QUEUE, *given):
            draft.lose("Queue", name, f"its parent {each.spec.parent}, which is not among the objects")
    draft.plant({each: drafts.get(given[name].spec.parent) for name, each in drafts.items()})
    for name, made in drafts.items():
        made.set_priority(given[name].spec.priority)
        if not (given[name].spec.reclaimable or made.children):
            made.properties["preemption.policy"] = "disabled"
    return draft


def _queue(draft: Draft, queue: Queue) -> DraftQueue:
    spec = queue.spec
    with at(f"Queue {queue.key}"):
        queue.check()
    lost = {
        "that others leave its guarantee idle (it is lent, and taken back)": spec.guarantee.resource,
        f"the state {queue.status.state}": queue.status.state not in ("", "Open"),
        **spec.idle_fields,
    }
    for what in [what for what, is_set in lost.items() if is_set]:
        draft.lose("Queue", queue.key, what)
    deserved, kept = amounts_of(spec.deserved or {}), amounts_of(spec.guarantee.resource or {})
    guaranteed = deserved | {name: max(amount, deserved.get(name, 0)) for name, amount in kept.items()}
    weight = {WEIGHT: str(spec.weight)} if spec.weight > 1 else {}
    return DraftQueue("Queue", queue.key, guaranteed, with_zeros(spec.capability or {}), weight)
