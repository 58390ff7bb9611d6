"""What a pod requests. Amounts are whole numbers: millicores for cpu, and units for the rest."""

from collections.abc import Callable, Mapping

from berth.model import api
from berth.model.base import Value
from berth.model.features import DEFAULT_FEATURES, Features
from berth.model.quantity import parse_milli

CPU, MEMORY, EPHEMERAL_STORAGE, PODS = "cpu", "memory", "ephemeral-storage", "pods"

Amounts = tuple[tuple[str, int], ...]
_Milli = dict[str, int]

# What NodeResourcesFit's score assumes of a container that asks for nothing.
_SCORING_DEFAULTS = {CPU: parse_milli("100m"), MEMORY: parse_milli("200Mi")}
_BYTE_UNITS = [
    *[(1000**power, letter) for power, letter in enumerate("kMGTPE", 1)],
    *[(1024**power, f"{letter}i") for power, letter in enumerate("KMGTPE", 1)],
]


class Requests(Value):
    #: What the pod takes from its node, its slot in `pods` included. Zeros are left out.
    amounts: Amounts
    #: The cpu and memory that it counts for, once placed, in NodeResourcesFit's score of later pods.
    non_zero_cpu: int
    non_zero_memory: int
    #: What it counts for in NodeResourcesFit's score of itself, which overlooks pod-level requests.
    scored: Amounts

    def amount(self, resource: str) -> int:
        for name, amount in self.amounts:
            if name == resource:
                return amount
        return 0


def is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource and not resource.startswith("requests.")


def is_pod_level(resource: str) -> bool:
    return resource in (CPU, MEMORY) or resource.startswith("hugepages-")


def is_in_bytes(resource: str) -> bool:
    return resource in (MEMORY, EPHEMERAL_STORAGE) or resource.startswith("hugepages-")


def amounts_of(resources: api.ResourceList) -> dict[str, int]:
    return dict(_in_units(_milli(resources)))


def in_base_units(resource: str, amount: int) -> float:
    """Cores for cpu."""
    return amount / 1000 if resource == CPU else amount


def shown(resource: str, amount: int) -> str:
    """Exactly, as a quantity."""
    if resource == CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    in_bytes = is_in_bytes(resource)
    units = [(size, suffix) for size, suffix in _BYTE_UNITS if in_bytes and amount and amount % size == 0]
    size, suffix = max(units, default=(1, ""))
    return f"{amount // size}{suffix}"


def roughly(resource: str, amount: float) -> str:
    """Short enough to read at a glance."""
    exact = shown(resource, round(amount))
    if resource == CPU and amount >= 1000:
        return f"{amount / 1000:,.{2 if amount < 10_000 else 1}f}".rstrip("0").rstrip(".")
    if not is_in_bytes(resource):
        return f"{round(amount):,}" if exact.isdecimal() else exact
    if len(exact) <= 6:
        return exact
    size, suffix = max(
        [each for each in _BYTE_UNITS if each[1].endswith("i") and each[0] <= amount], default=(1, "")
    )
    return f"{amount / size:,.1f}{suffix}"


def pod_requests(spec: api.PodSpec, status: api.PodStatus, features: Features = DEFAULT_FEATURES) -> Requests:
    pod_level, overhead = _pod_level(spec, status, features), _milli(spec.overhead)

    def total(defaults: _Milli, override: _Milli) -> _Milli:
        if features.resize_by_totals:
            return _plus(_largest_total(spec, status, defaults, features) | override, overhead)
        return _plus(container_totals(spec, status, defaults) | override, overhead)

    actual = total({}, pod_level)
    scored = non_zero = total(_SCORING_DEFAULTS, {})
    if pod_level:
        non_zero = total({name: n for name, n in _SCORING_DEFAULTS.items() if name not in actual}, pod_level)
    return Requests(
        amounts=_in_units(actual | {PODS: 1000}),
        non_zero_cpu=non_zero.get(CPU, 0),
        non_zero_memory=_whole(non_zero.get(MEMORY, 0)),
        scored=_in_units(scored),
    )


