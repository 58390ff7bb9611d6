"""Volcano's Jobs."""

import dataclasses
from collections.abc import Iterator

from berth.model import api, storage
from berth.model.base import InputError, Metadata, Wire
from berth.model.words import listed
from berth.simulate.start_order import Milestone
from berth.simulate.workloads import gangs
from berth.simulate.workloads.base import (
    After,
    Lookup,
    Part,
    PodSet,
    Workload,
    check_is_live,
    check_names,
    checked,
    marked,
    with_spec,
)

NAME = "volcano.sh/job-name"
_PARTITION, _PREEMPTABLE = "volcano.sh/partition-id", "volcano.sh/preemptable"


class _DependsOn(Wire):
    name: tuple[str, ...] = ()
    iteration: str = ""


class _Partitions(Wire):
    partition_size: int = 0
    min_partitions: int = 0
    network_topology: dict[str, object] | None = None


class _Task(Wire):
    template: api.PodTemplate
    name: str = ""
    replicas: int = 0
    min_available: int | None = None
    depends_on: _DependsOn = _DependsOn()
    partition_policy: _Partitions | None = None

    @property
    def minimum(self) -> int:
        if self.min_available is not None:
            return self.min_available
        policy = self.partition_policy or _Partitions()
        return policy.min_partitions * policy.partition_size or self.replicas


class _Volume(Wire):
    volume_claim_name: str = ""
    volume_claim: storage.ClaimSpec | None = None


class _Spec(Wire):
    tasks: tuple[_Task, ...] = ()
    min_available: int = 0
    queue: str = ""
    scheduler_name: str = ""
    priority_class_name: str = ""
    volumes: tuple[_Volume, ...] = ()
    network_topology: dict[str, object] = {}


class _Status(Wire):
    state: storage.Phase = storage.Phase()


class VolcanoJob(Workload):
    API_VERSION = "batch.volcano.sh/v1alpha1"
    KIND = "Job"
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def parts(self, others: Lookup) -> Iterator[Part]:
        spec, phase = self.spec, self.status.state.phase
        check_is_live(phase == "Aborted", phase in ("Completed", "Failed", "Terminated"))
        names = [each.name or f"default{index}" for index, each in enumerate(spec.tasks)]
        check_names(names, "spec.tasks")
        tasks, volumes = dict(zip(names, spec.tasks, strict=True)), list[api.Volume]()
        for index, volume in enumerate(spec.volumes):
            claim = volume.volume_claim_name or f"{self.metadata.name}-pvc-{index}"
            if volume.volume_claim and not volume.volume_claim_name:
                yield storage.PersistentVolumeClaim(self.child(claim), volume.volume_claim)
            volumes.append(api.Volume(name=claim, persistent_volume_claim=api.ClaimSource(claim)))
        pods = {
            name: self._pods(name, tasks, volumes, f"spec.tasks[{index}]") for index, name in enumerate(names)
        }
        minimum = checked(spec.min_available, "spec.minAvailable") or sum(e.minimum for e in spec.tasks)
        if minimum > sum(each.replicas for each in spec.tasks):
            raise InputError("spec: minAvailable is more than the replicas of all tasks")
        counts = [(pods[name], each.minimum) for name, each in tasks.items()]
        counts += [(pods[name], each.replicas - each.minimum) for name, each in tasks.items()]
        gang = gangs.PodGroup(
            self.child(f"{self.metadata.name}-{self.suffix}", self.metadata),
            minimum,
            gangs.requests_of(counts, minimum),
            {
                "queue": self._queue,
                "priorityClassName": spec.priority_class_name,
                "minTaskMember": {name: each.minimum for name, each in tasks.items()},
                "networkTopology": spec.network_topology,
                "subGroupPolicy": [
                    _sub_groups(name, each.partition_policy)
                    for name, each in tasks.items()
                    if each.partition_policy
                ],
            },
        )
        yield from gang.around(gangs.VOLCANO, pods.items())

    @property
    def _queue(self) -> str:
        return self.spec.queue or "default"

    def _pods(self, name: str, tasks: dict[str, _Task], volumes: list[api.Volume], path: str) -> PodSet:
        task, own, spec = tasks[name], self.metadata, tasks[name].template.spec
        if unknown := [each for each in task.depends_on.name if each not in tasks]:
            raise InputError(f"{path}.dependsOn: there is no task {unknown[0]!r}")

        def identity(index: int) -> Metadata:
            notes = labels = {"volcano.sh/task-index": str(index)}
            if policy := task.partition_policy:
                size = policy.partition_size
                labels = notes | {_PARTITION: str(index // size if size > 0 else 0)}
            return Metadata(name=f"{own.name}-{name}-{index}", labels=labels, annotations=notes)

        def inherited(given: dict[str, str]) -> dict[str, str]:
            marks = {NAME: own.name, gangs.VOLCANO_TASK: name, "volcano.sh/queue-name": self._queue}
            return marks | ({_PREEMPTABLE: given[_PREEMPTABLE]} if _PREEMPTABLE in given else {})

        labels = inherited(own.labels) | {"volcano.sh/job-namespace": own.namespace}
        template = with_spec(
            marked(task.template, labels, inherited(own.annotations)),
            scheduler_name=spec.scheduler_name or self.spec.scheduler_name or gangs.VOLCANO,
            priority_class_name=spec.priority_class_name or self.spec.priority_class_name,
            volumes=(*spec.volumes, *volumes),
        )
        indexes = range(checked(task.replicas, f"{path}.replicas"))
        needs, any_one = task.depends_on.name, task.depends_on.iteration == "any"
        text = f"the task {listed(needs, last='or' if any_one else 'and')} is ready"
        after = After(tuple(Milestone(each, tasks[each].minimum) for each in needs), text, any_one)
        pods = self.pod_set(template, f"{path}.template", indexes, identity)
        return dataclasses.replace(pods, stages=(name,), after=after if needs else None)


def _sub_groups(task: str, policy: _Partitions) -> dict[str, object]:
    return {
        "name": task,
        "subGroupSize": policy.partition_size,
        "minSubGroups": policy.min_partitions,
        "labelSelector": {"matchLabels": {gangs.VOLCANO_TASK: task}},
        "matchLabelKeys": [_PARTITION],
        "networkTopology": policy.network_topology,
    }
