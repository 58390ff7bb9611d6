"""The ElasticQuotas of scheduler-plugins' CapacityScheduling, as a tree of two levels."""

import math
from collections import Counter

from berth.dialects.dialect import Foreign, Reading
from berth.dialects.queue_objects import (
    BY_PATH,
    OPEN_TO_ALL,
    Destination,
    QueueObjects,
    in_order,
    queue_name,
    with_zeros,
)
from berth.model import api
from berth.model.base import InputError, Wire
from berth.model.kinds import Kind
from berth.model.queues import ROOT, Bounds, Policy, QueueConfig, QueueSpec
from berth.model.resources import CPU, EPHEMERAL_STORAGE, MEMORY
from berth.model.shape import DEFAULT_SCHEDULER

_ELASTIC, _UNLIMITED = f"{ROOT}.elastic", f"{ROOT}.unlimited"
#: Where a list leaves one of these out, it is 0.
_ALWAYS_COUNTED = dict.fromkeys((CPU, MEMORY, EPHEMERAL_STORAGE), 0)
_LEAF_POLICY = Policy(reclaim_delay=0, reclaims_any_priority=True, straddling=True)


class _Spec(Wire):
    min: api.ResourceList | None = None
    max: api.ResourceList | None = None


class ElasticQuota(Foreign):
    spec: _Spec = _Spec()

    def amounts(self) -> tuple[dict[str, int], dict[str, int]]:
        """Its minimum and its maximum."""
        most = {} if self.spec.max is None else _ALWAYS_COUNTED | with_zeros(self.spec.max)
        return with_zeros(self.spec.min or {}), most

    def check(self) -> None:
        self.amounts()


ELASTIC_QUOTAS = Kind(
    ElasticQuota, "scheduling.x-k8s.io/v1alpha1", "elasticquotas", optional=True, needs_extra_rights=True
)


class ElasticQuotas(QueueObjects):
    kinds = (ELASTIC_QUOTAS,)
    source = ElasticQuota

    def read(self, reading: Reading) -> None:
        """Whoever bound a pod, it counts against its namespace's quota."""
        spec = reading.pod.spec
        profile = self.view.profiles.get(spec.scheduler_name or DEFAULT_SCHEDULER)
        is_subject = profile.elastic_quota if profile else bool(spec.node_name)
        to = self.store.get(Destination, reading.pod.metadata.namespace) if is_subject else None
        if to or profile:
            self.enrol(reading, to or Destination(_UNLIMITED))

    def build(self) -> tuple[QueueConfig, dict[str, Destination]]:
        quotas: dict[str, tuple[dict[str, int], dict[str, int]]] = {}
        destinations, no_effect = dict[str, Destination](), list[str]()
        for quota in sorted(self.store.all(ElasticQuota).values(), key=_age):
            if (namespace := quota.metadata.namespace) in destinations:
                no_effect.append(f"ElasticQuota {quota.key} (its namespace has an older one)")
                continue
            path, refusal = f"{_ELASTIC}.{queue_name(namespace)}", ""
            try:
                quotas[path] = quota.amounts()
            except InputError as error:
                quotas[path], refusal = ({}, {}), f"ElasticQuota {quota.key}: {error}"
            destinations[namespace] = Destination(path, refusal)
        zeros = _ALWAYS_COUNTED | {name: 0 for least, most in quotas.values() for name in (*least, *most)}
        in_all = Counter(zeros)
        for least, _ in quotas.values():
            in_all.update(least)
        queues = {
            ROOT: QueueSpec(False, submitters=OPEN_TO_ALL),
            _UNLIMITED: QueueSpec(True, policy=_LEAF_POLICY),
        }
        if quotas:
            # Only what another leaves unused of its minimum can be borrowed, and only that is taken back.
            queues[_ELASTIC] = QueueSpec(False, Bounds(max=in_order(in_all)), Policy(preemption_fence=True))
        for path, (least, most) in sorted(quotas.items()):
            queues[path] = QueueSpec(True, Bounds(in_order(zeros | least), in_order(most)), _LEAF_POLICY)
        return QueueConfig(queues, BY_PATH, no_effect=tuple(no_effect)), destinations


def _age(quota: ElasticQuota) -> tuple[float, str]:
    created = quota.metadata.creation_timestamp
    return created.timestamp() if created else math.inf, quota.key
