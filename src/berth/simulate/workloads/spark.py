"""The Spark operator's applications: a driver, and the executors that it first asks for."""

import dataclasses
import re
from collections.abc import Iterator

from msgspec.structs import replace

from berth.model import api
from berth.model.base import InputError, Metadata, OwnerReference, Wire
from berth.model.quantity import Quantity
from berth.model.resources import CPU, MEMORY
from berth.simulate.start_order import Milestone
from berth.simulate.workloads import gangs
from berth.simulate.workloads.base import (
    After,
    LeftOut,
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

NAME = "sparkoperator.k8s.io/app-name"
_DRIVER, _EXECUTOR = "driver", "executor"
_MIN_OVERHEAD_MIB = 384
_SIZE = re.compile(r"([0-9]{1,18})(?:([kmgtp])b?|(b))?")
#: Settings that bring in what a simulation cannot see, or does not model.
_UNREAD = re.compile(
    r"spark\.kubernetes\.\w+\.(podTemplateFile|volumes\.persistentVolumeClaim\.)|spark\.\w+\.resource\."
)


class _GPU(Wire):
    name: str = ""
    quantity: int = 0


class _Role(Wire):
    template: api.PodTemplate = api.PodTemplate()
    instances: int | None = None
    pod_name: str = ""
    cores: int | None = None
    core_request: Quantity = ""
    core_limit: Quantity = ""
    memory: str = ""
    memory_overhead: str = ""
    gpu: _GPU = _GPU()
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    affinity: api.Affinity | None = None
    tolerations: tuple[api.Toleration, ...] = ()
    scheduler_name: str = ""
    priority_class_name: str = ""
    host_network: bool = False
    sidecars: tuple[api.Container, ...] = ()
    init_containers: tuple[api.Container, ...] = ()
    volume_mounts: tuple[api.Named, ...] = ()


class _DynamicAllocation(Wire):
    enabled: bool = False
    initial_executors: int | None = None
    min_executors: int | None = None


class _BatchOptions(Wire):
    queue: str = ""
    priority_class_name: str = ""
    resources: api.ResourceList = {}


class _Spec(Wire):
    type: str = ""
    mode: str = "cluster"
    suspend: bool = False
    driver: _Role = _Role()
    executor: _Role = _Role()
    spark_conf: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    volumes: tuple[api.Volume, ...] = ()
    memory_overhead_factor: str = ""
    dynamic_allocation: _DynamicAllocation = _DynamicAllocation()
    batch_scheduler: str = ""
    batch_scheduler_options: _BatchOptions = _BatchOptions()

    def under(self, prefix: str) -> dict[str, str]:
        return {
            key.removeprefix(prefix): each for key, each in self.spark_conf.items() if key.startswith(prefix)
        }

    def is_on(self, key: str) -> bool:
        return self.spark_conf.get(key, "").lower() == "true"

    def number(self, given: int | None, key: str) -> int | None:
        """A field, or else the setting that it stands for."""
        if given is not None or key not in self.spark_conf:
            return given
        if not re.fullmatch(r"[0-9]{1,9}", text := self.spark_conf[key].strip()):
            raise InputError(f"spec.sparkConf: {key}: {text[:100]!r} is not a whole number")
        return int(text)

    @property
    def executors(self) -> int:
        instances, dynamic = (
            self.number(self.executor.instances, "spark.executor.instances"),
            self.dynamic_allocation,
        )
        if not (dynamic.enabled or self.is_on("spark.dynamicAllocation.enabled")):
            return 1 if instances is None else instances
        return max(
            instances or 0,
            self.number(dynamic.initial_executors, "spark.dynamicAllocation.initialExecutors") or 0,
            self.number(dynamic.min_executors, "spark.dynamicAllocation.minExecutors") or 0,
        )

    def resources(self, name: str, role: _Role) -> api.Resources:
        conf = self.spark_conf
        cores = self.number(role.cores, f"spark.{name}.cores") or 1
        memory = f"{self._memory(name, role)}Mi"
        limits: api.ResourceList = {MEMORY: memory}
        if limit := role.core_limit or conf.get(f"spark.kubernetes.{name}.limit.cores"):
            limits[CPU] = limit
        if role.gpu.name and role.gpu.quantity > 0:
            limits[role.gpu.name] = role.gpu.quantity
        request = role.core_request or conf.get(f"spark.kubernetes.{name}.request.cores") or cores
        return api.Resources({CPU: request, MEMORY: memory}, limits)

    def _memory(self, name: str, role: _Role) -> int:
        """In MiB: the heap, and all that Spark allows for beside it."""
        conf, path = self.spark_conf, f"spec.{name}"
        heap = _mebibytes(role.memory or conf.get(f"spark.{name}.memory", "1g"), f"{path}.memory")
        if overhead := role.memory_overhead or conf.get(f"spark.{name}.memoryOverhead"):
            total = heap + _mebibytes(overhead, f"{path}.memoryOverhead")
        else:
            factor = (
                conf.get(f"spark.{name}.memoryOverheadFactor")
                or self.memory_overhead_factor
                or conf.get(
                    "spark.kubernetes.memoryOverheadFactor", "0.4" if self.type in ("Python", "R") else "0.1"
                )
            )
            if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{0,20})?|\.[0-9]{1,20}", factor):
                raise InputError(f"spec.memoryOverheadFactor: {factor[:100]!r} is not a number")
            total = heap + max(int(heap * float(factor)), _MIN_OVERHEAD_MIB)
        if name == _EXECUTOR and self.type == "Python":
            total += _mebibytes(conf.get(key := "spark.executor.pyspark.memory", "0"), key)
        if name == _EXECUTOR and self.is_on("spark.memory.offHeap.enabled"):
            total += _mebibytes(conf.get(key := "spark.memory.offHeap.size", "0"), key, unit="b")
        return total


