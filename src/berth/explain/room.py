"""Nodes that have too little of a resource."""

from collections.abc import Mapping, Sequence

import numpy as np

from berth.explain import devices
from berth.explain.case import Case, Objection, Suggestion
from berth.explain.edits import Delete, Edit
from berth.explain.requests import in_words, lower_requests, renamed, rounded_down
from berth.framework.plugin import Lack, Reason
from berth.model.documents import closest
from berth.model.resources import CPU, MEMORY, PODS, is_extended, shown
from berth.model.words import counted, listed
from berth.state.columns import Floats
from berth.state.nodes import TOO_MUCH, NodeInfo

# How far a node is from taking the pod, on the scale of `survey`.
_BUSY, _TOO_SMALL, _WITHOUT = 1, 4, 6
#: A request is not cut to less than this part of itself, to fit a node that is only busy.
_LEAST_USEFUL = 0.1


def distances(case: Case) -> Floats:
    table = case.cluster.nodes
    grade, shortage = np.zeros((2, len(table)))
    for name, amount in _asked(case).items():
        columns, amount = table.resource(name), min(amount, TOO_MUCH)
        short = columns.free < amount
        if name in case.cluster.devices.class_for:
            short &= columns.allocatable > 0
        sizes = [columns.allocatable == 0, columns.allocatable < amount]
        grade = np.maximum(grade, short * np.select(sizes, [_WITHOUT, _TOO_SMALL], _BUSY))
        shortage += short * (1 - columns.free.clip(0) / amount)
    return grade + shortage / (4 * len(_asked(case)))


def objection(case: Case, host: NodeInfo, reasons: list[Reason]) -> Objection:
    short = {each.resource for each in reasons if each.lack is Lack.RESOURCE}
    asked = {name: n for name, n in _asked(case).items() if name in short}
    if not asked:
        most = counted(host.allocatable(PODS), "pod")
        return Objection(
            "Resources",
            "has as many pods as it allows",
            f"{host.name} allows {most}",
            f"is full at {most}",
            deletions(case, host),
            passes_with_room=True,
        )
    if absent := [name for name in asked if not host.allocatable(name)]:
        return _absent(case, host, absent[0])
    free = {name: rounded_down(name, max(host.free(name), 0)) for name in asked}
    lacks = f"lacks {in_words({name: asked[name] - free[name] for name in asked})}"
    if small := {
        name: rounded_down(name, n) for name in asked if (n := host.allocatable(name)) < asked[name]
    }:
        detail = (
            f"it asks for {_figures({name: asked[name] for name in small})}, and the closest, {host.name},"
        )
        return Objection(
            "Resources",
            f"is too small in {listed(small, last='or')}",
            f"{detail} has {_figures(small)} in all",
            f"{lacks} (it has {in_words(small)} in all)",
            lower_requests(case, free) or lower_requests(case, small),
        )
    worthwhile = all(free[name] >= _LEAST_USEFUL * asked[name] for name in asked)
    options = [*deletions(case, host), *(lower_requests(case, free) if worthwhile else [])]
    kept = [pod for pod in host.pods.values() if pod.placeholder and pod.shape.gang != case.pod.shape.gang]
    if kept and all(free[n] + sum(pod.shape.requests.amount(n) for pod in kept) >= asked[n] for n in asked):
        whose = f"members of gang {kept[0].shape.gang} that do not exist yet"
        return Objection(
            "Reserved", "keeps its room for other pods", f"on {host.name}, for {whose}",
            f"{lacks}, and keeps room for {whose}", options, passes_with_room=True,
        )  # fmt: skip
    detail = f"it asks for {_figures(asked)}, and the closest, {host.name}, has {_figures(free)} free"
    return Objection(
        "Resources", f"is short of {listed(asked, last='or')}", detail, lacks, options, passes_with_room=True
    )


def _absent(case: Case, host: NodeInfo, name: str) -> Objection:
    cluster, options = case.cluster, list[Suggestion]()
    if cluster.nodes.resource(name).allocatable.any():
        return Objection("Resources", f"has no {name}", "", f"has no {name}")
    offered = {*cluster.nodes.resource_names(), *cluster.devices.class_for} - {CPU, MEMORY, PODS}
    detail, mappings = devices.unmapped(case, name) if is_extended(name) else ("", [])
    if meant := closest(name, offered):
        options += case.rewrite(f"ask for {meant} in place of {name}", *renamed(case.given.spec, name, meant))
        detail = f"the cluster calls a resource {meant}"
    return Objection("UnknownResource", f"has no {name}", detail, f"has no {name}", [*options, *mappings])


def deletions(case: Case, *hosts: NodeInfo) -> list[Suggestion]:
    outcomes = case.simulation.outcomes
    leaving = [outcomes[uid].pod for host in hosts for uid, pod in host.pods.items() if pod.terminating]
    return [_deletion([Delete(pod) for pod in leaving])] if leaving else []


def _deletion(edits: Sequence[Edit]) -> Suggestion:
    names = listed(each.pod.metadata.key for each in edits if isinstance(each, Delete))
    return Suggestion(f"wait for {names} to terminate, or force the deletion", edits, only=_deletion)


def _figures(amounts: Mapping[str, int]) -> str:
    """For a sentence that has just named the resources, in this order."""
    return listed(shown(name, amount) if amount else "none" for name, amount in amounts.items())


def _asked(case: Case) -> dict[str, int]:
    return dict(case.pod.shape.requests.amounts)
