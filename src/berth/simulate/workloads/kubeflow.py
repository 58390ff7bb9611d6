"""The jobs of Kubeflow's training operator and MPI operator."""

import dataclasses
from collections.abc import Iterator
from typing import ClassVar

from msgspec import field
from msgspec.structs import fields

from berth.model import api
from berth.model.base import InputError, Metadata, Wire
from berth.simulate.start_order import Milestone
from berth.simulate.workloads import gangs
from berth.simulate.workloads.base import (
    After,
    Conditions,
    Lookup,
    Part,
    PodSet,
    Workload,
    check_is_live,
    checked,
    marked,
    with_spec,
)
from berth.simulate.workloads.builtin import Job, JobSpec

_PREFIX = "training.kubeflow.org/"
NAME = f"{_PREFIX}job-name"
_OPERATOR, _ROLE = f"{_PREFIX}operator-name", f"{_PREFIX}job-role"
_TYPE, _INDEX = f"{_PREFIX}replica-type", f"{_PREFIX}replica-index"
_LAUNCHER, _WORKER = "launcher", "worker"
_DELIVERY: api.ResourceList = {"cpu": "100m", "memory": "512Mi", "ephemeral-storage": "5Gi"}


class _ReplicaSpec(Wire):
    template: api.PodTemplate
    replicas: int | None = None


class _SchedulingPolicy(Wire):
    min_available: int | None = None
    min_resources: api.ResourceList = {}
    queue: str = ""
    priority_class: str = ""
    schedule_timeout_seconds: int | None = None


class _RunPolicy(Wire):
    suspend: bool = False
    active_deadline_seconds: int | None = None
    scheduling_policy: _SchedulingPolicy = _SchedulingPolicy()


class _Spec(Wire, kw_only=True):
    #: Each kind has a name of its own for this.
    roles: dict[str, _ReplicaSpec]
    run_policy: _RunPolicy = _RunPolicy()


class _TrainingJob(Workload, kw_only=True):
    API_VERSION = "kubeflow.org/v1"
    #: The roles that lead. If it has none of them, its first worker does.
    LEADERS: ClassVar[tuple[str, ...]] = ("master",)
    spec: _Spec
    status: Conditions = Conditions()

    def parts(self, others: Lookup) -> Iterator[Part]:
        check_is_live(self.spec.run_policy.suspend, self.status.ended)
        key = next(each.encode_name for each in fields(self.spec) if each.name == "roles")
        roles = {
            role.lower(): self._pods(role.lower(), each, f"spec.{key}.{role}")
            for role, each in self.spec.roles.items()
        }
        yield from self._with_gang(roles)

    def _pods(self, role: str, given: _ReplicaSpec, path: str) -> PodSet:
        name, roles = self.metadata.name, {each.lower() for each in self.spec.roles}
        leaders = roles.intersection(self.LEADERS)

        def identity(index: int) -> Metadata:
            leads = role in leaders if leaders else (role, index) == (_WORKER, 0)
            labels = {_INDEX: str(index)} | ({_ROLE: "master"} if leads else {})
            return Metadata(name=f"{name}-{role}-{index}", labels=labels)

        labels = {NAME: name, _OPERATOR: f"{self.kind_name().lower()}-controller", _TYPE: role}
        replicas = checked(1 if given.replicas is None else given.replicas, f"{path}.replicas")
        return self.pod_set(marked(given.template, labels), f"{path}.template", range(replicas), identity)

    def _with_gang(self, roles: dict[str, PodSet]) -> Iterator[Part]:
        if not (scheduler := gangs.gang_scheduler(each.template for each in roles.values())):
            yield from roles.values()
            return
        policy = self.spec.run_policy.scheduling_policy
        counts = [(each, len(each.indexes)) for each in roles.values()]
        minimum = (
            sum(number for _, number in counts) if policy.min_available is None else policy.min_available
        )
        gang = gangs.PodGroup(
            self.child(self.metadata.name, Metadata(annotations=self.metadata.annotations)),
            minimum,
            policy.min_resources or gangs.requests_of(counts, minimum),
            {
                "queue": policy.queue or self.metadata.annotations.get(gangs.VOLCANO_QUEUE),
                "priorityClassName": policy.priority_class,
            },
            policy.schedule_timeout_seconds,
        )
        members = [
            (role, gangs.served_by(each.template.spec.scheduler_name or scheduler, each))
            for role, each in roles.items()
        ]
        yield from gang.around(scheduler, members)


