"""The objects that make pods, and which of those pods can exist together.

A *stage* is the pods that a controller makes without waiting for any other of them. Each stage is a gang of
its own, since to wait for a later one would be to wait for ever.
"""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from berth.dialects.annotations import annotated, number_in
from berth.dialects.dialect import Foreign
from berth.model.base import Metadata, Wire
from berth.model.gangs import GANG, GangSpec
from berth.model.kinds import Kind

EXCLUSIVE_TOPOLOGY = "alpha.jobset.sigs.k8s.io/exclusive-topology"
NODE_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"
#: Ends the role of all but the first pod of each of a JobSet's Jobs.
FOLLOWERS = "/followers"
HEAD, LAUNCHER = "/head", "launcher"


class _TemplateSpec(Wire):
    scheduler_name: str = ""


class Template(Wire):
    metadata: Metadata = Metadata()
    spec: _TemplateSpec = _TemplateSpec()

    @property
    def opts_out(self) -> bool:
        return self.metadata.annotations.get(GANG) == "false"


class Part(NamedTuple):
    """The pods of one role."""

    role: str
    size: int
    template: Template
    stage: str = ""
    succeeded: int = 0


class Deadline(NamedTuple):
    """Its controller ends the pods so many seconds after it has started."""

    seconds: int
    started: datetime | None


class Parent(Foreign):
    def parts(self) -> Iterator[Part]:
        yield from ()

    def gang(self, parts: list[Part]) -> GangSpec:
        """For the parts of one stage."""
        return GangSpec(sum(each.size for each in parts), succeeded=sum(each.succeeded for each in parts))

    def deadline(self) -> Deadline | None:
        return None

    def check(self) -> None:
        annotated(GangSpec(0), self.metadata)


class _JobSpec(Wire):
    parallelism: int = 1
    completions: int | None = None
    active_deadline_seconds: int | None = None
    template: Template = Template()

    @property
    def size(self) -> int:
        return max(
            self.parallelism if self.completions is None else min(self.parallelism, self.completions), 0
        )


class _JobStatus(Wire):
    start_time: datetime | None = None
    succeeded: int = 0
    #: Such as `1,3-5`. They are not tried again.
    failed_indexes: str = ""


class Job(Parent):
    spec: _JobSpec = _JobSpec()
    status: _JobStatus = _JobStatus()

    def parts(self) -> Iterator[Part]:
        runs = [each.partition("-") for each in self.status.failed_indexes.split(",") if each]
        given_up = sum(
            (number_in(last or first) or 0) - (number_in(first) or 0) + 1 for first, _, last in runs
        )
        yield Part("", self.spec.size, self.spec.template, succeeded=self.status.succeeded + given_up)

    def gang(self, parts: list[Part]) -> GangSpec:
        done = sum(each.succeeded for each in parts)
        return GangSpec(self.spec.size, completions=self.spec.completions or 0, succeeded=done)

    def deadline(self) -> Deadline | None:
        seconds = self.spec.active_deadline_seconds
        return None if seconds is None else Deadline(seconds, self.status.start_time)


class _Dependency(Wire):
    name: str = ""
    status: str = ""


class _JobTemplate(Wire):
    metadata: Metadata = Metadata()
    spec: _JobSpec = _JobSpec()


class _ReplicatedJob(Wire):
    name: str = ""
    replicas: int = 1
    depends_on: tuple[_Dependency, ...] = ()
    template: _JobTemplate = _JobTemplate()


class _StartupPolicy(Wire):
    startup_policy_order: str = ""


class _JobSetSpec(Wire):
    replicated_jobs: tuple[_ReplicatedJob, ...] = ()
    startup_policy: _StartupPolicy | None = None


class _JobsStatus(Wire):
    name: str = ""
    succeeded: int = 0


class _JobSetStatus(Wire):
    replicated_jobs_status: tuple[_JobsStatus, ...] = ()


class JobSet(Parent):
    spec: _JobSetSpec = _JobSetSpec()
    status: _JobSetStatus = _JobSetStatus()

    def parts(self) -> Iterator[Part]:
        policy, stages = self.spec.startup_policy, dict[object, str]()
        in_order = policy is not None and policy.startup_policy_order == "InOrder"
        succeeded = {each.name: each.succeeded for each in self.status.replicated_jobs_status}
        for jobs in self.spec.replicated_jobs:
            stage = stages.setdefault(
                jobs.name if in_order else frozenset(jobs.depends_on), jobs.name if stages else ""
            )
            job, done, replicas = jobs.template, succeeded.get(jobs.name, 0), max(jobs.replicas, 0)
            # JobSet's webhook then refuses a Job's other pods until its first is bound.
            notes = (
                self.metadata.annotations | job.metadata.annotations | job.spec.template.metadata.annotations
            )
            later = (
                f"{stage}{FOLLOWERS}" if EXCLUSIVE_TOPOLOGY in notes and NODE_SELECTOR not in notes else stage
            )
            first, rest = min(job.spec.size, 1), max(job.spec.size - 1, 0)
            yield Part(jobs.name, first * replicas, job.spec.template, stage, first * done)
            yield Part(
                f"{jobs.name}{FOLLOWERS}", rest * replicas, job.spec.template, later.lstrip("/"), rest * done
            )


class _WorkerGroup(Wire):
    group_name: str = ""
    replicas: int = 0
    min_replicas: int = 0
    max_replicas: int = 2**31 - 1
    num_of_hosts: int = 1
    suspend: bool = False
    template: Template = Template()


class _HeadGroup(Wire):
    template: Template = Template()


