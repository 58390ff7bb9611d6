"""Nodes that are ruled out by the pods on or near them: affinity, spread, host ports and held room."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from berth.engine.inspect import owner_of, rival_holds
from berth.explain.case import Case, Objection
from berth.explain.edits import END, Operation
from berth.explain.node_rules import REQUIRED, wording
from berth.framework.plugin import Lack, Reason
from berth.model import api
from berth.model.node import HOSTNAME
from berth.model.pod import Pod
from berth.model.selectors import PodQuery
from berth.model.words import counted, listed
from berth.state.nodes import NodeInfo

_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def affinity(case: Case, host: NodeInfo, reasons: list[Reason]) -> Objection:
    shape, rules, namespaces = case.pod.shape, case.given.spec.affinity, case.cluster.namespaces
    if any(each.lack is Lack.POD_AFFINITY for each in reasons):
        # One pod must match every term.
        partners = reduce(PodQuery.__and__, [term.pods for term in shape.affinity])
        places = listed(dict.fromkeys(_within(term.topology_key) for term in shape.affinity))
        wanted = f"pod with {_selected(partners)} {places}"
        exists = bool(case.cluster.census.matching(partners))
        return Objection(
            "PodAffinity",
            "lacks a pod that it must be near",
            f"it requires a {wanted}{'' if exists else ', and there is none'}",
            f"has no {wanted}",
            case.rewrite("make its pod affinity preferred", *_softened("podAffinity", rules.pod_affinity)),
        )
    for term in shape.anti_affinity:
        for other in _near(case, host, term.topology_key):
            if term.pods.matches(other.shape.identity, namespaces):
                softened = _softened("podAntiAffinity", rules.pod_anti_affinity)
                return Objection(
                    "PodAntiAffinity",
                    "has a pod that it must keep away from",
                    f"it allows no pod with {_selected(term.pods)} {_within(term.topology_key)}",
                    f"has {other.key} {_within(term.topology_key)}",
                    case.rewrite("make its pod anti-affinity preferred", *softened),
                    passes_with_room=True,
                )
    return _repelled(case, host)


def spread(case: Case, host: NodeInfo, reasons: list[Reason]) -> Objection:
    assert host.node
    given = case.given.spec.topology_spread_constraints
    hard = {index: each for index, each in enumerate(given) if each.when_unsatisfiable == "DoNotSchedule"}
    keys = listed(each.topology_key for each in hard.values()) or "the profile's default labels"
    path = ("spec", "topologySpreadConstraints")
    # The API server allows minDomains only on a hard constraint.
    unbounded = [Operation((*path, index, "minDomains")) for index, each in hard.items() if each.min_domains]
    also = ", with no minDomains," * bool(unbounded)
    softened = case.rewrite(
        f"set whenUnsatisfiable: ScheduleAnyway{also} on its spread constraint",
        *[Operation((*path, index, "whenUnsatisfiable"), "ScheduleAnyway") for index in hard],
        *unbounded,
    )
    if any(each.lack is Lack.TOPOLOGY_LABEL for each in reasons):
        missing = (
            listed(e.topology_key for e in hard.values() if e.topology_key not in host.node.labels) or keys
        )
        text = "lacks a label that it spreads over"
        return Objection("TopologySpread", text, missing, f"has no label {missing}", softened)
    for each in hard.values():
        if (domains := len(case.cluster.nodes.label(each.topology_key).code_of)) < (each.min_domains or 1):
            found = f"{each.topology_key} has {counted(domains, 'value')}"
            detail = f"its minDomains is {each.min_domains}, and {found}"
            options = [*case.rewrite("drop its minDomains", *unbounded), *softened]
            miss = f"has all the replicas that one {each.topology_key} may"
            return Objection("TopologySpread", "is in too few domains for its spread", detail, miss, options)
    skews = listed(f"maxSkew {each.max_skew} over {each.topology_key}" for each in hard.values()) or keys
    places = listed(f"{e.topology_key}={host.node.labels.get(e.topology_key)}" for e in hard.values())
    return Objection(
        "TopologySpread",
        "would spread its replicas too unevenly",
        f"it allows {skews}",
        f"would put too many of its replicas in {places or 'one domain'}",
        softened,
        passes_with_room=True,
    )


def ports(case: Case, host: NodeInfo, _: list[Reason]) -> Objection:
    port, user = next(
        (wanted.port, pod)
        for pod in host.pods.values()
        for used in pod.shape.ports
        for wanted in case.pod.shape.ports
        if used.clashes_with(wanted)
    )
    spec = case.given.spec
    dropped = [
        Operation(("spec", field, index, "ports", position, "hostPort"))
        for field, containers in (("containers", spec.containers), ("initContainers", spec.init_containers))
        for index, container in enumerate(containers)
        for position, each in enumerate(container.ports)
        if each.host_port == port and not spec.host_network
    ]
    return Objection(
        "HostPort",
        "has its host port in use",
        f"{user.key} has port {port} on {host.name}",
        f"has port {port} in use by {user.key}",
        case.rewrite(f"drop its hostPort {port}", *dropped),
        passes_with_room=True,
    )


def held_room(case: Case, host: NodeInfo, _: list[Reason]) -> Objection:
    holder = rival_holds(case.cluster, case.pod, np.array([host.row]))[0][0].pod
    whose = f"{owner_of(holder)}, which has starved"
    if case.cluster.nominated_node(holder):
        whose = f"{holder.key}, which has preempted pods there"
    return Objection(
        "Reserved",
        "keeps its room for other pods",
        f"on {host.name}, for {whose}",
        f"keeps its room for {whose}",
        passes_with_room=True,
    )


def _repelled(case: Case, host: NodeInfo) -> Objection:
    identity = case.pod.shape.identity
    other, term = next(
        (other, carried.term)
        for carried, _ in case.cluster.census.repelling.about(identity)
        for other in _near(case, host, carried.term.topology_key)
        if carried.term in other.shape.anti_affinity
    )
    where = _within(term.topology_key)
    return Objection(
        "PodAntiAffinity",
        "has a pod that keeps it away",
        f"{other.key} allows no pod with {_selected(term.pods)} {where}",
        f"has {other.key} {where}, which keeps it away",
        passes_with_room=True,
    )


def _near(case: Case, host: NodeInfo, key: str) -> Iterator[Pod]:
    table = case.cluster.nodes
    codes = table.label(key).codes
    for row in (codes == codes[host.row]).nonzero()[0].tolist() if codes[host.row] else ():
        yield from table.hosts[row].pods.values()


def _softened(field: str, rules: api.PodAffinity) -> list[Operation]:
    path = ("spec", "affinity", field)
    preferred = [
        Operation((*path, _PREFERRED, END), api.PreferredPodTerm(100, each)) for each in rules.required
    ]
    return [*preferred, Operation((*path, REQUIRED))]


def _selected(pods: PodQuery) -> str:
    return listed(sorted(map(wording, pods.selector.requirements))) or "any labels"


def _within(key: str) -> str:
    return "on the node" if key == HOSTNAME else f"in the same {key}"
