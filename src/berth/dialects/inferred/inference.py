"""Finds a pod's gang and its time limit by the labels that its operator gave it."""

import math
from collections.abc import Container
from functools import partial

from berth.dialects import labels
from berth.dialects.annotations import annotated, number_in
from berth.dialects.dialect import Dialect, Reading
from berth.dialects.finished import FINISHED_PODS
from berth.dialects.inferred import parents
from berth.dialects.inferred.parents import Deadline, Job, JobSet, LeaderWorkerSet, Parent, Part, RayCluster
from berth.model.base import Metadata, OwnerReference
from berth.model.gangs import GANG, GangDefinition, GangSpec
from berth.model.kinds import NO_RIGHTS
from berth.model.shape import DEFAULT_SCHEDULER

_LWS_SIZE, _LWS_EXCLUSIVE = f"{labels.LWS}size", f"{labels.LWS}exclusive-topology"
_KUEUE_SIZE, _KUEUE_ONE_BY_ONE = (
    f"{labels.KUEUE}pod-group-total-count",
    f"{labels.KUEUE}pod-group-fast-admission",
)
ANNOTATIONS = (
    _LWS_SIZE,
    _LWS_EXCLUSIVE,
    _KUEUE_SIZE,
    _KUEUE_ONE_BY_ONE,
    parents.EXCLUSIVE_TOPOLOGY,
    parents.NODE_SELECTOR,
)


class Inference(Dialect):
    kinds = (*parents.PARENTS, FINISHED_PODS)
    reads_all_pods = True
    marks = frozenset(
        {
            labels.LWS_NAME,
            labels.JOBSET_NAME,
            labels.RAY_CLUSTER,
            labels.KUBEFLOW_JOB,
            labels.KUEUE_GROUP,
            GANG,
        }
    )

    def read(self, reading: Reading) -> None:
        pod = reading.pod.metadata
        owner, kind = pod.controller, _kind_of(pod.controller)
        if owner and kind and reading.pod.status.finished:
            # What an earlier job of the same name has done, or an earlier attempt, counts for nothing.
            if self.store.part(kind, reading.key_of(owner.name), _uid) != owner.uid:
                return
        elif owner and kind:
            self._limit(reading, self.store.part(kind, reading.key_of(owner.name), _deadline))
        if reading.gang or not reading.is_ours or pod.annotations.get(GANG) == "false":
            return
        if pod.annotations.get(GANG, "true") != "true":
            reading.warnings.append(f'the annotation {GANG} is not "true" or "false", and counts as "true"')
        if labels.LWS_NAME in pod.labels and labels.LWS_GROUP_INDEX in pod.labels:
            self._read_leader_or_worker(reading)
        elif found := _parent_of(pod):
            self._read_child(reading, *found)
        elif name := pod.labels.get(labels.KUEUE_GROUP) or pod.annotations.get(labels.KUEUE_GROUP):
            # Kueue says so of a StatefulSet's pods, which may be made one after another.
            if pod.annotations.get(_KUEUE_ONE_BY_ONE) != "true":
                reading.join(f"kueue:{name}", _counted, _KUEUE_SIZE, pod.annotations.get(_KUEUE_SIZE))
        elif owner and kind is Job:
            self._read_job_pod(reading, owner)
        elif GANG in pod.annotations:
            reading.warnings.append(f"the annotation {GANG} has no effect on a pod that no Job has made")

    def _limit(self, reading: Reading, deadline: Deadline | None) -> None:
        """A pod that has not started cannot start before it was made."""
        if deadline is None:
            return
        pod, seconds = reading.pod, deadline.seconds
        if deadline.started and (since := pod.status.start_time or pod.metadata.creation_timestamp):
            seconds -= max(math.floor(since.timestamp() - deadline.started.timestamp()), 0)
        reading.amend(
            active_deadline_seconds=max(min(seconds, pod.spec.active_deadline_seconds or seconds), 1)
        )

    def _read_child(self, reading: Reading, kind: type[Parent], name: str, role: str) -> None:
        stages = self.store.part(kind, key := reading.key_of(name), self._stages)
        if stages is None or role in stages:
            stage = stages[role] if stages else ""
            gang = "/".join(filter(None, [f"{kind.__name__.lower()}:{name}", stage]))
            reading.join(gang, self._define, kind, key, stage)

    def _read_job_pod(self, reading: Reading, owner: OwnerReference) -> None:
        said = self.store.part(Job, reading.key_of(owner.name), _wish)
        if (
            said is None
            and (why := self.store.why_unreadable(Job))
            and GANG not in reading.pod.metadata.annotations
        ):
            reading.warnings.append(f"it is scheduled by itself and with no limit of its Job's, since {why}")
        elif said is None and self.formats.is_watching and not reading.pod.spec.node_name:
            # Its Job may ask for a gang.
            self._read_child(reading, Job, owner.name, "")
        elif said == "true" or GANG in reading.pod.metadata.annotations:
            self._read_child(reading, Job, owner.name, "")
        elif said not in (None, "", "false"):
            reading.warnings.append(
                f'its Job\'s annotation {GANG} has no effect, as it is not "true" or "false"'
            )

    def _read_leader_or_worker(self, reading: Reading) -> None:
        pod = reading.pod.metadata
        name, size = pod.labels[labels.LWS_NAME], pod.annotations.get(_LWS_SIZE)
        gang, key = f"lws:{name}-{pod.labels[labels.LWS_GROUP_INDEX]}", reading.key_of(name)
        if self.store.part(LeaderWorkerSet, key, _wish) == "false":
            return
        if not (_LWS_EXCLUSIVE in pod.annotations or self.store.part(LeaderWorkerSet, key, _is_staged)):
            reading.join(gang, self._define_group, key, size, 0)
        elif pod.labels.get(labels.LWS_WORKER_INDEX) == "0":
            reading.join(f"{gang}/leader", self._define_group, key, "1", 0)
        else:
            reading.join(gang, self._define_group, key, size, 1)

    def _stages(self, parent: Parent) -> dict[str, str]:
        """By role, for the roles that are in a gang."""
        return {each.role: each.stage for each in _ganged(parent, self.view.profiles)}

    def _define(self, kind: type[Parent], key: str, stage: str) -> GangDefinition:
        return self.defined_by(kind, key, partial(self._gang, stage))

    def _gang(self, stage: str, parent: Parent) -> GangSpec:
        parts = [each for each in _ganged(parent, self.view.profiles) if each.stage == stage]
        return annotated(parent.gang(parts), parent.metadata)

    def _define_group(self, key: str, size: str | None, without: int) -> GangDefinition:
        if (spec := (counted := _counted(_LWS_SIZE, size)).spec) is None:
            return counted
        spec, kind = GangSpec(max(spec.minimum - without, 1)), LeaderWorkerSet.__name__
        if self.store.get(LeaderWorkerSet, key):
            return self.defined_by(LeaderWorkerSet, key, lambda found: annotated(spec, found.metadata))
        why = self.store.why_unreadable(LeaderWorkerSet)
        doubt = f"whether its leader must start first is not known, since {why}"
        return GangDefinition(kind, None, spec, doubt if why.startswith(NO_RIGHTS) else "")


