"""JobSets."""

import dataclasses
import hashlib
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from berth.model import api
from berth.model.base import InputError, Metadata, Wire
from berth.simulate.start_order import Milestone
from berth.simulate.workloads.base import (
    After,
    Conditions,
    LeftOut,
    Lookup,
    Part,
    PodSet,
    Workload,
    alone_in_domain,
    check_groups,
    check_is_live,
    check_names,
    checked,
    marked,
    with_spec,
)
from berth.simulate.workloads.builtin import Job, JobTemplate

_PREFIX, _ALPHA = "jobset.sigs.k8s.io/", "alpha.jobset.sigs.k8s.io/"
NAME = f"{_PREFIX}jobset-name"
#: A webhook sets it to the pod's priority.
PRIORITY = f"{_PREFIX}priority"
_EXCLUSIVE, _BY_NODE_SELECTOR = f"{_ALPHA}exclusive-topology", f"{_ALPHA}node-selector"
_READY, _COMPLETE = "Ready", "Complete"


class _Dependency(Wire):
    name: str
    status: str


class ReplicatedJob(Wire):
    name: str
    template: JobTemplate
    replicas: int = 1
    group_name: str = "default"
    depends_on: tuple[_Dependency, ...] = ()


class _StartupPolicy(Wire):
    startup_policy_order: str = ""


class JobSetSpec(Wire):
    replicated_jobs: tuple[ReplicatedJob, ...] = ()
    startup_policy: _StartupPolicy = _StartupPolicy()
    suspend: bool = False
    volume_claim_policies: tuple[api.Present, ...] = ()


class JobSet(Workload):
    API_VERSION = "jobset.x-k8s.io/v1alpha2"
    spec: JobSetSpec = JobSetSpec()
    status: Conditions = Conditions()

    def parts(self, others: Lookup) -> Iterator[Part]:
        check_is_live(self.spec.suspend, self.status.ended)
        return self.jobs("spec")

    def jobs(self, path: str) -> Iterator[Part]:
        """`path` locates its spec."""
        replicated, where = self.spec.replicated_jobs, f"{path}.replicatedJobs"
        check_names((each.name for each in replicated), where)
        check_groups(sum(checked(each.replicas, f"{where}: replicas") for each in replicated))
        if self.spec.volume_claim_policies:
            yield LeftOut(f"{path}.volumeClaimPolicies")
        awaited = {need.name for each in replicated for need in each.depends_on if need.status == _COMPLETE}
        reached: dict[tuple[str, str], Milestone] = {}
        places = self._places()
        for position, each in enumerate(replicated):
            after, at_once, in_all = self._after(position, reached, f"{where}[{position}]"), 0, 0
            for index in range(each.replicas):
                yield (job := self._job(each, index, next(places)))
                pods = job.pods(f"{where}[{position}].template.spec")
                at_once += len(pods.indexes)
                in_all += len(pods.indexes) + len(pods.successors)
                stages = (*pods.stages, each.name)
                pods = dataclasses.replace(pods, stages=stages, after=after, is_prelude=each.name in awaited)
                yield from _exclusive(job, pods)
            reached[each.name, _READY] = Milestone(each.name, at_once)
            reached[each.name, _COMPLETE] = Milestone(each.name, in_all, finished=True)

    def _after(self, position: int, reached: dict[tuple[str, str], Milestone], path: str) -> After | None:
        replicated = self.spec.replicated_jobs
        needs = [(each.name, each.status) for each in replicated[position].depends_on]
        if position and self.spec.startup_policy.startup_policy_order == "InOrder":
            needs.append((replicated[position - 1].name, _READY))
        if not all(each in reached for each in needs):
            raise InputError(f"{path}.dependsOn: needs the name of an earlier job, and Ready or Complete")
        text = " and ".join(f"the job {name} is {status.lower()}" for name, status in needs)
        return After(tuple(reached[each] for each in needs), text) if needs else None

    def _places(self) -> Iterator[dict[str, int]]:
        """Each Job's rank and the number of its peers, in the whole set and in its group."""
        groups = [each.group_name for each in self.spec.replicated_jobs for _ in range(each.replicas)]
        sizes, before = Counter(groups), Counter[str]()
        for index, group in enumerate(groups):
            yield {
                "global-replicas": len(groups),
                "job-global-index": index,
                "group-replicas": sizes[group],
                "job-group-index": before[group],
            }
            before[group] += 1

    def _job(self, replicated: ReplicatedJob, index: int, place: dict[str, int]) -> Job:
        own, given = self.metadata, replicated.template
        name = f"{own.name}-{replicated.name}-{index}"
        facts = {
            "jobset-name": own.name,
            "jobset-uid": own.uid,
            "restart-attempt": 0,
            "replicatedjob-name": replicated.name,
            "replicatedjob-replicas": replicated.replicas,
            "job-index": index,
            "job-key": hashlib.sha1(f"{own.namespace}/{name}".encode(), usedforsecurity=False).hexdigest(),
            "group-name": replicated.group_name,
            **place,
        }
        labels = {f"{_PREFIX}{key}": str(value) for key, value in facts.items()}
        notes = own.annotations | given.metadata.annotations
        annotations = labels | {key: notes[key] for key in (_EXCLUSIVE, _BY_NODE_SELECTOR) if key in notes}
        metadata = Metadata(
            labels=given.metadata.labels | labels, annotations=given.metadata.annotations | annotations
        )
        spec = replace(
            given.spec,
            template=marked(given.spec.template, labels, annotations),
            completion_mode=given.spec.completion_mode or "Indexed",
        )
        return Job(self.child(name, metadata), spec=spec)


def _exclusive(job: Job, pods: PodSet) -> Iterator[PodSet]:
    """A Job that wants a domain to itself places its first pod, and the others then follow that one."""
    notes, template, name = job.metadata.annotations, pods.template, job.metadata.name
    if _EXCLUSIVE not in notes:
        yield pods
    elif _BY_NODE_SELECTOR in notes:
        own_nodes = {f"{_ALPHA}namespaced-job": f"{job.metadata.namespace}_{name}"}
        toleration = api.Toleration(f"{_ALPHA}no-schedule", "Exists", effect="NoSchedule")
        template = with_spec(
            template,
            node_selector=template.spec.node_selector | own_nodes,
            tolerations=(*template.spec.tolerations, toleration),
        )
        yield dataclasses.replace(pods, template=template)
    else:
        leader = f"{name}-0"
        template = alone_in_domain(
            template, notes[_EXCLUSIVE], f"{_PREFIX}job-key", PRIORITY, everywhere=True
        )
        yield dataclasses.replace(
            pods,
            template=template,
            indexes=pods.indexes[:1],
            successors=range(0),
            stages=(*pods.stages, leader),
        )
        after = After((Milestone(leader),), f"{leader} has a node")
        yield dataclasses.replace(
            pods, indexes=pods.indexes[1:], after=after, beside=(leader, notes[_EXCLUSIVE])
        )
