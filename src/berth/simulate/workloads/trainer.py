"""Kubeflow Trainer's jobs, each of which fills in a runtime's JobSet."""

from collections.abc import Iterator

from msgspec.structs import replace

from berth.model import api
from berth.model.base import ApiObject, Metadata, Wire
from berth.simulate.workloads import gangs
from berth.simulate.workloads.base import (
    Conditions,
    Lookup,
    NotSimulatedError,
    Part,
    PodSet,
    Workload,
    check_is_live,
    checked,
    marked,
    with_spec,
)
from berth.simulate.workloads.builtin import JobTemplate
from berth.simulate.workloads.jobset import JobSet, JobSetSpec, ReplicatedJob

API_VERSION = "trainer.kubeflow.org/v1alpha1"
_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
#: The name of the container that trains and, under MPI, of the workers' job.
_NODE = "node"


class _MPI(Wire):
    run_launcher_as_node: bool = False


class _MLPolicy(Wire):
    num_nodes: int = 1
    mpi: _MPI | None = None


class _Coscheduling(Wire):
    schedule_timeout_seconds: int = 60


class _Volcano(Wire):
    network_topology: dict[str, object] = {}


class _PodGroupPolicy(Wire):
    coscheduling: _Coscheduling | None = None
    volcano: _Volcano | None = None


class _JobSetTemplate(Wire):
    metadata: Metadata = Metadata()
    spec: JobSetSpec = JobSetSpec()


class _RuntimeSpec(Wire):
    template: _JobSetTemplate = _JobSetTemplate()
    ml_policy: _MLPolicy | None = None
    pod_group_policy: _PodGroupPolicy = _PodGroupPolicy()


class TrainingRuntime(ApiObject):
    spec: _RuntimeSpec = _RuntimeSpec()


class ClusterTrainingRuntime(TrainingRuntime):
    pass


class _JobSpecPatch(Wire):
    template: api.PodTemplate = api.PodTemplate()


class _JobPatch(Wire):
    metadata: Metadata = Metadata()
    spec: _JobSpecPatch = _JobSpecPatch()


class _ReplicatedJobPatch(Wire):
    name: str
    template: _JobPatch = _JobPatch()


class _JobSetSpecPatch(Wire):
    replicated_jobs: tuple[_ReplicatedJobPatch, ...] = ()


class _JobSetPatch(Wire):
    metadata: Metadata = Metadata()
    spec: _JobSetSpecPatch = _JobSetSpecPatch()


class _RuntimeSpecPatch(Wire):
    template: _JobSetPatch = _JobSetPatch()


class _RuntimePatch(Wire):
    training_runtime_spec: _RuntimeSpecPatch = _RuntimeSpecPatch()


class _PodSpecOverride(api.PodSpec):
    target_jobs: tuple[api.Named, ...] = ()


class _PodTemplateOverride(api.PodTemplate):
    target_jobs: tuple[api.Named, ...] = ()


class _RuntimeRef(Wire):
    name: str
    kind: str = ClusterTrainingRuntime.__name__


class _Trainer(Wire):
    num_nodes: int | None = None
    resources_per_node: api.Resources = api.Resources()


class _Spec(Wire):
    runtime_ref: _RuntimeRef
    trainer: _Trainer = _Trainer()
    suspend: bool = False
    runtime_patches: tuple[_RuntimePatch, ...] = ()
    #: What Trainer 2.0 and 2.1 have in place of patches.
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    pod_spec_overrides: tuple[_PodSpecOverride, ...] = ()
    pod_template_overrides: tuple[_PodTemplateOverride, ...] = ()


