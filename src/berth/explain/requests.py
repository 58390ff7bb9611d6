"""Rewrites what a pod requests."""

from collections.abc import Iterator, Mapping

from berth.explain.case import Case, Suggestion
from berth.explain.edits import Operation, Path
from berth.model import api
from berth.model.resources import amounts_of, is_extended, is_in_bytes, shown
from berth.model.words import listed

_MEBIBYTE = 1 << 20


def lower_requests(case: Case, to: Mapping[str, int]) -> list[Suggestion]:
    """None if that would leave nothing of a request."""
    spec, operations = case.given.spec, list[Operation]()
    for name, amount in to.items():
        lowered = dict(_lowered(spec, name, amount - amounts_of(spec.overhead).get(name, 0)))
        if min(lowered.values(), default=0) <= 0:
            return []
        # Only cpu, memory and local storage may be requested below their limits.
        fields = ("requests", "limits") if is_extended(name) or "hugepages" in name else ("requests",)
        operations += [
            Operation(("spec", *path, "resources", field, name), shown(name, n))
            for path, n in lowered.items()
            for field in fields
        ]
    whose = "its request" if len(spec.containers) == 1 else "its containers' total request"
    return case.rewrite(f"lower {whose} to {in_words(to)}", *operations)


def _lowered(spec: api.PodSpec, name: str, total: int) -> Iterator[tuple[Path, int]]:
    """The containers whose requests must change, and to what. All that run together shrink alike."""
    if amounts_of(spec.resources.requests).get(name, 0) > total:
        yield (), total
    lasting, passing = dict[Path, int](), dict[Path, int]()
    for field, containers in (("containers", spec.containers), ("initContainers", spec.init_containers)):
        for index, each in enumerate(containers):
            if amount := amounts_of(each.resources.requests).get(name):
                (lasting if field == "containers" or each.is_sidecar else passing)[field, index] = amount
    if (together := sum(lasting.values())) > total:
        lasting = {path: rounded_down(name, n * total // together) for path, n in lasting.items()}
        yield from lasting.items()
    beside_sidecars = total - sum(n for path, n in lasting.items() if path[0] == "initContainers")
    yield from ((path, beside_sidecars) for path, n in passing.items() if n > beside_sidecars)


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
