"""Device claims that cannot be allocated, and resource names that no DeviceClass maps."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

import msgspec
import numpy as np

from berth.explain.case import Case, Cause, Objection, Suggestion
from berth.explain.device_hindrances import Tally
from berth.explain.edits import Create, Operation, Patch, Path, named
from berth.explain.requests import lower_requests
from berth.framework.plugin import UNSUPPORTED, Reason
from berth.model import devices as wire
from berth.model.claims import ClaimName
from berth.model.devices import DeviceClass, ExactRequest, ResourceClaim
from berth.model.documents import closest
from berth.model.words import counted, listed
from berth.plugins.dynamic_resources.demands import Option, option_of, surely_selects
from berth.state.cluster import Cluster
from berth.state.columns import Floats
from berth.state.nodes import NodeInfo

# How far a node is from taking the pod, on the scale of `survey`.
_BUSY, _TOO_FEW, _WITHOUT = 1, 4, 6
_GATE = "this needs the feature gate DRAExtendedResource on the API server, the kubelets and kube-scheduler"


@dataclass(frozen=True)
class _Want:
    """One request for devices."""

    name: str
    request: ExactRequest
    option: Option
    #: Where it is written. None for a request for an extended resource, which `name` then is.
    source: tuple[ResourceClaim, Path] | None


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
        if (key := want.option) not in case.memo:
            case.memo[key] = _distances(case, want)
        own = table.resource(want.name).allocatable > 0
        furthest = np.maximum(furthest, np.where(own, 0, case.memo[key]))
    return furthest


def objection(case: Case, host: NodeInfo, reasons: list[Reason]) -> Objection:
    ledger = case.cluster.devices
    for want in _wants(case):
        tally = Tally(want.option, ledger.supply(host))
        if tally.free < tally.wanted and not host.allocatable(want.name):
            return _shortage(case, host, want, tally)
    claims = [ledger.claims[name.key] for name in case.pod.shape.claims.devices]
    why = listed(each.text.removeprefix("node(s) ") for each in reasons)
    if failed := next(filter(None, map(_failure, claims)), None):
        why += f", since {failed}"
    options = [
        _rewrite(claim, text, Operation(("spec", "devices", "constraints", index)))
        for claim in claims
        for index, each in enumerate(() if ledger.allocation(claim) else claim.spec.devices.constraints)
        if (text := f"drop the constraint on {each.match_attribute or each.distinct_attribute}")
    ]
    return Objection(
        "Devices", "cannot serve its device claims", why, f"cannot serve its claims: {why}", options, True
    )


def being_prepared(cluster: Cluster) -> dict[str, Cause]:
    """By UID, the pods whose claims have devices that their drivers have yet to make ready."""
    causes: dict[str, Cause] = {}
    for claim in cluster.devices.claims.values():
        if failed := _failure(claim):
            cause = Cause("DeviceFailed", "A device of its could not be made ready", failed)
        elif awaited := claim.status.awaited:
            unmet = listed(f"{name} for {'/'.join(result.id)}" for result, name in awaited)
            detail = f"the claim {claim.metadata.name} has yet to show {unmet}"
            cause = Cause("DeviceNotReady", "It waits for a driver to make its device ready", detail)
        else:
            continue
        causes |= dict.fromkeys([each.uid for each in claim.status.reserved_for], cause)
    return causes


def _failure(claim: ResourceClaim) -> str:
    if (failure := claim.status.failure) is None:
        return ""
    said = f" ({failure.message or failure.reason})" if failure.message or failure.reason else ""
    return f"a device of the claim {claim.metadata.name} has the condition {failure.type}{said}"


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
            traits.driver == driver and surely_selects(_expressions(each.spec.selectors), traits)
            for traits in idle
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


def _shortage(case: Case, host: NodeInfo, want: _Want, tally: Tally) -> Objection:
    request, free, options = want.request, tally.free, list[Suggestion]()
    number = "all the devices" if want.option.count is None else counted(request.count, "device")
    asks = f"it asks for {number} of class {request.device_class_name}"
    if want.source is None:
        options = lower_requests(case, {want.name: free})
    else:
        claim, path = want.source
        options = [
            _rewrite(claim, each.text, Operation((*path, each.field), msgspec.to_builtins(each.value)))
            for each in tally.changes()
        ]
        if free and want.option.count:
            options.append(
                _rewrite(claim, f"ask for {counted(free, 'device')}", Operation((*path, "count"), free))
            )
        elif request.selectors and not tally.matching:
            asks += f" with {listed(_expressions(request.selectors))}"
            options = [_rewrite(claim, "drop the selectors", Operation((*path, "selectors")))]
    if not tally.matching:
        return Objection("Devices", "has no devices that match", asks, "has no matching device", options)
    has = f"has {free} of {tally.matching} free{''.join(f' ({each})' for each in tally.findings())}"
    detail = f"{asks}, and the closest, {host.name}, {has}"
    miss = f"lacks {counted(tally.wanted - free, 'device')}: it {has}"
    return Objection("Devices", "is short of devices", detail, miss, options, tally.capable >= tally.wanted)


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
        yield _Want(claim.key, request, option_of("", request, case.cluster), (claim, path))
    for name, count in case.pod.shape.requests.amounts:
        if kind := ledger.class_for.get(name):
            request = ExactRequest(device_class_name=kind, count=count)
            yield _Want(name, request, option_of("", request, case.cluster), None)


def _distances(case: Case, want: _Want) -> Floats:
    table, ledger = case.cluster.nodes, case.cluster.devices
    column, known = np.zeros(len(table)), dict[Hashable, float]()
    for host in table.by_name.values():
        if (stock := ledger.fingerprint(host)) not in known:
            tally = Tally(want.option, ledger.supply(host))
            grade = _BUSY if tally.capable >= tally.wanted else _TOO_FEW if tally.matching else _WITHOUT
            known[stock] = grade + tally.shortfall / 4 if tally.free < tally.wanted else 0
        column[host.row] = known[stock]
    return column


def _expressions(selectors: Sequence[wire.DeviceSelector]) -> tuple[str, ...]:
    return tuple(each.cel.expression for each in selectors)