class TrainJob(Workload, kw_only=True):
    API_VERSION = API_VERSION
    spec: _Spec
    status: Conditions = Conditions()

    def parts(self, others: Lookup) -> Iterator[Part]:
        check_is_live(self.spec.suspend, self.status.ended)
        runtime, ref = self._runtime(others).spec, self.spec.runtime_ref
        metadata = _merged(
            runtime.template.metadata, Metadata(labels=self.spec.labels, annotations=self.spec.annotations)
        )
        for patch in self.spec.runtime_patches:
            metadata = _merged(metadata, patch.training_runtime_spec.template.metadata)
        jobs = [
            self._sized(self._patched(each), runtime.ml_policy)
            for each in runtime.template.spec.replicated_jobs
        ]
        spec = replace(runtime.template.spec, replicated_jobs=tuple(jobs))
        yield (job_set := JobSet(self.child(self.metadata.name, metadata), spec))
        parts, policy = job_set.jobs(f"{ref.kind} {ref.name}: spec.template.spec"), runtime.pod_group_policy
        if not (policy.coscheduling or policy.volcano):
            yield from parts
            return
        made = list(parts)
        members = [each for each in made if isinstance(each, PodSet)]
        yield from (each for each in made if not isinstance(each, PodSet))
        counts = [(each, len(each.indexes)) for each in members]
        classes = [name for each in members if (name := each.template.spec.priority_class_name)]
        gang = gangs.PodGroup(
            self.child(self.metadata.name),
            sum(number for _, number in counts),
            gangs.requests_of(counts),
            {
                "queue": metadata.annotations.get(gangs.VOLCANO_QUEUE),
                "priorityClassName": "".join(classes[-1:]),
                "networkTopology": policy.volcano and policy.volcano.network_topology,
            },
            policy.coscheduling.schedule_timeout_seconds if policy.coscheduling else None,
        )
        scheduler = gangs.VOLCANO if policy.volcano else gangs.COSCHEDULING
        yield from gang.around(scheduler, [("", each) for each in members])

    def _runtime(self, others: Lookup) -> TrainingRuntime:
        ref = self.spec.runtime_ref
        if ref.kind == TrainingRuntime.__name__:
            found = others.get(TrainingRuntime, f"{self.metadata.namespace}/{ref.name}")
        else:
            found = others.get(ClusterTrainingRuntime, ref.name)
        if found is None:
            raise NotSimulatedError(f"no {ref.kind} {ref.name!r} is given")
        return found

    def _patched(self, job: ReplicatedJob) -> ReplicatedJob:
        spec, target, metadata = self.spec, api.Named(job.name), job.template.metadata
        patches = [
            api.PodTemplate(spec=each) for each in spec.pod_spec_overrides if target in each.target_jobs
        ]
        patches += [each for each in spec.pod_template_overrides if target in each.target_jobs]
        for patch in spec.runtime_patches:
            for each in patch.training_runtime_spec.template.spec.replicated_jobs:
                if each.name == job.name:
                    metadata = _merged(metadata, each.template.metadata)
                    patches.append(each.template.spec.template)
        template = job.template.spec.template
        for each_patch in patches:
            template = _with_patch(template, each_patch)
        return replace(
            job, template=JobTemplate(metadata=metadata, spec=replace(job.template.spec, template=template))
        )

    def _sized(self, job: ReplicatedJob, policy: _MLPolicy | None) -> ReplicatedJob:
        """With the number of nodes, and their resources, that this job asks for."""
        trainer, spec, step = self.spec.trainer, job.template.spec, job.template.metadata.labels.get(_STEP)
        mpi, nodes = policy and policy.mpi, trainer.num_nodes
        trains, count = step == "trainer" and policy is not None, spec.parallelism
        if trains and policy:
            count = policy.num_nodes if mpi or nodes is None else nodes
        if mpi and job.name == _NODE:
            trains = trains or mpi.run_launcher_as_node
            if nodes is not None:
                count = max(nodes - 1, 1) if mpi.run_launcher_as_node else nodes
        asked, template = trainer.resources_per_node, spec.template

        def resized(container: api.Container) -> api.Container:
            had = container.resources
            resources = api.Resources(had.requests | asked.requests, had.limits | asked.limits)
            return (
                replace(container, resources=resources) if trains and container.name == _NODE else container
            )

        template = with_spec(template, containers=tuple(map(resized, template.spec.containers)))
        spec = replace(spec, template=template, parallelism=checked(count, "numNodes"), completions=count)
        return replace(job, replicas=1 if step else job.replicas, template=replace(job.template, spec=spec))


def _merged(given: Metadata, patch: Metadata) -> Metadata:
    return Metadata(labels=given.labels | patch.labels, annotations=given.annotations | patch.annotations)


def _with_patch(template: api.PodTemplate, patch: api.PodTemplate) -> api.PodTemplate:
    old, new, unset = template.spec, patch.spec, api.Affinity()
    rules = [
        name for name in api.Affinity.__struct_fields__ if getattr(new.affinity, name) != getattr(unset, name)
    ]
    grace = new.termination_grace_period_seconds
    return with_spec(
        marked(template, patch.metadata.labels, patch.metadata.annotations),
        node_selector=old.node_selector | new.node_selector,
        affinity=replace(old.affinity, **{name: getattr(new.affinity, name) for name in rules}),
        tolerations=new.tolerations or old.tolerations,
        scheduling_gates=tuple(dict.fromkeys(old.scheduling_gates + new.scheduling_gates)),
        volumes=tuple({each.name: each for each in old.volumes + new.volumes}.values()),
        termination_grace_period_seconds=old.termination_grace_period_seconds if grace is None else grace,
    )
