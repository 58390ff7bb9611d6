"""KAI's Queues."""

import math
from collections.abc import Sequence

from berth.dialects.convert.draft import WEIGHT, Draft, DraftQueue
from berth.dialects.dialect import Foreign
from berth.model.base import Wire
from berth.model.kinds import Kind
from berth.model.resources import CPU, MEMORY

_DEFAULT_PRIORITY = 100
_LIGHTEST, _HEAVIEST = 0.001, 1_000_000


class _Share(Wire):
    """Below 0 is unlimited."""

    quota: float = 0
    limit: float = 0
    over_quota_weight: float = 0


class _Resources(Wire):
    gpu: _Share = _Share()
    cpu: _Share = _Share()
    memory: _Share = _Share()


class _Spec(Wire):
    parent_queue: str = ""
    priority: int = _DEFAULT_PRIORITY
    resources: _Resources = _Resources()
    preempt_min_runtime: str = ""
    reclaim_min_runtime: str = ""


class Queue(Foreign):
    spec: _Spec = _Spec()


QUEUES = Kind(
    Queue, "scheduling.run.ai/v2", "queues", namespaced=False, optional=True, needs_extra_rights=True
)


def draft_of(queues: Sequence[Queue]) -> Draft:
    draft, given = Draft(), {each.key: each for each in queues}
    drafts = {name: _queue(draft, each) for name, each in sorted(given.items())}
    for name, each in given.items():
        if each.spec.parent_queue not in ("", *given):
            draft.lose("Queue", name, f"its parent {each.spec.parent_queue}, which is not among the objects")
    draft.plant({each: drafts.get(given[name].spec.parent_queue) for name, each in drafts.items()})
    return draft


def _queue(draft: Draft, queue: Queue) -> DraftQueue:
    made, spec = DraftQueue("Queue", queue.key), queue.spec
    resources, lost = spec.resources, dict[str, object]()
    # KAI counts millicores and megabytes.
    shares = {
        "nvidia.com/gpu": (resources.gpu, 1),
        CPU: (resources.cpu, 1),
        MEMORY: (resources.memory, 10**6),
    }
    for name, (share, unit) in shares.items():
        if share.limit >= 0:
            made.max[name] = math.ceil(share.limit * unit)
        if (quota := share.limit if share.quota < 0 else share.quota) > 0:
            made.guaranteed[name] = math.floor(quota * unit)
        lost[f"its unlimited quota of {name}, which is now no guarantee"] = (
            share.quota < 0 and share.limit < 0
        )
        lost[f"a fraction of {name}"] = any(each * unit % 1 for each in (share.quota, share.limit))
    weight = resources.gpu.over_quota_weight
    if (kept := min(max(weight, _LIGHTEST), _HEAVIEST)) != 1:
        made.properties[WEIGHT] = f"{kept:.3f}".rstrip("0").rstrip(".")
    made.set_priority(spec.priority - _DEFAULT_PRIORITY)
    lost["an overQuotaWeight of 0 (it borrows last, and not never)"] = weight <= 0
    lost["overQuotaWeight for cpu and memory (that of GPUs counts for all)"] = any(
        each.over_quota_weight != weight and each.quota >= 0 for each in (resources.cpu, resources.memory)
    )
    lost["minimum runtimes (--min-runtime is for all queues)"] = (
        spec.preempt_min_runtime or spec.reclaim_min_runtime
    )
    for what in [what for what, is_set in lost.items() if is_set]:
        draft.lose("Queue", queue.key, what)
    return made
