"""Nodes that are cordoned or tainted, that lack a feature, or that the pod does not select."""

import numpy as np

from berth.explain.case import Case, Objection, Suggestion
from berth.explain.edits import END, Operation, Patch
from berth.framework.plugin import Lack, Reason
from berth.model import api
from berth.model.documents import closest
from berth.model.selectors import Requirement
from berth.model.words import listed
from berth.plugins.taint_toleration import HARD_EFFECTS
from berth.simulate.nodes import STATE_TAINTS
from berth.state.columns import Floats
from berth.state.nodes import NodeInfo
from berth.state.selection import ALL

CORDON_TAINT = "node.kubernetes.io/unschedulable"
_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_PLATFORM = ("kubernetes.io/arch", "kubernetes.io/os")
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def cordon(case: Case, host: NodeInfo, _: list[Reason]) -> Objection:
    node = case.simulation.all(api.Node)[host.name]
    operations = [Operation(("spec", "unschedulable")), *_without_taints(node, {CORDON_TAINT})]
    uncordon = Suggestion(f"uncordon {host.name}", [Patch(node, operations)])
    return Objection(
        "Cordoned", "is cordoned", f"{host.name} has spec.unschedulable set", "is cordoned", [uncordon], True
    )


def untolerated_taints(case: Case, host: NodeInfo) -> list[api.Taint]:
    """Without the one that only repeats a cordon."""
    assert host.node
    return [
        taint
        for taint in host.node.taints
        if taint.effect in HARD_EFFECTS
        and not (taint.key == CORDON_TAINT and host.node.cordoned)
        and not any(each.tolerates(taint) for each in case.pod.shape.tolerations)
    ]


def taint_distances(case: Case) -> Floats:
    """Nobody who asks why a pod waits wants it on the control plane."""

    def of_control_plane(taints: tuple[api.Taint, ...]) -> int:
        return any(
            taint.key in _CONTROL_PLANE and not any(each.tolerates(taint) for each in tolerations)
            for taint in taints
        )

    tolerations = case.pod.shape.tolerations
    return np.where(
        case.cluster.nodes.taints.measure((_CONTROL_PLANE, tolerations), of_control_plane, ALL), 9.0, 3.0
    )


def taints(case: Case, host: NodeInfo, _: list[Reason]) -> Objection:
    found = untolerated_taints(case, host)
    names = listed(dict.fromkeys(f"{t.key}{'=' * bool(t.value)}{t.value}:{t.effect}" for t in found))
    if states := {each.key for each in found if each.key.startswith(STATE_TAINTS)}:
        # To tolerate these would put the pod where it cannot run.
        node, state = case.simulation.all(api.Node)[host.name], listed(sorted(states))
        repair = Suggestion(
            f"put {host.name} back in service, so that it loses the taint {state}",
            [Patch(node, _without_taints(node, states))],
        )
        detail = f"{host.name} has the taint {state}"
        return Objection("NodeUnhealthy", "is out of service", detail, f"is tainted {names}", [repair], True)
    tolerations = [
        Operation(("spec", "tolerations", END), api.Toleration(t.key, "Equal", t.value, t.effect))
        for t in found
    ]
    return Objection(
        "Taint",
        "has a taint that it does not tolerate",
        f"{names}, on {host.name}",
        f"is tainted {names}",
        case.rewrite(f"tolerate {names}", *tolerations, in_place=True),
    )


def features(case: Case, host: NodeInfo, _: list[Reason]) -> Objection:
    assert host.node
    lacking = case.pod.shape.node_features - host.node.declared_features
    names, node = listed(sorted(lacking)), case.simulation.all(api.Node)[host.name]
    declared = Operation(("status", "declaredFeatures"), sorted(host.node.declared_features | lacking))
    return Objection(
        "NodeFeatures",
        "lacks a feature that it uses",
        f"the kubelet of {host.name} does not declare {names}",
        f"does not declare {names}",
        [Suggestion(f"run a kubelet that has {names} on {host.name}", [Patch(node, [declared])])],
    )


def selection(case: Case, host: NodeInfo, reasons: list[Reason]) -> Objection:
    assert host.node
    labels, spec = host.node.labels, case.given.spec
    if unmet := {key: value for key, value in spec.node_selector.items() if labels.get(key) != value}:
        return _selector(case, host, unmet)
    terms = case.pod.shape.node_choice.terms
    if terms is None or all(each.lack is Lack.PROFILE_AFFINITY for each in reasons):
        text = "is outside the node affinity that the scheduler's profile adds"
        return Objection("NodeAffinity", text, "", text)
    missed = [
        [
            *[e for e in sorted(term.labels.requirements, key=wording) if not e.accepts(labels.get(e.key))],
            *[each for each in term.names if not each.accepts(host.name)],
        ]
        for term in terms
    ]
    fewest = min(missed, key=len) if missed else []
    wanted = listed(map(wording, fewest)) or "what no node can match"
    drop = Operation(("spec", "affinity", "nodeAffinity", REQUIRED))
    return Objection(
        "NodeAffinity",
        "is outside its node affinity",
        f"it requires {wanted}",
        f"does not match {wanted}",
        [] if case.pod.shape.belongs_to_node else case.rewrite("drop its required node affinity", drop),
    )


def wording(requirement: Requirement) -> str:
    key, values = requirement.key, sorted(requirement.values)
    match requirement.operator:
        case "In" if not values:
            return "nothing"
        case "In" | "NotIn":
            return f"{key}{'=' if requirement.operator == 'In' else '!='}{listed(values, 4, 'or')}"
        case "Exists" | "DoesNotExist":
            return f"{'a' if requirement.operator == 'Exists' else 'no'} label {key}"
    return f"{key}{'>' if requirement.operator == 'Gt' else '<'}{listed(values)}"


def _selector(case: Case, host: NodeInfo, unmet: dict[str, str]) -> Objection:
    assert host.node
    wanted = listed(f"{key}={value}" for key, value in unmet.items())
    detail, options = f"it selects {wanted}", list[Suggestion]()
    key, value = next(iter(unmet.items()))
    values = case.cluster.nodes.label(key).code_of
    if not values:
        detail += f", and no node has the label {key}"
        if meant := closest(key, host.node.labels):
            operations = (
                Operation(("spec", "nodeSelector", meant), value),
                Operation(("spec", "nodeSelector", key)),
            )
            options += case.rewrite(f"select {meant}={value} in place of {key}={value}", *operations)
    elif value not in values:
        detail += f", but that label is only ever {listed(sorted(values), 4, 'or')}"
        if key not in _PLATFORM and (meant := closest(value, values)):
            options += case.rewrite(f"select {key}={meant}", Operation(("spec", "nodeSelector", key), meant))
    options += case.rewrite(
        f"drop {wanted} from its nodeSelector", *[Operation(("spec", "nodeSelector", key)) for key in unmet]
    )
    if host.node.labels.keys().isdisjoint(unmet):
        labelled = [Operation(("metadata", "labels", key), value) for key, value in unmet.items()]
        node = case.simulation.all(api.Node)[host.name]
        options.append(Suggestion(f"label {host.name} with {wanted}", [Patch(node, labelled)]))
    return Objection(
        "NodeSelector", "is outside its nodeSelector", detail, f"is not labelled {wanted}", options
    )


def _without_taints(node: api.Node, keys: set[str]) -> list[Operation]:
    """The last first, so that the others keep their indexes."""
    indexes = [index for index, each in enumerate(node.spec.taints) if each.key in keys]
    return [Operation(("spec", "taints", index)) for index in reversed(indexes)]