class _RayClusterSpec(Wire):
    enable_in_tree_autoscaling: bool = False
    head_group_spec: _HeadGroup = _HeadGroup()
    worker_group_specs: tuple[_WorkerGroup, ...] = ()


class RayCluster(Parent):
    spec: _RayClusterSpec = _RayClusterSpec()

    def parts(self) -> Iterator[Part]:
        yield Part(HEAD, 1, self.spec.head_group_spec.template)
        for group in self.spec.worker_group_specs:
            wanted = 0 if self.spec.enable_in_tree_autoscaling else group.replicas
            replicas = (
                0 if group.suspend else max(min(max(wanted, group.min_replicas), group.max_replicas), 0)
            )
            yield Part(group.group_name, replicas * max(group.num_of_hosts, 1), group.template)


class _LeaderWorkerTemplate(Wire):
    leader_template: Template | None = None
    worker_template: Template = Template()


class _LeaderWorkerSetSpec(Wire):
    startup_policy: str = ""
    leader_worker_template: _LeaderWorkerTemplate = _LeaderWorkerTemplate()


class LeaderWorkerSet(Parent):
    """Its pods say how large their group is, since that differs between groups during an update."""

    spec: _LeaderWorkerSetSpec = _LeaderWorkerSetSpec()

    def leader_goes_alone(self) -> bool:
        templates = self.spec.leader_worker_template
        leader, worker = templates.leader_template or templates.worker_template, templates.worker_template
        apart = leader.opts_out or worker.opts_out or leader.spec != worker.spec
        return apart or self.spec.startup_policy == "LeaderReady"


class _ReplicaSpec(Wire):
    replicas: int = 1
    template: Template = Template()


class _SchedulingPolicy(Wire):
    min_available: int | None = None


class _RunPolicy(Wire):
    scheduling_policy: _SchedulingPolicy | None = None
    active_deadline_seconds: int | None = None
    clean_pod_policy: str = ""


class _ElasticPolicy(Wire):
    min_replicas: int | None = None


class _TrainingSpec(Wire):
    pytorch_replica_specs: dict[str, _ReplicaSpec] = {}
    tf_replica_specs: dict[str, _ReplicaSpec] = {}
    xgb_replica_specs: dict[str, _ReplicaSpec] = {}
    paddle_replica_specs: dict[str, _ReplicaSpec] = {}
    jax_replica_specs: dict[str, _ReplicaSpec] = {}
    mpi_replica_specs: dict[str, _ReplicaSpec] = {}
    run_policy: _RunPolicy = _RunPolicy()
    elastic_policy: _ElasticPolicy | None = None
    launcher_creation_policy: str = ""


class _ReplicaStatus(Wire):
    succeeded: int = 0


class _TrainingStatus(Wire):
    start_time: datetime | None = None
    replica_statuses: dict[str, _ReplicaStatus] | None = None


class TrainingJob(Parent):
    """Any of Kubeflow's kinds that has replica specs."""

    spec: _TrainingSpec = _TrainingSpec()
    status: _TrainingStatus = _TrainingStatus()

    def parts(self) -> Iterator[Part]:
        spec, statuses = self.spec, self.status.replica_statuses or {}
        roles = spec.pytorch_replica_specs | spec.tf_replica_specs | spec.xgb_replica_specs
        roles |= spec.paddle_replica_specs | spec.jax_replica_specs | spec.mpi_replica_specs
        for name, each in roles.items():
            is_late = name.lower() == LAUNCHER and spec.launcher_creation_policy == "WaitForWorkersReady"
            done = statuses.get(name, _ReplicaStatus()).succeeded
            yield Part(name.lower(), max(each.replicas, 0), each.template, LAUNCHER * is_late, done)

    def gang(self, parts: list[Part]) -> GangSpec:
        whole, policy, elastic = (
            super().gang(parts),
            self.spec.run_policy.scheduling_policy,
            self.spec.elastic_policy,
        )
        fewest = (policy and policy.min_available) or (elastic and elastic.min_replicas) or whole.minimum
        return GangSpec(max(min(fewest, whole.minimum), 0), succeeded=whole.succeeded)

    def deadline(self) -> Deadline | None:
        """Under any other policy, the pods of a job that has failed go on running."""
        policy = self.spec.run_policy
        if policy.active_deadline_seconds is None or policy.clean_pod_policy not in ("Running", "All"):
            return None
        return Deadline(policy.active_deadline_seconds, self.status.start_time)


class PyTorchJob(TrainingJob):
    pass


class TFJob(TrainingJob):
    pass


class XGBoostJob(TrainingJob):
    pass


class PaddleJob(TrainingJob):
    pass


class JAXJob(TrainingJob):
    pass


class MPIJob(TrainingJob):
    pass


def _custom(kind: type[Parent], version: str, *others: str) -> Kind:
    plural = f"{kind.__name__.lower()}s"
    return Kind(kind, version, plural, optional=True, needs_extra_rights=True, other_versions=others)


TRAINING_JOBS: dict[str, type[Parent]] = {
    each.__name__: each for each in (PyTorchJob, TFJob, XGBoostJob, PaddleJob, JAXJob, MPIJob)
}
PARENTS = (
    Kind(Job, "batch/v1", "jobs", needs_extra_rights=True),
    _custom(JobSet, "jobset.x-k8s.io/v1alpha2"),
    _custom(LeaderWorkerSet, "leaderworkerset.x-k8s.io/v1"),
    _custom(RayCluster, "ray.io/v1", "ray.io/v1alpha1"),
    _custom(MPIJob, "kubeflow.org/v2beta1", "kubeflow.org/v1"),
    *[_custom(each, "kubeflow.org/v1") for each in TRAINING_JOBS.values() if each is not MPIJob],
)
