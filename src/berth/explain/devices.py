"""Device claims that cannot be allocated, and resource names that no DeviceClass maps."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

import numpy as np

from berth.explain.case import Case, Cause, Objection, Suggestion
from berth.explain.edits import Create, Operation, Patch, Path, named
from berth.explain.requests import lower_requests
from berth.framework.plugin import UNSUPPORTED, Lack, PluginError, Reason
from berth.model import devices as wire
from berth.model.claims import ClaimName
from berth.model.devices import DeviceClass, ExactRequest, ResourceClaim
from berth.model.documents import closest
from berth.model.words import counted, listed
from berth.plugins.dynamic_resources.allocator import selects
from berth.state.columns import Floats
from berth.state.devices import SHARED
from berth.state.inventory import Stock, Traits
from berth.state.nodes import NodeInfo

# How far a node is from taking the pod, on the scale of `survey`.
_BUSY, _TOO_FEW, _WITHOUT = 1, 4, 6
_GATE = "this needs the feature gate DRAExtendedResource on the API server, the kubelets and kube-scheduler"


@dataclass(frozen=True)
class _Want:
    """One request for devices."""

    name: str
    request: ExactRequest
    expressions: tuple[str, ...]
    #: Where it is written. None for a request for an extended resource, which `name` then is.
    source: tuple[ResourceClaim, Path] | None

    def supply(self, stock: Stock) -> tuple[int, int]:
        """How many devices match, and how many of those are free."""
        states = [
            free and not why for traits, free, why in stock.devices if _matches(self.expressions, traits)
        ]
        return len(states), sum(states)


def veto(case: Case, reason: Reason) -> Cause:
    ledger = case.cluster.devices
    for name in case.pod.shape.claims.devices:
        if name.key in ledger.claims:
            continue
        if not name.name:
            templates = listed(
                filter(None, (e.resource_claim_template_name for e in case.given.spec.resource_claims))
            )
            detail = f"none has been made from the ResourceClaimTemplate {templates}; check that it exists"
            return Cause("DeviceClaimMissing", "A device claim of its does not exist", detail)
        detail = f"there is no ResourceClaim {name.name} in namespace {name.namespace}"
        return Cause(
            "DeviceClaimMissing", "A device claim of its does not exist", detail, _other_claim(case, name)
        )
    for claim, path, request in _requests(case):
        if (missing := request.device_class_name) not in ledger.classes:
            meant = closest(missing, ledger.classes)
            options = [
                _rewrite(claim, f"ask for the class {each}", Operation((*path, "deviceClassName"), each))
                for each in ([meant] if meant else sorted(ledger.classes)[:2])
            ]
            detail = f"{missing}; the cluster has {listed(sorted(ledger.classes)) or 'none'}"
            return Cause(
                "DeviceClassMissing", "It asks for a DeviceClass that does not exist", detail, options
            )
    code = "Unsupported" if reason.condition == UNSUPPORTED else "Devices"
    return Cause(code, "A device claim of its cannot be used", reason.text)


def distances(case: Case) -> Floats:
    table = case.cluster.nodes
    furthest = np.full(len(table), float(_BUSY))
    for want in _wants(case):
        if (key := (want.expressions, want.request.count)) not in case.memo:
            case.memo[key] = _distances(case, want)
        own = table.resource(want.name).allocatable > 0
        furthest = np.maximum(furthest, np.where(own, 0, case.memo[key]))
    return furthest


def objection(case: Case, host: NodeInfo, reasons: list[Reason]) -> Objection:
    for want in _wants(case):
        (matching, free), count = _supply(case, want, host), want.request.count
        if free < count and not host.allocatable(want.name):
            return _shortage(case, host, want, matching, free, reasons)
    why = listed(each.text.removeprefix("node(s) ") for each in reasons)
    return Objection(
        "Devices", "cannot serve its device claims", why, f"cannot serve its claims: {why}", (), True
    )


def unmapped(case: Case, resource: str) -> tuple[str, list[Suggestion]]:
    """For a resource that no node offers: the devices that might be meant, and how to map it to them."""
    ledger = case.cluster.devices
    idle = Counter(
        device.traits
        for node in ledger.published.shelves
        for each in ledger.published.on(node)
        for device in each.devices
        if device.id not in ledger.taken
    )
    if not idle:
        return "no device plugin advertises it, and no DeviceClass maps it to devices", []

    def likeness(name: str) -> float:
        return SequenceMatcher(None, sorted(resource), sorted(name)).ratio()

    driver = max(sorted({each.driver for each in idle}), key=likeness)
    usable = [
        each
        for each in ledger.classes.values()
        if not each.spec.extended_resource_name
        and any(
            traits.driver == driver and _matches(_expressions(each.spec.selectors), traits) for traits in idle
        )
    ]
    if kind := max(usable, key=lambda each: likeness(each.key), default=None):
        mapped = Patch(kind, [Operation(("spec", "extendedResourceName"), resource)])
        option = Suggestion(
            f"set extendedResourceName: {resource} in DeviceClass {kind.key} ({_GATE})", [mapped]
        )
    else:
        selector = wire.DeviceSelector(wire.Cel(f'device.driver == "{driver}"'))
        name = ".".join(reversed(resource.lower().replace("_", "-").split("/")))
        made = DeviceClass(named(name), wire.ClassSpec((selector,), extended_resource_name=resource))
        text = f"create a DeviceClass for {driver} with extendedResourceName: {resource} ({_GATE})"
        option = Suggestion(text, [Create(made)] if name not in ledger.classes else [])
    free = counted(sum(n for traits, n in idle.items() if traits.driver == driver), "idle device")
    return f"{driver} publishes {free}, but no DeviceClass maps that name to any", [option]


def _other_claim(case: Case, name: ClaimName) -> Iterator[Suggestion]:
    here = [each.metadata for each in case.cluster.devices.claims.values()]
    meant = closest(name.name, [each.name for each in here if each.namespace == name.namespace])
    uses = [
        Operation(("spec", "resourceClaims", index, "resourceClaimName"), meant)
        for index, each in enumerate(case.given.spec.resource_claims)
        if meant and each.resource_claim_name == name.name
    ]
    yield from case.rewrite(f"use the claim {meant} in place of {name.name}", *uses)


def _shortage(
    case: Case, host: NodeInfo, want: _Want, matching: int, free: int, reasons: list[Reason]
) -> Objection:
    request, options = want.request, list[Suggestion]()
    asks = f"it asks for {counted(request.count, 'device')} of class {request.device_class_name}"
    if want.source is None:
        options = lower_requests(case, {want.name: free})
    elif free:
        fewer = Operation((*want.source[1], "count"), free)
        options = [_rewrite(want.source[0], f"ask for {counted(free, 'device')}", fewer)]
    elif request.selectors and not matching:
        asks += f" with {listed(_expressions(request.selectors))}"
        options = [_rewrite(want.source[0], "drop the selectors", Operation((*want.source[1], "selectors")))]
    if not matching:
        return Objection("Devices", "has no devices that match", asks, "has no matching device", options)
    unusable = [each.text.removeprefix("node(s) ") for each in reasons if each.lack is Lack.USABLE_DEVICES]
    remarks = "".join(f" ({each})" for each in unusable)
    has = f"has {free} of {matching} free{remarks}"
    detail, miss = (
        f"{asks}, and the closest, {host.name}, {has}",
        f"lacks {counted(request.count - free, 'device')}",
    )
    return Objection(
        "Devices", "is short of devices", detail, f"{miss}: it {has}", options, matching >= request.count
    )


def _rewrite(claim: ResourceClaim, text: str, operation: Operation) -> Suggestion:
    name = claim.metadata.name
    where = "its ResourceClaimTemplate" if claim.metadata.controller else f"the claim {name}"
    return Suggestion(f"{text} in {where}", [Patch(claim, [operation], recreates=True)])


def _requests(case: Case) -> Iterator[tuple[ResourceClaim, Path, ExactRequest]]:
    """Of several alternatives, the last, which is commonly the humblest."""
    ledger = case.cluster.devices
    for claim in [ledger.claims[name.key] for name in case.pod.shape.claims.devices]:
        for index, request in enumerate(() if ledger.allocation(claim) else claim.spec.devices.requests):
            path: Path = ("spec", "devices", "requests", index)
            if request.exactly:
                yield claim, (*path, "exactly"), request.exactly
            elif options := request.first_available:
                yield claim, (*path, "firstAvailable", len(options) - 1), options[-1]


def _wants(case: Case) -> Iterator[_Want]:
    ledger = case.cluster.devices
    for claim, path, request in _requests(case):
        selectors = (*ledger.classes[request.device_class_name].spec.selectors, *request.selectors)
        yield _Want(claim.key, request, _expressions(selectors), (claim, path))
    for name, count in case.pod.shape.requests.amounts:
        if kind := ledger.class_for.get(name):
            request = ExactRequest(device_class_name=kind, count=count)
            yield _Want(name, request, _expressions(ledger.classes[kind].spec.selectors), None)


def _supply(case: Case, want: _Want, host: NodeInfo) -> tuple[int, int]:
    """Devices that several nodes share are taken to be within reach."""
    ledger = case.cluster.devices
    near, far = (want.supply(ledger.local_stock(name)[1]) for name in (host.name, SHARED))
    return near[0] + far[0], near[1] + far[1]


def _distances(case: Case, want: _Want) -> Floats:
    table, count = case.cluster.nodes, want.request.count
    column, known = np.zeros(len(table)), dict[Stock, float]()
    for host in table.by_name.values():
        if (stock := case.cluster.devices.local_stock(host.name)[1]) not in known:
            matching, free = _supply(case, want, host)
            grade = _BUSY if matching >= count else _TOO_FEW if matching else _WITHOUT
            known[stock] = grade + (1 - free / count) / 4 if free < count else 0
        column[host.row] = known[stock]
    return column


def _expressions(selectors: Sequence[wire.DeviceSelector]) -> tuple[str, ...]:
    return tuple(each.cel.expression for each in selectors)


def _matches(expressions: Sequence[str], traits: Traits) -> bool:
    with contextlib.suppress(PluginError):
        return selects(expressions, traits)
    return False
