"""The list of dialects."""

from berth.dialects import labels, placement
from berth.dialects.coscheduling import Coscheduling
from berth.dialects.dialect import Dialect
from berth.dialects.elastic_quota import ElasticQuota, ElasticQuotas
from berth.dialects.finished import FinishedMember
from berth.dialects.formats import Formats
from berth.dialects.inferred import inference
from berth.dialects.inferred.inference import Inference
from berth.dialects.placement import Placement
from berth.dialects.unhonoured import ForeignQueues, Unhonoured
from berth.dialects.upstream import Upstream
from berth.dialects.volcano.groups import VolcanoGroups
from berth.dialects.volcano.handshake import VolcanoHandshake
from berth.dialects.volcano.objects import Queue
from berth.dialects.volcano.queues import VolcanoQueues
from berth.dialects.yunikorn_pods import FileQueues, TaskGroups
from berth.model.base import ApiObject
from berth.model.kinds import Kind

_QUEUES: dict[str, type[Dialect]] = {"": FileQueues, "volcano": VolcanoQueues, "elastic-quota": ElasticQuotas}


def dialects_for(formats: Formats, has_queues: bool = True) -> list[type[Dialect]]:
    """In the order in which they read a pod. Its gang is that of the first that finds one."""
    wanted: dict[type[Dialect], bool] = {
        Coscheduling: True,
        TaskGroups: True,
        VolcanoGroups: True,
        Upstream: True,
        Inference: formats.infer_gangs,
        Placement: True,
        ForeignQueues: True,
        _QUEUES[formats.queues_from]: has_queues,
        VolcanoHandshake: formats.volcano_status,
        Unhonoured: True,
    }
    return [dialect for dialect, is_wanted in wanted.items() if is_wanted]


def kinds_for(formats: Formats) -> tuple[Kind, ...]:
    """Where two dialects follow one type, the later follows more of it."""
    return tuple({kind.type: kind for each in dialects_for(formats) for kind in each.kinds}.values())


#: For each kind of queue: the `queues_from` that reads it, and what to say if that is not set.
QUEUE_KINDS: dict[type[ApiObject], tuple[str, str]] = {
    Queue: ("volcano", "Volcano's Queues, without --queues-from=volcano"),
    ElasticQuota: ("elastic-quota", "ElasticQuotas, without a profile that enables CapacityScheduling"),
}
_ALL = [*dialects_for(Formats(infer_gangs=True, volcano_status=True)), *_QUEUES.values()]
#: Every kind that a dialect may follow, but for finished pods.
DIALECT_KINDS = tuple({kind: None for each in _ALL for kind in each.kinds if kind.type is not FinishedMember})
#: The labels and annotations that dialects read, beyond YuniKorn's for queues and Berth's own for time.
DIALECT_KEYS = frozenset(
    {
        *[mark for each in _ALL for mark in each.marks],
        *placement.ANNOTATIONS,
        *inference.ANNOTATIONS,
        *labels.ROLES,
        *labels.REPLICAS,
        *labels.INDEXES,
        labels.KUEUE_WORKLOAD,
    }
)