class _State(Wire):
    state: str = ""


class _Status(Wire):
    application_state: _State = _State()


class SparkApplication(Workload):
    API_VERSION = "sparkoperator.k8s.io/v1beta2"
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def parts(self, others: Lookup) -> Iterator[Part]:
        check_is_live(self.spec.suspend, self.status.application_state.state in ("COMPLETED", "FAILED"))
        spec, name = self.spec, self.metadata.name
        yield from (LeftOut(f"spec.sparkConf: {key}") for key in spec.spark_conf if _UNREAD.match(key))
        indexes = range(1, 1 + checked(spec.executors, "spec.executor.instances"))
        template = self._template(_EXECUTOR, spec.executor)
        executors = self.pod_set(
            template, "spec.executor", indexes, numbered(f"{name}-exec", "spark-exec-id")
        )
        if spec.mode == "client":
            yield from self._scheduled({_EXECUTOR: executors})
            return
        pod = (
            spec.driver.pod_name
            or spec.spark_conf.get("spark.kubernetes.driver.pod.name")
            or f"{name}-driver"
        )
        driver = self.pod_set(
            self._template(_DRIVER, spec.driver), "spec.driver", range(1), lambda _: Metadata(pod)
        )
        executors = dataclasses.replace(
            executors,
            owner=OwnerReference("v1", "Pod", pod, f"{self.metadata.namespace}/{pod}", controller=True),
            after=After((Milestone(_DRIVER),), f"{pod} runs"),
        )
        yield from self._scheduled(
            {_DRIVER: dataclasses.replace(driver, stages=(_DRIVER,)), _EXECUTOR: executors}
        )

    def _template(self, name: str, role: _Role) -> api.PodTemplate:
        spec, own, given = self.spec, self.metadata, role.template.spec
        labels = own.labels | spec.under(f"spark.kubernetes.{name}.label.") | role.labels
        labels |= {
            NAME: own.name,
            "sparkoperator.k8s.io/launched-by-spark-operator": "true",
            "spark-app-name": own.name,
            "spark-app-selector": f"spark-{own.name}-{self.suffix}",
            "spark-role": name,
        }
        main, *rest = sorted(
            given.containers or [api.Container(f"spark-kubernetes-{name}")],
            key=lambda each: each.name != f"spark-kubernetes-{name}",
        )
        had, sized = main.resources, spec.resources(name, role)
        main = replace(
            main, resources=api.Resources(had.requests | sized.requests, had.limits | sized.limits)
        )
        selector = given.node_selector | spec.under("spark.kubernetes.node.selector.") | spec.node_selector
        selector |= spec.under(f"spark.kubernetes.{name}.node.selector.") | role.node_selector
        schedulers = (
            spec.batch_scheduler,
            role.scheduler_name,
            spec.spark_conf.get(f"spark.kubernetes.{name}.scheduler.name"),
            spec.spark_conf.get("spark.kubernetes.scheduler.name"),
            given.scheduler_name,
        )
        return with_spec(
            marked(
                role.template, labels, spec.under(f"spark.kubernetes.{name}.annotation.") | role.annotations
            ),
            containers=(main, *rest, *role.sidecars),
            init_containers=given.init_containers + role.init_containers,
            node_selector=selector,
            affinity=role.affinity or given.affinity,
            tolerations=given.tolerations + role.tolerations,
            scheduler_name=next(filter(None, schedulers), ""),
            priority_class_name=role.priority_class_name or given.priority_class_name,
            host_network=role.host_network or given.host_network,
            volumes=(
                *given.volumes,
                *[each for each in spec.volumes if api.Named(each.name) in role.volume_mounts],
            ),
        )

    def _scheduled(self, roles: dict[str, PodSet]) -> Iterator[Part]:
        scheduler, options, name = (
            self.spec.batch_scheduler,
            self.spec.batch_scheduler_options,
            self.metadata.name,
        )
        counts = [(each, len(each.indexes)) for each in roles.values()]
        if scheduler == gangs.YUNIKORN:
            queue = {"queue": options.queue} if options.queue else {}
            groups = [
                (f"spark-{role}", each, len(each.indexes)) for role, each in roles.items() if each.indexes
            ]
            for each in gangs.task_groups(groups):
                yield dataclasses.replace(each, template=marked(each.template, queue))
        elif scheduler in (gangs.VOLCANO, "kube-scheduler"):
            gang = gangs.PodGroup(
                self.child(f"spark-{name}-pg" if scheduler == gangs.VOLCANO else f"{name}-pg"),
                1,
                options.resources or gangs.requests_of(counts),
                {"queue": options.queue, "priorityClassName": options.priority_class_name},
            )
            yield from gang.around(scheduler, [("", each) for each in roles.values()])
        else:
            yield from roles.values()


class _ScheduledSpec(Wire):
    template: _Spec = _Spec()
    suspend: bool = False


class ScheduledSparkApplication(Workload):
    """It runs once, whatever its schedule."""

    API_VERSION = SparkApplication.API_VERSION
    spec: _ScheduledSpec = _ScheduledSpec()

    def parts(self, others: Lookup) -> Iterator[Part]:
        check_is_live(self.spec.suspend, ended=False)
        metadata = self.child(f"{self.metadata.name}-{self.suffix}", Metadata(labels=self.metadata.labels))
        return SparkApplication(metadata, self.spec.template).parts(others)


def _mebibytes(size: str, path: str, unit: str = "m") -> int:
    """Of a size as Java writes it, where `512m` is 512 MiB."""
    if not (parts := _SIZE.fullmatch(size.strip().lower())):
        raise InputError(f"{path}: {size[:100]!r} is not a size as Spark writes it, such as 512m or 4g")
    return int(parts[1]) << 10 * "bkmgtp".index(parts[2] or parts[3] or unit) >> 20
