"""Warns of the marks that Berth knows, and is not set to honour."""

from collections.abc import Iterable

from berth.dialects import labels
from berth.dialects.dialect import Dialect, Reading
from berth.dialects.inferred.parents import Job
from berth.dialects.volcano.groups import QUEUE_NAME
from berth.dialects.yunikorn.metadata import QUEUE
from berth.engine.changes import Change
from berth.model.base import ApiObject
from berth.model.gangs import GANG

KAI_QUEUE, KUEUE_QUEUE = "kai.scheduler/queue", f"{labels.KUEUE}queue-name"
#: With whose each is.
_INFERABLE = {
    labels.JOBSET_NAME: "JobSet",
    labels.LWS_NAME: "LeaderWorkerSet group",
    labels.RAY_CLUSTER: "RayCluster",
    labels.KUBEFLOW_JOB: "Kubeflow job",
    labels.KUEUE_GROUP: "Kueue pod group",
}
_UNREAD_GANGS = {
    "pod-group-name": "KAI's PodGroups",
    "pod-group.scheduling.sigs.k8s.io": "the PodGroups of scheduling.sigs.k8s.io",
    "gang.scheduling.koordinator.sh/name": "Koordinator's gangs",
    "scheduling.volcano.sh/group-name": "that without scheduling.k8s.io/group-name",
}
_REMEDIES = {
    QUEUE_NAME: "--queues-from=volcano",
    KAI_QUEUE: "a leaf of that name in --queues, such as berth queues --convert makes",
    KUEUE_QUEUE: "Kueue, or a leaf of that name in --queues",
}
_FRACTIONS = ("gpu-fraction", "gpu-memory")
_ALONE = "so the pod is scheduled by itself"


class ForeignQueues(Dialect):
    """A leaf of the queue file may have the name that they give."""

    marks = frozenset({KAI_QUEUE, KUEUE_QUEUE})

    def read(self, reading: Reading) -> None:
        pod = reading.pod.metadata
        for label in (KAI_QUEUE,) if labels.is_admitted_by_kueue(pod) else (KAI_QUEUE, KUEUE_QUEUE):
            if label in pod.labels and not reading.foreign_queue:
                reading.foreign_queue, reading.queue_mark = pod.labels[label], label


class Unhonoured(Dialect):
    marks = frozenset({*_INFERABLE, *_UNREAD_GANGS, *_FRACTIONS, GANG, QUEUE})
    #: Only a simulation has Jobs without the flag.
    overhears = (Job,)

    def changed(self, kind: type[ApiObject], key: str, found: ApiObject | None) -> Iterable[Change]:
        if found and found.metadata.annotations.get(GANG) == "true" and not self.formats.infer_gangs:
            self.notices[f"no effect: the annotation {GANG} on a Job, without --infer-gangs"] = None
        return ()

    def read(self, reading: Reading) -> None:
        pod, warn = reading.pod.metadata, reading.warnings.append
        if reading.pod.spec.node_name or not reading.is_ours:
            return
        said = pod.labels | pod.annotations
        if not reading.gang and said.get(GANG) != "false":
            inferable = next((whose for mark, whose in _INFERABLE.items() if mark in said), "")
            if not self.formats.infer_gangs and (inferable or GANG in said):
                warn(f"its {inferable or 'Job'} is a gang only with --infer-gangs, {_ALONE}")
            elif mark := next((each for each in _UNREAD_GANGS if each in said), ""):
                warn(f"it has {mark}, but Berth does not read {_UNREAD_GANGS[mark]}, {_ALONE}")
        if mark := next((each for each in _FRACTIONS if each in pod.annotations), ""):
            warn(f"Berth shares GPUs only through DRA claims, so KAI's {mark} gets the pod no GPU")
        if reading.foreign_queue:
            warn(f"its queue, {reading.foreign_queue}, has no effect without {_REMEDIES[reading.queue_mark]}")
        if QUEUE in said and (self.view.ledger is None or self.formats.queues_from):
            warn(f"its queue, {said[QUEUE]}, has no effect without --queues or --queues-configmap")
