"""The pods that controllers would make for Deployments, ReplicaSets, StatefulSets, DaemonSets and Jobs."""

import zlib
from collections.abc import Iterator

from msgspec.structs import replace

from berth.model import api
from berth.model.base import ApiObject, InputError, Metadata, OwnerReference
from berth.model.selectors import NodeChoice, Selector
from berth.model.storage import PersistentVolumeClaim
from berth.plugins.taint_toleration import HARD_EFFECTS, untolerated
from berth.simulate.admission import Admission
from berth.simulate.manifests import Manifests
from berth.simulate.objects import DaemonSet, Deployment, Job, ReplicaSet, StatefulSet, Workload
from berth.simulate.times import RUNS_FOR, times_in
from berth.simulate.validation import check_selector
from berth.state.cluster import Cluster
from berth.state.selection import Selection

#: How many pods all the workloads together may ask for.
MAX_PODS = 1_000_000

_TEMPLATE_HASH = "pod-template-hash"
_DAEMON_TOLERATIONS = tuple(
    api.Toleration(key=f"node.kubernetes.io/{state}", operator="Exists", effect=effect)
    for effect, states in (
        ("NoExecute", ("not-ready", "unreachable")),
        ("NoSchedule", ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")),
    )
    for state in states
)
_HOST_NETWORK_TOLERATION = api.Toleration(
    key="node.kubernetes.io/network-unavailable", operator="Exists", effect="NoSchedule"
)


class Controllers:
    def __init__(self, manifests: Manifests, admission: Admission, cluster: Cluster) -> None:
        self._admission = admission
        self._cluster = cluster
        self._taken = {pod.metadata.key for pod in manifests.of(api.Pod)}
        #: The workloads that have already made something, as (namespace, kind, name).
        self._active: set[tuple[str, str, str]] = set()
        for made in (*manifests.of(api.Pod), *manifests.of(ReplicaSet)):
            if owner := made.metadata.controller:
                self._active.add((made.metadata.namespace, owner.kind, owner.name))
                if suffix := made.metadata.labels.get(_TEMPLATE_HASH):
                    self._active.add(
                        (made.metadata.namespace, "Deployment", owner.name.removesuffix(f"-{suffix}"))
                    )
        #: For each Job, the indexes of the pods that it makes as earlier ones succeed.
        self._later: dict[str, Iterator[int]] = {}
        asked = 0
        for manifest in manifests.all:
            if isinstance(manifest.object, Workload) and not self._is_active(manifest.object):
                with manifest.blamed():
                    asked += self._count(manifest.object) + self._successors(manifest.object)
                    if asked > MAX_PODS:
                        raise InputError(f"takes the workloads past the limit of {MAX_PODS:,} pods")

    def expand(self, workload: Workload) -> Iterator[ApiObject]:
        """The workload as the scheduler sees it, if it does, and then its claims and pods."""
        _check(workload)
        if isinstance(workload, Deployment):
            if self._is_active(workload):
                return
            workload = _replica_set(workload)
        if isinstance(workload, ReplicaSet | StatefulSet):
            kind = api.ReplicaSet if isinstance(workload, ReplicaSet) else api.StatefulSet
            yield kind(workload.metadata, api.SelectorSpec(workload.spec.selector))
        if self._is_active(workload):
            return
        if isinstance(workload, DaemonSet):
            yield from self._daemons(workload)
            return
        first = workload.spec.ordinals.start
        stop = first + self._count(workload)
        if isinstance(workload, Job):
            self._later[workload.key] = iter(range(stop, stop + self._successors(workload)))
        for index in range(first, stop):
            spec = workload.spec.template.spec
            for template in workload.spec.volume_claim_templates:
                claim = _stateful_claim(template, workload.metadata, index)
                if claim.key not in self._cluster.storage.claims:
                    yield claim
                mount = api.Volume(
                    name=template.metadata.name, persistent_volume_claim=api.ClaimSource(claim.metadata.name)
                )
                spec = replace(
                    spec, volumes=(*[each for each in spec.volumes if each.name != mount.name], mount)
                )
            yield self._pod(workload, str(index), spec)

    def after_success(self, owner: ApiObject) -> api.Pod | None:
        """The pod that a Job makes next, if it has completions left."""
        if not isinstance(owner, Job) or (index := next(self._later[owner.key], None)) is None:
            return None
        return self._pod(owner, str(index), owner.spec.template.spec)

    def is_idle(self, given: ApiObject) -> bool:
        """Whether it is a workload that makes no pods, because the input has some of its own."""
        return isinstance(given, Workload) and self._is_active(given)

    def _successors(self, workload: Workload) -> int:
        spec = workload.spec
        ends = RUNS_FOR in times_in(workload.metadata) | times_in(spec.template.metadata)
        if not (isinstance(workload, Job) and ends and (at_once := self._count(workload))):
            return 0
        return max((spec.completions or 0) - workload.status.succeeded - at_once, 0)

    def _is_active(self, workload: Workload) -> bool:
        return (workload.metadata.namespace, type(workload).__name__, workload.metadata.name) in self._active

    def _count(self, workload: Workload) -> int:
        spec = workload.spec
        for field, number in (
            ("replicas", spec.replicas),
            ("parallelism", spec.parallelism),
            ("completions", spec.completions or 0),
        ):
            if number < 0:
                raise InputError(f"spec.{field}: must not be negative")
        if isinstance(workload, DaemonSet):
            return self._cluster.nodes.count
        if not isinstance(workload, Job):
            return spec.replicas
        ended = any(
            each.type in ("Complete", "Failed") and each.status == "True"
            for each in workload.status.conditions
        )
        remaining = (
            spec.parallelism if spec.completions is None else spec.completions - workload.status.succeeded
        )
        return 0 if ended or spec.suspend else max(0, min(spec.parallelism, remaining))

    def _daemons(self, workload: DaemonSet) -> Iterator[api.Pod]:
        spec = workload.spec.template.spec
        extra = (*_DAEMON_TOLERATIONS, *([_HOST_NETWORK_TOLERATION] if spec.host_network else []))
        spec = replace(spec, tolerations=tuple(dict.fromkeys(spec.tolerations + extra)))
        self._admission.admit(workload.metadata, spec, "spec.template.spec")
        nodes, wanted = Selection(self._cluster), spec.affinity.node_affinity
        eligible = nodes.chosen(NodeChoice.of(spec.node_selector, wanted.required))
        for row in (eligible & (untolerated(nodes, spec.tolerations, HARD_EFFECTS) == 0)).nonzero()[0]:
            name = self._cluster.nodes.hosts[row].name
            if spec.node_name in ("", name):
                here = api.NodeSelectorTerm(match_fields=(api.Expression("metadata.name", "In", (name,)),))
                affinity = replace(
                    spec.affinity, node_affinity=replace(wanted, required=api.NodeSelector((here,)))
                )
                yield self._pod(workload, name, replace(spec, affinity=affinity))

    def _pod(self, workload: Workload, suffix: str, spec: api.PodSpec) -> api.Pod:
        owner, template = workload.metadata, workload.spec.template.metadata
        name, labels = f"{owner.name}-{suffix}", template.labels
        # Workloads of different kinds may share a name.
        while f"{owner.namespace}/{name}" in self._taken:
            name += "x"
        self._taken.add(uid := f"{owner.namespace}/{name}")
        if isinstance(workload, StatefulSet):
            labels = labels | {
                "statefulset.kubernetes.io/pod-name": name,
                "apps.kubernetes.io/pod-index": suffix,
            }
        elif isinstance(workload, Job):
            labels = labels | {"job-name": owner.name, "batch.kubernetes.io/job-name": owner.name}
        version = "batch/v1" if isinstance(workload, Job) else "apps/v1"
        reference = OwnerReference(version, type(workload).__name__, owner.name, owner.uid, controller=True)
        metadata = Metadata(
            name=name,
            namespace=owner.namespace,
            uid=uid,
            labels=labels,
            annotations=times_in(owner) | template.annotations,
            owner_references=(reference,),
        )
        return api.Pod(metadata, self._admission.admit(metadata, spec, "spec.template.spec"))


def _stateful_claim(template: PersistentVolumeClaim, owner: Metadata, index: int) -> PersistentVolumeClaim:
    name = f"{template.metadata.name}-{owner.name}-{index}"
    return replace(
        template,
        metadata=replace(
            template.metadata, name=name, namespace=owner.namespace, uid=f"{owner.namespace}/{name}"
        ),
    )


def _check(workload: Workload) -> None:
    selector = workload.spec.selector
    check_selector(selector, "spec.selector")
    if selector is None and not isinstance(workload, Job):
        raise InputError("spec.selector is required")
    if selector and not Selector.of(selector).matches(workload.spec.template.metadata.labels):
        raise InputError("spec.selector does not match spec.template.metadata.labels")


def _replica_set(deployment: Deployment) -> ReplicaSet:
    spec, template = deployment.spec, deployment.spec.template
    # Of the name and not the template, so that `cpu: 1` and `cpu: "1"` give pods of the same names.
    version = {_TEMPLATE_HASH: f"{zlib.crc32(deployment.key.encode()) % 16**5:05x}"}
    selector = spec.selector or api.LabelSelector()
    return ReplicaSet(
        metadata=replace(deployment.metadata, name=f"{deployment.metadata.name}-{version[_TEMPLATE_HASH]}"),
        spec=replace(
            spec,
            selector=replace(selector, match_labels=selector.match_labels | version),
            template=replace(
                template, metadata=replace(template.metadata, labels=template.metadata.labels | version)
            ),
        ),
    )
