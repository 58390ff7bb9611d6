"""The API server's checks and defaults for the fields that scheduling reads. A typo gives an error."""

from collections.abc import Iterable

from msgspec.structs import replace

from berth.model import api
from berth.model.base import InputError
from berth.model.documents import suggestion
from berth.model.quantity import parse_milli
from berth.model.resources import CPU, EPHEMERAL_STORAGE, MEMORY, container_totals, is_pod_level
from berth.model.selectors import Requirement
from berth.plugins.pod_topology_spread import check_constraints

_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_NATIVE_RESOURCES = (CPU, MEMORY, EPHEMERAL_STORAGE)


def check_node(node: api.Node) -> None:
    check_quantities(node.status.capacity, "status.capacity")
    check_quantities(node.status.allocatable, "status.allocatable")
    for index, taint in enumerate(node.spec.taints):
        _one_of(taint.effect, _EFFECTS, f"spec.taints[{index}].effect")


def check_pod_spec(spec: api.PodSpec, path: str) -> None:
    if not spec.containers:
        raise InputError(f"{path}.containers: at least one is required")
    for field, containers in (("containers", spec.containers), ("initContainers", spec.init_containers)):
        for index, container in enumerate(containers):
            _check_resources(container.resources, f"{path}.{field}[{index}].resources")
            for port in container.ports:
                _one_of(
                    port.protocol or "TCP", ("TCP", "UDP", "SCTP"), f"{path}.{field}[{index}].ports.protocol"
                )
    _check_resources(spec.resources, f"{path}.resources")
    check_quantities(spec.overhead, f"{path}.overhead")
    if spec.preemption_policy:
        _one_of(spec.preemption_policy, ("PreemptLowerPriority", "Never"), f"{path}.preemptionPolicy")
    for index, toleration in enumerate(spec.tolerations):
        where = f"{path}.tolerations[{index}]"
        _one_of(
            toleration.operator or "Equal",
            ("Equal", "Exists", "Gt", "Lt") if toleration.key else ("Exists",),
            f"{where}.operator",
        )
        if toleration.compares and api.int64(toleration.value) is None:
            raise InputError(
                f"{where}.value: {toleration.operator} needs a whole number, not {toleration.value!r}"
            )
        _one_of(toleration.effect or _EFFECTS[0], _EFFECTS, f"{where}.effect")
    check_constraints(spec.topology_spread_constraints, f"{path}.topologySpreadConstraints")
    for index, constraint in enumerate(spec.topology_spread_constraints):
        check_selector(constraint.label_selector, f"{path}.topologySpreadConstraints[{index}].labelSelector")
    _check_node_affinity(spec.affinity.node_affinity, f"{path}.affinity.nodeAffinity")
    _check_pod_affinity(spec.affinity.pod_affinity, f"{path}.affinity.podAffinity")
    _check_pod_affinity(spec.affinity.pod_anti_affinity, f"{path}.affinity.podAntiAffinity")


def with_resource_defaults(spec: api.PodSpec, defaults: api.Resources) -> api.PodSpec:
    def completed(container: api.Container) -> api.Container:
        given, ports = container.resources, container.ports
        if spec.host_network:
            ports = tuple(replace(port, host_port=port.host_port or port.container_port) for port in ports)
        resources = api.Resources(
            defaults.requests | given.limits | given.requests, defaults.limits | given.limits
        )
        return replace(container, resources=resources, ports=ports)

    spec = replace(
        spec,
        containers=tuple(map(completed, spec.containers)),
        init_containers=tuple(map(completed, spec.init_containers)),
    )
    if not spec.resources.limits:
        return spec
    totals = container_totals(spec, api.PodStatus(), {})
    requests = {name: limit for name, limit in spec.resources.limits.items() if is_pod_level(name)}
    requests |= {name: f"{milli}m" for name, milli in totals.items() if name in (CPU, MEMORY)}
    return replace(spec, resources=replace(spec.resources, requests=requests | spec.resources.requests))


def check_quantities(resources: api.ResourceList, path: str) -> None:
    for name, quantity in resources.items():
        try:
            if parse_milli(quantity) < 0:
                raise InputError("must not be negative")
        except InputError as error:
            raise InputError(f"{path}.{name}: {error}") from None


def check_selector(selector: api.LabelSelector | None, path: str) -> None:
    for expression in selector.match_expressions if selector else ():
        _one_of(expression.operator, ("In", "NotIn", "Exists", "DoesNotExist"), f"{path}: operator")
        _check_expressions([expression], path)


def _check_resources(resources: api.Resources, path: str) -> None:
    for field, quantities in (("requests", resources.requests), ("limits", resources.limits)):
        check_quantities(quantities, f"{path}.{field}")
        for name in quantities:
            if name not in _NATIVE_RESOURCES and "/" not in name and not name.startswith("hugepages-"):
                hint = suggestion(name, list(_NATIVE_RESOURCES)) or "; an extended resource needs a domain"
                raise InputError(f"{path}.{field}: {name!r} is not a resource{hint}")


def _check_node_affinity(affinity: api.NodeAffinity, path: str) -> None:
    required = affinity.required.node_selector_terms if affinity.required else ()
    if affinity.required and not required:
        raise InputError(f"{path}: nodeSelectorTerms needs at least one term")
    _check_weights([each.weight for each in affinity.preferred], path)
    for term in (*required, *[each.preference for each in affinity.preferred]):
        _check_expressions((*term.match_expressions, *term.match_fields), path)
        for expression in term.match_fields:
            _one_of(expression.key, ("metadata.name",), f"{path}: matchFields key")


def _check_pod_affinity(affinity: api.PodAffinity, path: str) -> None:
    _check_weights([each.weight for each in affinity.preferred], path)
    for term in (*affinity.required, *[each.pod_affinity_term for each in affinity.preferred]):
        if not term.topology_key:
            raise InputError(f"{path}: topologyKey is required")
        check_selector(term.label_selector, f"{path}: labelSelector")
        check_selector(term.namespace_selector, f"{path}: namespaceSelector")


def _check_weights(weights: list[int], path: str) -> None:
    if not all(1 <= weight <= 100 for weight in weights):
        raise InputError(f"{path}: a weight must be from 1 to 100")


def _check_expressions(expressions: Iterable[api.Expression], path: str) -> None:
    for expression in expressions:
        if fault := Requirement.of(expression).fault:
            raise InputError(f"{path}: {expression.key}: {fault}")


def _one_of(value: str, allowed: tuple[str, ...], path: str) -> None:
    if value not in allowed:
        raise InputError(f"{path}: {value!r} is not one of {', '.join(allowed)}")
