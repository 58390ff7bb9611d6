"""The kinds of object that a simulation reads, from files and from a cluster."""

import dataclasses
from typing import NamedTuple

from berth.dialects import catalog
from berth.dialects.coscheduling import FINISHED_MEMBERS, POD_GROUPS
from berth.dialects.priorities import PRIORITY_CLASSES
from berth.model.base import ApiObject
from berth.model.evictions import EVICTION_EVENTS
from berth.model.jobs import JOB_RETRIES
from berth.model.kinds import KINDS, NODES, PODS, Kind
from berth.simulate import objects
from berth.simulate.workloads import builtin, jobset, kubeflow, leaderworkerset, ray, spark, trainer, volcano
from berth.simulate.workloads.base import Workload

#: Dialects get their priority classes from those that admission reads.
DIALECT_KINDS = tuple(each for each in catalog.DIALECT_KINDS if each != PRIORITY_CLASSES)
#: What admission and the controllers apply to a new pod.
_FOR_NEW_PODS = (
    Kind(objects.PriorityClass, "scheduling.k8s.io/v1", "priorityclasses", namespaced=False),
    Kind(objects.RuntimeClass, "node.k8s.io/v1", "runtimeclasses", namespaced=False),
    Kind(objects.ResourceClaimTemplate, "resource.k8s.io/v1", "resourceclaimtemplates", optional=True),
    Kind(objects.LimitRange, "v1", "limitranges"),
)
TRAINING_RUNTIMES = (
    Kind(
        trainer.TrainingRuntime,
        trainer.API_VERSION,
        "trainingruntimes",
        optional=True,
        needs_extra_rights=True,
    ),
    Kind(
        trainer.ClusterTrainingRuntime,
        trainer.API_VERSION,
        "clustertrainingruntimes",
        namespaced=False,
        optional=True,
        needs_extra_rights=True,
    ),
)
#: These change no decision, so a recording does without them.
EXPLANATION_KINDS = (EVICTION_EVENTS, JOB_RETRIES)
#: What may be read of a live cluster. Nodes and pods are the only kinds that it must let Berth list.
CLUSTER_KINDS = tuple(
    each if each in (NODES, PODS) else dataclasses.replace(each, needs_extra_rights=True)
    for each in (
        *KINDS,
        *DIALECT_KINDS,
        FINISHED_MEMBERS,
        *_FOR_NEW_PODS,
        *TRAINING_RUNTIMES,
    )
)
_BUILT_IN_WORKLOADS: tuple[type[Workload], ...] = (
    builtin.Deployment,
    builtin.ReplicaSet,
    builtin.ReplicationController,
    builtin.StatefulSet,
    builtin.DaemonSet,
    builtin.Job,
)
_OTHER_WORKLOADS: tuple[type[Workload], ...] = (
    builtin.CronJob,
    jobset.JobSet,
    kubeflow.JAXJob,
    kubeflow.MPIJob,
    kubeflow.MPIJobV1,
    kubeflow.PaddleJob,
    kubeflow.PyTorchJob,
    kubeflow.TFJob,
    kubeflow.XGBoostJob,
    leaderworkerset.LeaderWorkerSet,
    ray.RayCluster,
    ray.RayJob,
    ray.RayService,
    spark.ScheduledSparkApplication,
    spark.SparkApplication,
    trainer.TrainJob,
    volcano.VolcanoJob,
)


class Readable(NamedTuple):
    type: type[ApiObject]
    namespaced: bool = True


#: An API version and a kind.
TypeName = tuple[str, str]


def _served(*kinds: Kind) -> dict[TypeName, Readable]:
    return {
        (each.api_version, kind.name): Readable(kind.type, kind.namespaced)
        for kind in kinds
        for each in kind.versions
    }


def _workloads(kinds: tuple[type[Workload], ...]) -> dict[TypeName, Readable]:
    return {(each.API_VERSION, each.kind_name()): Readable(each) for each in kinds}


#: A dialect may read a workload too, as the parent of its pods, into a type of its own.
DIALECT_TYPES = _served(*DIALECT_KINDS)
_CORE = (
    _served(*KINDS, POD_GROUPS, *_FOR_NEW_PODS)
    | _workloads(_BUILT_IN_WORKLOADS)
    | {("policy/v1", "PodDisruptionBudget"): Readable(objects.PodDisruptionBudget)}
)
#: By kind. For these, another version of the same group is an error. Other kinds are then skipped.
REQUIRED_VERSIONS = {name: version for version, name in reversed(_CORE)}
FILE_TYPES = (
    DIALECT_TYPES
    | _CORE
    | _served(*TRAINING_RUNTIMES, EVICTION_EVENTS)
    | _workloads(_OTHER_WORKLOADS)
    | {
        ("ray.io/v1alpha1", each.kind_name()): Readable(each)
        for each in (ray.RayCluster, ray.RayJob, ray.RayService)
    }
)