def pod_limits(spec: api.PodSpec) -> Amounts:
    if not (
        spec.resources.limits
        or any(each.resources.limits for each in (*spec.containers, *spec.init_containers))
    ):
        return ()
    limits = container_totals(spec, api.PodStatus(), {}, of_limits=True) | _milli(spec.resources.limits)
    overhead = _milli(spec.overhead)
    return _in_units({name: n + overhead.get(name, 0) for name, n in limits.items() if n})


def container_totals(
    spec: api.PodSpec, status: api.PodStatus, defaults: _Milli, of_limits: bool = False
) -> _Milli:
    """The most that the containers need at any one time, in thousandths."""
    reported = {each.name: each for each in (*status.container_statuses, *status.init_container_statuses)}

    def need(container: api.Container, resizable: bool) -> _Milli:
        wanted = _milli(container.resources.limits if of_limits else container.resources.requests)
        actual = reported.get(container.name)
        if resizable and actual and actual.resources:
            # During a resize the node must have room for the old size and the new.
            held = _larger(_milli(actual.resources.requests), _milli(actual.allocated_resources))
            wanted = held if resize_is_infeasible(status) else _larger(wanted, held)
        return defaults | wanted

    return _peak(spec, need)


def _pod_level(spec: api.PodSpec, status: api.PodStatus, features: Features) -> _Milli:
    wanted = {name: n for name, n in _milli(spec.resources.requests).items() if is_pod_level(name)}
    if not (wanted and status.resources and features.pod_level_resize):
        return wanted
    held = _larger(_milli(status.resources.requests), _milli(status.allocated_resources))
    counted = held if resize_is_infeasible(status) else _larger(wanted, held)
    return {
        name: counted.get(name, 0)
        for name in (filter(is_pod_level, counted) if features.resize_by_totals else wanted)
    }


def _largest_total(spec: api.PodSpec, status: api.PodStatus, defaults: _Milli, features: Features) -> _Milli:
    """Of what the containers ask for, what the kubelet has allocated to them, and what they actually have."""
    reported = {each.name: each for each in (*status.container_statuses, *status.init_container_statuses)}
    infeasible, unreported = resize_is_infeasible(status), api.ContainerStatus()

    def wanted(container: api.Container) -> api.ResourceList:
        return {} if infeasible else container.resources.requests

    def allocated(container: api.Container) -> api.ResourceList:
        return reported.get(container.name, unreported).allocated_resources or wanted(container)

    def actual(container: api.Container) -> api.ResourceList:
        resources = reported.get(container.name, unreported).resources
        return (resources and resources.requests) or allocated(container)

    def total(source: Callable[[api.Container], api.ResourceList]) -> _Milli:
        return _peak(spec, lambda container, _: defaults | _milli(source(container)))

    if (
        features.pod_level_resize
        and status.allocated_resources
        and status.resources
        and status.resources.requests
    ):
        held = _larger(_milli(status.allocated_resources), _milli(status.resources.requests))
    else:
        held = _larger(total(allocated), total(actual))
    return held if infeasible else _larger(total(wanted), held)


def _peak(spec: api.PodSpec, need: Callable[[api.Container, bool], _Milli]) -> _Milli:
    """`need` is also told whether the container keeps running."""
    running: _Milli = {}
    peak: _Milli = {}
    for container in spec.init_containers:
        during = _plus(running, need(container, container.is_sidecar))
        peak = _larger(peak, during)
        if container.is_sidecar:
            running = during
    for container in spec.containers:
        running = _plus(running, need(container, True))
    return _larger(running, peak)


def resize_is_infeasible(status: api.PodStatus) -> bool:
    pending = status.condition("PodResizePending")
    return pending is not None and pending.reason == "Infeasible"


def _milli(resources: api.ResourceList) -> _Milli:
    return {name: parse_milli(quantity) for name, quantity in resources.items()}


def _whole(milli: int) -> int:
    return -(-milli // 1000)


def _in_units(milli: Mapping[str, int]) -> Amounts:
    return tuple(sorted([(name, n if name == CPU else _whole(n)) for name, n in milli.items() if n > 0]))


def _plus(a: _Milli, b: _Milli) -> _Milli:
    return a | {name: a.get(name, 0) + n for name, n in b.items()} if a and b else a or b


def _larger(a: _Milli, b: _Milli) -> _Milli:
    return a | {name: max(a.get(name, 0), n) for name, n in b.items()} if a and b else a or b
