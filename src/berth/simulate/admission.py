"""The defaults that the API server and its admission plugins give to nodes and pods."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from berth.model import api
from berth.model.base import InputError, Metadata
from berth.simulate import refusals
from berth.simulate.manifests import Manifest, Manifests
from berth.simulate.objects import Limit, LimitRange, PriorityClass, RuntimeClass
from berth.simulate.validation import check_node, check_pod_spec, check_quantities, with_resource_defaults

NODE_CRITICAL = PriorityClass(Metadata(name="system-node-critical"), value=2_000_001_000)
_SYSTEM_CLASSES = {
    "system-cluster-critical": PriorityClass(value=2_000_000_000),
    NODE_CRITICAL.key: NODE_CRITICAL,
}
_DEFAULT_TOLERATED = [
    api.Taint(key=f"node.kubernetes.io/{state}", effect="NoExecute") for state in ("not-ready", "unreachable")
]


def admit_node(node: api.Node) -> api.Node:
    check_node(node)
    return replace(
        node, status=replace(node.status, allocatable=node.status.allocatable or node.status.capacity)
    )


def admit_namespace(namespace: api.Namespace) -> api.Namespace:
    labels = namespace.metadata.labels | {"kubernetes.io/metadata.name": namespace.metadata.name}
    return replace(namespace, metadata=replace(namespace.metadata, labels=labels))


class Admission:
    def __init__(self, manifests: Manifests) -> None:
        classes = manifests.of(PriorityClass)
        self._priorities = _SYSTEM_CLASSES | {each.key: each for each in classes}
        defaults = [each for each in classes if each.global_default]
        self._priorities[""] = min(defaults, key=lambda each: each.value, default=PriorityClass())
        self._runtimes = {each.key: each for each in manifests.of(RuntimeClass)}
        self._container_defaults: dict[str, api.Resources] = {}
        self._limits: dict[str, list[Limit]] = {}
        for manifest in manifests.all:
            if isinstance(manifest.object, LimitRange):
                with manifest.blamed():
                    self._add_limit_range(manifest.object)
        self._remarks = manifests.remarks
        #: Each spec as admitted, and why the API server would have refused it.
        self._admitted: dict[bytes, tuple[api.PodSpec, tuple[str, ...]]] = {}

    def admit(
        self, metadata: Metadata, spec: api.PodSpec, source: Manifest, path: str = "spec"
    ) -> api.PodSpec:
        """`path` locates the spec in its manifest."""
        # A pod that has a priority has been through a real API server, and the defaults there are settled.
        namespace = metadata.namespace if spec.priority is None else ""
        try:
            key = msgspec.msgpack.encode(
                (namespace, replace(spec, node_name="any") if spec.node_name else spec)
            )
        except OverflowError:
            raise InputError(f"{path}: has a number that does not fit in 64 bits") from None
        if (known := self._admitted.get(key)) is None:
            check_pod_spec(spec, path)
            admitted = with_resource_defaults(spec, self._container_defaults.get(namespace, api.Resources()))
            faults = tuple(self._faults(admitted, namespace))
            known = self._admitted[key] = (
                _with_default_tolerations(self._with_classes(admitted, path)),
                faults,
            )
        admitted, faults = known
        for fault in faults:
            self._warn(source, f"{path}.{fault}")
        if admitted.node_name != spec.node_name:
            admitted = replace(admitted, node_name=spec.node_name)
        return _with_label_keys(admitted, metadata.labels)

    def check_name(self, source: Manifest) -> None:
        metadata = source.object.metadata
        if not (refusals.is_name(metadata.name) and refusals.is_namespace(metadata.namespace)):
            self._warn(source, "metadata.name and namespace may have only lower-case letters, digits and -")

    def check_labels(self, labels: dict[str, str], source: Manifest) -> None:
        for key, value in labels.items():
            # A simulation's own UIDs are not valid values.
            if not (refusals.is_label(key, value) or key.endswith("-uid")):
                self._warn(source, f"the label {key} has an invalid key or value")

    def priority_of(self, spec: api.PodSpec) -> int:
        if spec.priority is not None:
            return spec.priority
        return self._priorities.get(spec.priority_class_name, PriorityClass()).value

    def _warn(self, source: Manifest, fault: str) -> None:
        self._remarks.add(source.place, source.title, f"the API server would refuse this: {fault}")

    def _faults(self, spec: api.PodSpec, namespace: str) -> Iterator[str]:
        yield from refusals.of_spec(spec)
        if spec.priority is None and (spec.runtime_class_name or spec.overhead):
            yield from refusals.of_runtime(spec, self._runtimes.get(spec.runtime_class_name))
        for limit in self._limits.get(namespace, ()):
            yield from refusals.of_limit(spec, limit)

    def _add_limit_range(self, limit_range: LimitRange) -> None:
        namespace = limit_range.metadata.namespace
        for index, limit in enumerate(limit_range.spec.limits):
            for each in (
                limit.min,
                limit.max,
                limit.default,
                limit.default_request,
                limit.max_limit_request_ratio,
            ):
                check_quantities(each, f"spec.limits[{index}]")
            self._limits.setdefault(namespace, []).append(limit)
            if limit.type == "Container":
                known = self._container_defaults.get(namespace, api.Resources())
                limits = limit.max | limit.default
                requests = limit.min | limits | limit.default_request
                self._container_defaults[namespace] = api.Resources(
                    requests | known.requests, limits | known.limits
                )

    def _with_classes(self, spec: api.PodSpec, path: str) -> api.PodSpec:
        if spec.priority is None:
            priority = self._priorities.get(spec.priority_class_name)
            if priority is None:
                raise InputError(
                    f"{path}.priorityClassName: no PriorityClass {spec.priority_class_name!r} is given"
                )
            spec = replace(
                spec,
                priority=priority.value,
                preemption_policy=priority.preemption_policy or spec.preemption_policy,
            )
        elif not -(2**31) <= spec.priority < 2**31:
            raise InputError(f"{path}.priority: is out of range")
        if runtime := self._runtimes.get(spec.runtime_class_name):
            spec = replace(
                spec,
                overhead=spec.overhead or runtime.overhead.pod_fixed,
                node_selector=runtime.scheduling.node_selector | spec.node_selector,
                tolerations=tuple(dict.fromkeys(spec.tolerations + runtime.scheduling.tolerations)),
            )
        return spec


def _with_default_tolerations(spec: api.PodSpec) -> api.PodSpec:
    missing = [
        api.Toleration(key=taint.key, operator="Exists", effect=taint.effect)
        for taint in _DEFAULT_TOLERATED
        if not any(
            each.key in ("", taint.key) and each.effect in ("", taint.effect) for each in spec.tolerations
        )
    ]
    return replace(spec, tolerations=(*spec.tolerations, *missing))


def _with_label_keys(spec: api.PodSpec, labels: dict[str, str]) -> api.PodSpec:
    """Writes the pod's own values for `matchLabelKeys` and `mismatchLabelKeys` into its affinity terms."""

    def merged(term: api.PodAffinityTerm) -> api.PodAffinityTerm:
        extra = [
            api.Expression(key, operator, (labels[key],))
            for operator, keys in (("In", term.match_label_keys), ("NotIn", term.mismatch_label_keys))
            for key in keys
            if key in labels
        ]
        selector = term.label_selector
        if not (extra and selector):
            return term
        return replace(
            term, label_selector=replace(selector, match_expressions=(*selector.match_expressions, *extra))
        )

    def all_merged(rules: api.PodAffinity) -> api.PodAffinity:
        preferred = [
            replace(each, pod_affinity_term=merged(each.pod_affinity_term)) for each in rules.preferred
        ]
        return api.PodAffinity(tuple(map(merged, rules.required)), tuple(preferred))

    near, apart = spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity
    if not (near.required or near.preferred or apart.required or apart.preferred):
        return spec
    affinity = replace(spec.affinity, pod_affinity=all_merged(near), pod_anti_affinity=all_merged(apart))
    return spec if affinity == spec.affinity else replace(spec, affinity=affinity)
