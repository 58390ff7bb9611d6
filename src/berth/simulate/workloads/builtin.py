"""Kubernetes' own workloads."""

import dataclasses
from collections.abc import Iterator

from msgspec.structs import replace

from berth.model import api
from berth.model.base import InputError, Metadata, Wire
from berth.model.selectors import Selector
from berth.model.storage import PersistentVolumeClaim
from berth.simulate.validation import check_selector
from berth.simulate.workloads.base import (
    Conditions,
    Lookup,
    Part,
    PodSet,
    Workload,
    check_is_live,
    checked,
    marked,
    numbered,
    with_spec,
)

TEMPLATE_HASH = "pod-template-hash"
_TEMPLATE = "spec.template"
_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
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


class _Selecting(Wire):
    template: api.PodTemplate
    selector: api.LabelSelector | None = None

    def check(self) -> None:
        check_selector(self.selector, "spec.selector")
        if self.selector is None:
            raise InputError("spec.selector is required")
        if not Selector.of(self.selector).matches(self.template.metadata.labels):
            raise InputError("spec.selector does not match spec.template.metadata.labels")


class _Replicating(_Selecting):
    replicas: int = 1


class ReplicaSet(Workload, kw_only=True):
    API_VERSION = "apps/v1"
    spec: _Replicating

    def parts(self, others: Lookup) -> Iterator[Part]:
        self.spec.check()
        yield api.ReplicaSet(self.metadata, api.SelectorSpec(self.spec.selector))
        indexes = range(checked(self.spec.replicas, "spec.replicas"))
        yield self.pod_set(self.spec.template, _TEMPLATE, indexes, numbered(self.metadata.name))


class Deployment(Workload, kw_only=True):
    API_VERSION = "apps/v1"
    spec: _Replicating

    def parts(self, others: Lookup) -> Iterator[Part]:
        self.spec.check()
        version, selector = {TEMPLATE_HASH: self.suffix}, self.spec.selector or api.LabelSelector()
        spec = replace(
            self.spec,
            selector=replace(selector, match_labels=selector.match_labels | version),
            template=marked(self.spec.template, version),
        )
        yield from ReplicaSet(self.child(f"{self.metadata.name}-{self.suffix}"), spec=spec).parts(others)


class _ControllerSpec(Wire):
    template: api.PodTemplate | None = None
    selector: dict[str, str] = {}
    replicas: int = 1


class ReplicationController(Workload):
    API_VERSION = "v1"
    spec: _ControllerSpec = _ControllerSpec()

    def parts(self, others: Lookup) -> Iterator[Part]:
        template = self.spec.template
        selector = self.spec.selector or (template.metadata.labels if template else {})
        yield api.ReplicationController(self.metadata, api.MapSelectorSpec(selector))
        if template:
            _Selecting(template, api.LabelSelector(selector)).check()
            indexes = range(checked(self.spec.replicas, "spec.replicas"))
            yield self.pod_set(template, _TEMPLATE, indexes, numbered(self.metadata.name))


class Ordinals(Wire):
    start: int = 0


class StatefulSetSpec(_Replicating):
    ordinals: Ordinals = Ordinals()
    volume_claim_templates: tuple[PersistentVolumeClaim, ...] = ()


class StatefulSet(Workload, kw_only=True):
    API_VERSION = "apps/v1"
    spec: StatefulSetSpec

    def parts(self, others: Lookup) -> Iterator[Part]:
        self.spec.check()
        yield self.seen
        yield self.pods(_TEMPLATE)

    @property
    def seen(self) -> api.StatefulSet:
        """By the scheduler, which spreads its pods."""
        return api.StatefulSet(self.metadata, api.SelectorSpec(self.spec.selector))

    def pods(self, path: str) -> PodSet:
        def identity(index: int) -> Metadata:
            name = f"{self.metadata.name}-{index}"
            labels = {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": str(index)}
            return Metadata(name=name, labels=labels)

        first = checked(self.spec.ordinals.start, "spec.ordinals.start")
        indexes = range(first, first + checked(self.spec.replicas, "spec.replicas"))
        pods = self.pod_set(self.spec.template, path, indexes, identity)
        return dataclasses.replace(pods, claim_templates=self.spec.volume_claim_templates)


class DaemonSet(Workload, kw_only=True):
    API_VERSION = "apps/v1"
    spec: _Selecting

    def parts(self, others: Lookup) -> Iterator[Part]:
        self.spec.check()
        spec = self.spec.template.spec
        extra = (*_DAEMON_TOLERATIONS, *([_HOST_NETWORK_TOLERATION] if spec.host_network else []))
        template = with_spec(self.spec.template, tolerations=tuple(dict.fromkeys(spec.tolerations + extra)))
        pods = self.pod_set(template, _TEMPLATE, range(0), numbered(self.metadata.name))
        yield dataclasses.replace(pods, on_each_node=True)


class JobSpec(Wire):
    template: api.PodTemplate
    selector: api.LabelSelector | None = None
    parallelism: int = 1
    completions: int | None = None
    completion_mode: str = ""
    active_deadline_seconds: int | None = None
    suspend: bool = False


class JobTemplate(Wire, kw_only=True):
    metadata: Metadata = Metadata()
    spec: JobSpec


class _JobStatus(Conditions):
    succeeded: int = 0


class Job(Workload, kw_only=True):
    API_VERSION = "batch/v1"
    spec: JobSpec
    status: _JobStatus = _JobStatus()

    def parts(self, others: Lookup) -> Iterator[Part]:
        check_selector(self.spec.selector, "spec.selector")
        check_is_live(self.spec.suspend, self.status.ended)
        yield self.pods("spec")

    def pods(self, path: str) -> PodSet:
        """`path` locates its spec."""
        spec, name, uid = self.spec, self.metadata.name, self.metadata.uid
        parallelism = checked(spec.parallelism, f"{path}.parallelism")
        left = parallelism
        if spec.completions is not None:
            left = max(checked(spec.completions, f"{path}.completions") - self.status.succeeded, 0)
        at_once = min(parallelism, left)

        def identity(index: int) -> Metadata:
            own = {_COMPLETION_INDEX: str(index)} if spec.completion_mode == "Indexed" else {}
            return Metadata(name=f"{name}-{index}", labels=own, annotations=own)

        labels = {"job-name": name, "controller-uid": uid}
        labels |= {f"batch.kubernetes.io/{key}": value for key, value in labels.items()}
        pods = self.pod_set(marked(spec.template, labels), f"{path}.template", range(at_once), identity)
        return dataclasses.replace(pods, successors=range(at_once, at_once and left), stages=(f"Job {name}",))


class _CronJobSpec(Wire):
    job_template: JobTemplate
    suspend: bool = False


class CronJob(Workload, kw_only=True):
    """It runs once, whatever its schedule."""

    API_VERSION = "batch/v1"
    spec: _CronJobSpec

    def parts(self, others: Lookup) -> Iterator[Part]:
        template = self.spec.job_template
        check_is_live(self.spec.suspend or template.spec.suspend, ended=False)
        job = Job(self.child(f"{self.metadata.name}-{self.suffix}", template.metadata), spec=template.spec)
        yield job
        yield job.pods("spec.jobTemplate.spec")