class _PyTorchSpec(_Spec, kw_only=True):
    roles: dict[str, _ReplicaSpec] = field(name="pytorchReplicaSpecs")


class PyTorchJob(_TrainingJob, kw_only=True):
    spec: _PyTorchSpec


class _TFSpec(_Spec, kw_only=True):
    roles: dict[str, _ReplicaSpec] = field(name="tfReplicaSpecs")


class TFJob(_TrainingJob, kw_only=True):
    LEADERS = ("chief", "master")
    spec: _TFSpec


class _XGBoostSpec(_Spec, kw_only=True):
    roles: dict[str, _ReplicaSpec] = field(name="xgbReplicaSpecs")


class XGBoostJob(_TrainingJob, kw_only=True):
    spec: _XGBoostSpec


class _PaddleSpec(_Spec, kw_only=True):
    roles: dict[str, _ReplicaSpec] = field(name="paddleReplicaSpecs")


class PaddleJob(_TrainingJob, kw_only=True):
    spec: _PaddleSpec


class _JAXSpec(_Spec, kw_only=True):
    roles: dict[str, _ReplicaSpec] = field(name="jaxReplicaSpecs")


class JAXJob(_TrainingJob, kw_only=True):
    spec: _JAXSpec


class _MPISpec(_Spec, kw_only=True):
    roles: dict[str, _ReplicaSpec] = field(name="mpiReplicaSpecs")
    launcher_creation_policy: str = "AtStartup"
    run_launcher_as_worker: bool = False


class MPIJobV1(_TrainingJob, kw_only=True):
    """The training operator's, whose launcher is a plain pod."""

    KIND = "MPIJob"
    LEADERS = (_LAUNCHER,)
    spec: _MPISpec

    def _pods(self, role: str, given: _ReplicaSpec, path: str) -> PodSet:
        pods = super()._pods(role, given, path)
        if role != _LAUNCHER:
            return pods
        delivery = api.Container("kubectl-delivery", resources=api.Resources(_DELIVERY, _DELIVERY))
        template = with_spec(pods.template, init_containers=(*pods.template.spec.init_containers, delivery))
        identity = Metadata(name=f"{self.metadata.name}-{_LAUNCHER}", labels={_ROLE: "master"})
        return dataclasses.replace(pods, template=template, indexes=range(1), identity=lambda _: identity)


class MPIJob(_TrainingJob, kw_only=True):
    API_VERSION = "kubeflow.org/v2beta1"
    spec: _MPISpec

    def parts(self, others: Lookup) -> Iterator[Part]:
        spec, name, path = self.spec, self.metadata.name, "spec.mpiReplicaSpecs"
        check_is_live(spec.run_policy.suspend, self.status.ended)
        if "Launcher" not in spec.roles or spec.roles.keys() - {"Launcher", "Worker"}:
            raise InputError(f"{path}: needs Launcher, and may have only Worker besides")
        labels = {NAME: name, _OPERATOR: "mpi-operator"}
        first = {_INDEX: "0"} if spec.run_launcher_as_worker else {}
        template = marked(spec.roles["Launcher"].template, labels | first | {_ROLE: _LAUNCHER})
        job_spec = JobSpec(template, active_deadline_seconds=spec.run_policy.active_deadline_seconds)
        yield (job := Job(self.child(f"{name}-{_LAUNCHER}", Metadata(labels={"app": name})), spec=job_spec))
        roles = {_LAUNCHER: job.pods(f"{path}.Launcher")}
        if given := spec.roles.get("Worker"):

            def identity(index: int) -> Metadata:
                return Metadata(name=f"{name}-{_WORKER}-{index}", labels={_INDEX: str(index + len(first))})

            indexes = range(checked(given.replicas or 0, f"{path}.Worker.replicas"))
            template = marked(given.template, labels | {_ROLE: _WORKER})
            workers = self.pod_set(template, f"{path}.Worker.template", indexes, identity)
            roles[_WORKER] = dataclasses.replace(workers, stages=(_WORKER,))
            if spec.launcher_creation_policy == "WaitForWorkersReady":
                after = After((Milestone(_WORKER, len(indexes)),), "the workers are ready")
                roles[_LAUNCHER] = dataclasses.replace(roles[_LAUNCHER], after=after)
        yield from self._with_gang(roles)
