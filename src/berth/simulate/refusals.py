"""Why the API server would refuse a pod that a simulation can still place.

Manifests that are written only for a simulation often break these rules, so they give warnings.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from berth.model import api
from berth.model.quantity import parse_milli
from berth.model.resources import container_totals, is_extended
from berth.simulate.objects import Limit, RuntimeClass

_DOMAIN = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_NAME, _LABEL_KEY, _LABEL_VALUE = map(re.compile, (_DOMAIN, f"({_DOMAIN}/)?{_WORD}", f"({_WORD})?"))
_MAX_NAME = 253


def is_name(name: str) -> bool:
    return len(name) <= _MAX_NAME and _NAME.fullmatch(name) is not None


@lru_cache(maxsize=4096)
def is_namespace(name: str) -> bool:
    return len(name) < 64 and "." not in name and is_name(name)


@lru_cache(maxsize=4096)
def is_label(key: str, value: str) -> bool:
    return len(key) < _MAX_NAME + 65 and bool(_LABEL_KEY.fullmatch(key) and _LABEL_VALUE.fullmatch(value))


def of_spec(spec: api.PodSpec) -> Iterator[str]:
    """For a spec that has its defaults. Each reason begins with the field."""
    containers = (*spec.containers, *spec.init_containers)
    for container in containers:
        yield from _of_resources(container.resources, f"containers: {container.name}")
    if spec.resources.requests:
        yield from _of_resources(spec.resources, "resources")
        totals = container_totals(spec, api.PodStatus(), {})
        for name, request in spec.resources.requests.items():
            if parse_milli(request) < totals.get(name, 0):
                yield f"resources: the pod requests less {name} than its containers do"
    if len(containers) > 1 and (name := _repeated(each.name for each in containers)):
        yield f"containers: the name {name!r} is used twice"
    ports = [each for container in spec.containers for each in container.ports if each.host_port]
    if ports and (port := _repeated(f"{e.host_ip}:{e.host_port}/{e.protocol or 'TCP'}" for e in ports)):
        yield f"containers: the host port {port.lstrip(':')} is used twice"
    for claim in spec.resource_claims:
        if bool(claim.resource_claim_name) == bool(claim.resource_claim_template_name):
            yield f"resourceClaims: {claim.name} needs one of resourceClaimName and resourceClaimTemplateName"
    for toleration in spec.tolerations:
        if toleration.operator == "Exists" and toleration.value:
            yield f"tolerations: {toleration.key} has a value, which the operator Exists does not take"
    for key, value in spec.node_selector.items():
        if not is_label(key, value):
            yield f"nodeSelector: {key}={value} is not a valid label"
    if spec.node_name and spec.scheduling_gates:
        yield "nodeName: cannot be set beside schedulingGates"
    if spec.active_deadline_seconds is not None and not 0 < spec.active_deadline_seconds < 2**31:
        yield "activeDeadlineSeconds: is out of range"


def of_runtime(spec: api.PodSpec, runtime: RuntimeClass | None) -> Iterator[str]:
    """For a spec as it was given."""
    name = spec.runtime_class_name
    if name and runtime is None:
        yield f"runtimeClassName: no RuntimeClass {name!r} is given, so its overhead and nodes are unknown"
        return
    runtime = runtime or RuntimeClass()
    if spec.overhead and _milli(spec.overhead) != _milli(runtime.overhead.pod_fixed):
        yield "overhead: may only be that of its RuntimeClass"
    for key, value in runtime.scheduling.node_selector.items():
        if spec.node_selector.get(key, value) != value:
            yield f"nodeSelector: {key} conflicts with RuntimeClass {name}"


def of_limit(spec: api.PodSpec, limit: Limit) -> Iterator[str]:
    """For a spec that has its defaults."""
    if limit.type == "Pod":
        requests, limits = (
            container_totals(spec, api.PodStatus(), {}, of_limits=each) for each in (False, True)
        )
        requests |= _milli(spec.resources.requests)
        yield from _outside(limit, requests, limits | _milli(spec.resources.limits), "containers")
    elif limit.type == "Container":
        for each in (*spec.containers, *spec.init_containers):
            requests, limits = _milli(each.resources.requests), _milli(each.resources.limits)
            yield from _outside(limit, requests, limits, f"containers: {each.name}")


def _outside(
    limit: Limit, requests: Mapping[str, int], limits: Mapping[str, int], where: str
) -> Iterator[str]:
    rule = f"that a LimitRange sets for a {limit.type}"
    for name, least in limit.min.items():
        if requests.get(name, 0) < parse_milli(least):
            yield f"{where}: the request for {name} is below the min of {least} {rule}"
    for name, most in limit.max.items():
        if name not in limits or max(requests.get(name, 0), limits[name]) > parse_milli(most):
            yield f"{where}: {name} is not limited to the max of {most} {rule}"
    for name, ratio in limit.max_limit_request_ratio.items():
        if not limits.get(name) or limits[name] * 1000 > requests.get(name, 0) * parse_milli(ratio):
            yield f"{where}: {name} is not within the maxLimitRequestRatio of {ratio} {rule}"


def _of_resources(resources: api.Resources, where: str) -> Iterator[str]:
    for name, request in resources.requests.items():
        limit, extended = resources.limits.get(name), is_extended(name)
        if extended and parse_milli(request) % 1000:
            yield f"{where}: {name} must be a whole number"
        elif extended or name.startswith("hugepages-"):
            if limit is None or parse_milli(limit) != parse_milli(request):
                yield f"{where}: {name} needs a limit that equals its request"
        elif limit is not None and parse_milli(request) > parse_milli(limit):
            yield f"{where}: the request for {name} is above its limit"


def _repeated(names: Iterable[str]) -> str:
    seen: set[str] = set()
    for name in filter(None, names):
        if name in seen:
            return name
        seen.add(name)
    return ""


def _milli(resources: api.ResourceList) -> dict[str, int]:
    return {name: parse_milli(quantity) for name, quantity in resources.items()}