def _kind_of(owner: OwnerReference | None) -> type[Parent] | None:
    if owner is None:
        return None
    group = owner.api_version.partition("/")[0]
    if group == "kubeflow.org":
        return parents.TRAINING_JOBS.get(owner.kind)
    return Job if (group, owner.kind) == ("batch", "Job") else None


def _parent_of(pod: Metadata) -> tuple[type[Parent], str, str] | None:
    """Its kind and name, and the pod's role in it."""
    said, kind = pod.labels, _kind_of(pod.controller)
    if name := said.get(labels.JOBSET_NAME):
        index = said.get(labels.JOB_INDEX) or pod.annotations.get(labels.JOB_INDEX)
        return JobSet, name, said.get(labels.JOBSET_ROLE, "") + parents.FOLLOWERS * (index != "0")
    if (name := said.get(labels.RAY_CLUSTER)) and (role := said.get(labels.RAY_NODE_TYPE)) in (
        "head",
        "worker",
    ):
        return RayCluster, name, parents.HEAD if role == "head" else said.get(labels.RAY_GROUP, "")
    if name := said.get(labels.KUBEFLOW_JOB):
        role = (said.get(labels.KUBEFLOW_TYPE) or said.get(labels.KUBEFLOW_ROLE, "")).lower()
        # An MPIJob's launcher belongs to a Job.
        if said.get(f"{labels.KUBEFLOW}operator-name") == "mpi-operator":
            return parents.MPIJob, name, role
        return (kind, name, role) if kind and kind is not Job else None
    return None


def _ganged(parent: Parent, ours: Container[str]) -> list[Part]:
    """Pods for another scheduler never come. If all seem so, a webhook sets the name."""
    parts = (
        [] if _wish(parent) == "false" else [each for each in parent.parts() if not each.template.opts_out]
    )
    return [
        each for each in parts if (each.template.spec.scheduler_name or DEFAULT_SCHEDULER) in ours
    ] or parts


def _counted(annotation: str, size: str | None) -> GangDefinition:
    """For a gang whose pods say how many they are."""
    if number := number_in(size):
        return GangDefinition("size", spec=GangSpec(number))
    return GangDefinition("size", fault=f"the annotation {annotation} must be a whole number above 0")


def _wish(parent: Parent) -> str:
    return parent.metadata.annotations.get(GANG, "")


def _uid(parent: Parent) -> str:
    return parent.metadata.uid


def _deadline(parent: Parent) -> Deadline | None:
    return parent.deadline()


def _is_staged(parent: LeaderWorkerSet) -> bool:
    return parent.leader_goes_alone()
