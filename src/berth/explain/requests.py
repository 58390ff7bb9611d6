"""Rewrites what a pod requests."""

from collections.abc import Iterator, Mapping

from berth.explain.case import Case, Suggestion
from berth.explain.edits import Operation, Path
from berth.model import api
from berth.model.quantity import parse_quantity
from berth.model.resources import amounts_of, is_extended, is_in_bytes, shown
from berth.model.words import listed

_MEBIBYTE = 1 << 20


def lower_requests(case: Case, to: Mapping[str, int]) -> list[Suggestion]:
    """None if that would leave nothing of a request, or less than a LimitRange allows."""
    spec, operations = case.given.spec, list[Operation]()
    by_container: dict[str, dict[str, int]] = {}
    for name, amount in to.items():
        total = amount - amounts_of(spec.overhead).get(name, 0)
        lowered = list(_lowered(spec, name, total))
        least = max([1, *[amounts_of(each.min).get(name, 0) for each in case.limits if each.type == "Pod"]])
        if not lowered or total < least or any(n < _least(case, each, name) for _, each, n in lowered):
            return []
        # Only cpu, memory and local storage may be requested below their limits.
        fields = ("requests", "limits") if is_extended(name) or "hugepages" in name else ("requests",)
        for path, container, n in lowered:
            by_container.setdefault(container.name, {})[name] = n
            operations += [
                Operation(("spec", *path, "resources", each, name), shown(name, n)) for each in fields
            ]
    changes = listed((f"{name} to {in_words(amounts)}" for name, amounts in by_container.items()), 8)
    if (
        len(spec.containers) == 1
        and list(by_container) == [spec.containers[0].name]
        and not spec.init_containers
    ):
        return case.rewrite(f"lower its request to {in_words(*by_container.values())}", *operations)
    return case.rewrite(f"lower the request of {changes}", *operations)


def _lowered(spec: api.PodSpec, name: str, total: int) -> Iterator[tuple[Path, api.Container, int]]:
    """The requests that must change, and to what. The main containers shrink alike, and sidecars stay."""

    def asked(resources: api.Resources) -> int:
        return amounts_of(resources.requests).get(name, 0)

    if asked(spec.resources) > total:
        yield (), api.Container("the pod", resources=spec.resources), total
    room = total - sum(asked(each.resources) for each in spec.init_containers if each.is_sidecar)
    together = sum(asked(each.resources) for each in spec.containers)
    for index, each in enumerate(spec.containers):
        if together > room and asked(each.resources):
            yield ("containers", index), each, rounded_down(name, asked(each.resources) * room // together)
    for index, each in enumerate(spec.init_containers):
        if not each.is_sidecar and asked(each.resources) > max(room, 0):
            yield ("initContainers", index), each, room


def _least(case: Case, container: api.Container, name: str) -> float:
    ranges = [each for each in case.limits if each.type == "Container"]
    ratios = [
        parse_quantity(e.max_limit_request_ratio[name]) for e in ranges if name in e.max_limit_request_ratio
    ]
    limit = amounts_of(container.resources.limits).get(name, 0)
    floors = [amounts_of(each.min).get(name, 0) for each in ranges]
    return max([1.0, *floors, *[float(limit / each) for each in ratios if each]])


def renamed(spec: api.PodSpec, old: str, new: str) -> Iterator[Operation]:
    for field, containers in (("containers", spec.containers), ("initContainers", spec.init_containers)):
        for index, each in enumerate(containers):
            for part, amounts in (("requests", each.resources.requests), ("limits", each.resources.limits)):
                if old in amounts:
                    yield Operation(("spec", field, index, "resources", part, old))
                    yield Operation(("spec", field, index, "resources", part, new), amounts[old])


def rounded_down(name: str, amount: int) -> int:
    return amount - amount % _MEBIBYTE if is_in_bytes(name) and len(shown(name, amount)) > 7 else amount


def in_words(amounts: Mapping[str, int]) -> str:
    return listed(f"{shown(name, amount) if amount else 'no'} {name}" for name, amount in amounts.items())
