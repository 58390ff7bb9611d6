"""KubeRay's clusters, and the jobs and services that bring their own."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from berth.dialects.yunikorn import metadata as yunikorn
from berth.model import api
from berth.model.base import InputError, Metadata, Wire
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
from berth.simulate.workloads.builtin import Job, JobSpec

CLUSTER = "ray.io/cluster"
_HEAD, _SUBMITTER, _STAGE = "headgroup", "submittergroup", "cluster"
_VOLCANO_QUEUE, _GANG = "volcano.sh/queue-name", "ray.io/gang-scheduling-enabled"
_YUNIKORN_APP = f"{yunikorn.PREFIX}app-id"
_AUTOSCALER = api.Resources({"cpu": "500m", "memory": "512Mi"}, {"cpu": "500m", "memory": "512Mi"})
_SUBMITTING = api.Container(
    "ray-job-submitter",
    resources=api.Resources({"cpu": "500m", "memory": "200Mi"}, {"cpu": "1", "memory": "1Gi"}),
)


class _HeadGroup(Wire):
    template: api.PodTemplate


class _WorkerGroup(Wire):
    group_name: str
    template: api.PodTemplate
    replicas: int = 0
    min_replicas: int = 0
    max_replicas: int = 2**31 - 1
    num_of_hosts: int = 1
    suspend: bool = False


class _AutoscalerOptions(Wire):
    resources: api.Resources | None = None


class _ClusterSpec(Wire):
    head_group_spec: _HeadGroup
    worker_group_specs: tuple[_WorkerGroup, ...] = ()
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: _AutoscalerOptions = _AutoscalerOptions()
    suspend: bool = False


class _Group(NamedTuple):
    name: str
    pods: PodSet
    #: How many of them an autoscaler would leave.
    least: int


class RayCluster(Workload, kw_only=True):
    API_VERSION = "ray.io/v1"
    spec: _ClusterSpec

    def parts(self, others: Lookup) -> Iterator[Part]:
        check_is_live(self.spec.suspend, ended=False)
        return _scheduled(self, self, self.groups("spec"))

    def groups(self, path: str) -> list[_Group]:
        """`path` locates its spec."""
        spec, name = self.spec, self.metadata.name
        check_names((each.group_name for each in spec.worker_group_specs), f"{path}.workerGroupSpecs")
        template = self._labelled(spec.head_group_spec.template, "head", _HEAD)
        if spec.enable_in_tree_autoscaling:
            sidecar = api.Container("autoscaler", resources=spec.autoscaler_options.resources or _AUTOSCALER)
            template = with_spec(template, containers=(*template.spec.containers, sidecar))
        head = self.pod_set(
            template, f"{path}.headGroupSpec.template", range(1), lambda _: Metadata(name=f"{name}-head")
        )
        workers = [
            self._workers(each, f"{path}.workerGroupSpecs[{index}]")
            for index, each in enumerate(spec.worker_group_specs)
            if not each.suspend
        ]
        return [_Group(_HEAD, head, 1), *workers]

    def _workers(self, group: _WorkerGroup, path: str) -> _Group:
        hosts, least = checked(group.num_of_hosts, f"{path}.numOfHosts"), group.min_replicas
        replicas = max(min(group.replicas, group.max_replicas), checked(least, f"{path}.minReplicas"))

        def identity(index: int) -> Metadata:
            replica, host = divmod(index, hosts)
            labels = {"ray.io/worker-group-replica-index": str(replica)}
            if hosts > 1:
                labels["ray.io/worker-group-replica-name"] = f"{group.group_name}-{replica}"
                labels["ray.io/replica-host-index"] = str(host)
            return Metadata(name=f"{self.metadata.name}-{group.group_name}-worker-{index}", labels=labels)

        template = self._labelled(group.template, "worker", group.group_name)
        pods = self.pod_set(template, f"{path}.template", range(replicas * hosts), identity)
        return _Group(group.group_name, pods, least * hosts)

    def _labelled(self, template: api.PodTemplate, node_type: str, group: str) -> api.PodTemplate:
        defaults = {
            "ray.io/is-ray-node": "yes",
            "ray.io/identifier": f"{self.metadata.name}-{node_type}",
            "app.kubernetes.io/name": "kuberay",
            "app.kubernetes.io/created-by": "kuberay-operator",
        }
        fixed = {CLUSTER: self.metadata.name, "ray.io/node-type": node_type, "ray.io/group": group}
        return marked(template, defaults | template.metadata.labels | fixed)


class _JobSpec(Wire):
    ray_cluster_spec: _ClusterSpec | None = None
    cluster_selector: dict[str, str] = {}
    submission_mode: str = "K8sJobMode"
    submitter_pod_template: api.PodTemplate | None = None
    suspend: bool = False


class _JobStatus(Wire):
    job_deployment_status: str = ""
    ray_cluster_name: str = ""


class RayJob(Workload):
    API_VERSION = "ray.io/v1"
    spec: _JobSpec = _JobSpec()
    status: _JobStatus = _JobStatus()

    def parts(self, others: Lookup) -> Iterator[Part]:
        spec, name = self.spec, self.metadata.name
        check_is_live(spec.suspend, self.status.job_deployment_status in ("Complete", "Failed"))
        template = spec.submitter_pod_template or api.PodTemplate(spec=api.PodSpec((_SUBMITTING,)))
        job = Job(self.child(name, Metadata(labels=_origin(self))), spec=JobSpec(template))
        submitter = dataclasses.replace(job.pods("spec"), path="spec.submitterPodTemplate")
        submitters = [submitter] if spec.submission_mode == "K8sJobMode" else []
        yield from [job] * len(submitters)
        if spec.cluster_selector:
            yield from submitters
            return
        if (wanted := spec.ray_cluster_spec) is None:
            raise InputError("spec: needs rayClusterSpec or clusterSelector")
        if spec.submission_mode == "SidecarMode":
            head = wanted.head_group_spec.template
            head = with_spec(head, containers=(*head.spec.containers, _SUBMITTING))
            wanted = replace(wanted, head_group_spec=_HeadGroup(head))
        yield (cluster := _cluster_of(self, wanted, self.status.ray_cluster_name))
        groups = [
            each._replace(pods=dataclasses.replace(each.pods, stages=(_STAGE,)))
            for each in cluster.groups("spec.rayClusterSpec")
        ]
        size = sum(len(each.pods.indexes) for each in groups)
        after = After((Milestone(_STAGE, size),), "the Ray cluster is ready")
        groups += [_Group(_SUBMITTER, dataclasses.replace(each, after=after), 1) for each in submitters]
        yield from _scheduled(self, cluster, groups)


class _ServiceSpec(Wire):
    ray_cluster_config: _ClusterSpec
    suspend: bool = False


class RayService(Workload, kw_only=True):
    API_VERSION = "ray.io/v1"
    spec: _ServiceSpec

    def parts(self, others: Lookup) -> Iterator[Part]:
        check_is_live(self.spec.suspend, ended=False)
        yield (cluster := _cluster_of(self, self.spec.ray_cluster_config))
        yield from _scheduled(cluster, cluster, cluster.groups("spec.rayClusterConfig"))


def _origin(parent: Workload) -> dict[str, str]:
    name, kind = parent.metadata.name, parent.kind_name()
    return {"ray.io/originated-from-cr-name": name, "ray.io/originated-from-crd": kind}


def _cluster_of(parent: Workload, spec: _ClusterSpec, name: str = "") -> RayCluster:
    given = replace(parent.metadata, labels=parent.metadata.labels | _origin(parent))
    return RayCluster(parent.child(name or f"{parent.metadata.name}-{parent.suffix}", given), spec=spec)


def _scheduler_of(labels: dict[str, str], groups: list[_Group]) -> str:
    """The operator's `--batch-scheduler`, as far as the job's own marks tell it."""
    if named := labels.get("ray.io/scheduler-name"):
        return gangs.COSCHEDULING if named == "scheduler-plugins" else named
    if _VOLCANO_QUEUE in labels:
        return gangs.VOLCANO
    if _YUNIKORN_APP in labels or yunikorn.QUEUE in labels:
        return gangs.YUNIKORN
    return gangs.gang_scheduler(each.pods.template for each in groups)


def _scheduled(parent: Workload, cluster: RayCluster, groups: list[_Group]) -> Iterator[Part]:
    labels = parent.metadata.labels
    scheduler = _scheduler_of(labels, groups)
    if scheduler in (gangs.VOLCANO, gangs.COSCHEDULING, gangs.YUNIKORN):
        groups = [each._replace(pods=_handed_to(scheduler, each.pods, labels)) for each in groups]
    if scheduler == gangs.YUNIKORN and _GANG in labels:
        yield from gangs.task_groups(groups)
    elif scheduler == gangs.VOLCANO or (scheduler == gangs.COSCHEDULING and _GANG in labels):
        shrinks = cluster.spec.enable_in_tree_autoscaling and scheduler == gangs.VOLCANO
        counts = [(each.pods, each.least if shrinks else len(each.pods.indexes)) for each in groups]
        # A submitter needs room, but does not exist until the others run.
        members = sum(number for pods, number in counts if not pods.after)
        name = f"ray-{parent.metadata.name}-pg" if scheduler == gangs.VOLCANO else cluster.metadata.name
        metadata = parent.child(name, Metadata(annotations=parent.metadata.annotations))
        gang = gangs.PodGroup(metadata, members, gangs.requests_of(counts), _volcano_fields(labels))
        yield from gang.around(scheduler, [(each.name, each.pods) for each in groups])
    else:
        yield from (each.pods for each in groups)


def _handed_to(scheduler: str, pods: PodSet, given: dict[str, str]) -> PodSet:
    names = {_YUNIKORN_APP: "applicationId", yunikorn.QUEUE: "queue", _VOLCANO_QUEUE: _VOLCANO_QUEUE}
    labels = {name: given[key] for key, name in names.items() if key in given}
    return gangs.served_by(scheduler, dataclasses.replace(pods, template=marked(pods.template, labels)))


def _volcano_fields(labels: dict[str, str]) -> dict[str, object]:
    topology: dict[str, object] = {}
    if mode := labels.get("volcano.sh/network-topology-mode"):
        topology["mode"] = mode
        if tier := labels.get(key := "volcano.sh/network-topology-highest-tier-allowed"):
            if not (tier.isdecimal() and len(tier) < 10):
                raise InputError(f"label {key}: {tier!r} is not a whole number")
            topology["highestTierAllowed"] = int(tier)
    return {
        "queue": labels.get(_VOLCANO_QUEUE),
        "priorityClassName": labels.get("ray.io/priority-class-name"),
        "networkTopology": topology,
    }
