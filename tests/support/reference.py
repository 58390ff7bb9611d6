"""The filters, written plainly: one node at a time, on manifests, sharing no code with Berth."""

import math
import re
from collections import Counter
from fractions import Fraction
from functools import cache

from tests.support.objects import REQUIRED

UNITS = {"": 1, "m": Fraction(1, 1000), "M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}
SKEW = "node(s) didn't match pod topology spread constraints"


@cache
def amount(resource, text):
    number, unit = re.fullmatch(r"([\d.]+)(\D*)", text).groups()
    return math.ceil(Fraction(number) * UNITS[unit] * (1000 if resource == "cpu" else 1))


def amounts(resources):
    return {resource: amount(resource, text) for resource, text in resources.items()}


def requests(pod, defaults=None, pod_level=True):
    def of(container):
        return Counter({**(defaults or {}), **amounts(container["resources"]["requests"])})

    sidecars, peak = Counter(), Counter()
    for container in pod["spec"].get("initContainers", []):
        peak |= sidecars + of(container)
        if container.get("restartPolicy"):
            sidecars += of(container)
    total = sum(map(of, pod["spec"]["containers"]), sidecars) | peak
    own = amounts(pod["spec"].get("resources", {}).get("requests", {})) if pod_level else {}
    return Counter({**total, **own})


def allocatable(node):
    return Counter(amounts(node["status"]["allocatable"]))


def name(thing):
    return thing["metadata"]["name"]


def labels(thing):
    return thing["metadata"].get("labels", {})


def holds(expression, values):
    value, listed, operator = values.get(expression["key"]), expression.get("values"), expression["operator"]
    if operator in ("Gt", "Lt"):
        return value is not None and (
            int(value) > int(listed[0]) if operator == "Gt" else int(value) < int(listed[0])
        )
    return (value in listed if "In" in operator else value is not None) == (operator in ("In", "Exists"))


def selects(selector, values):
    expressions = selector.get("matchExpressions", [])
    return selector.get("matchLabels", {}).items() <= values.items() and all(
        holds(e, values) for e in expressions
    )


def term_matches_node(term, node):
    fields = term.get("matchFields", [])
    return selects(term, labels(node)) and all(holds(e, {"metadata.name": name(node)}) for e in fields)


def rules(pod, kind, when):
    return pod["spec"].get("affinity", {}).get(kind, {}).get(when, [])


def node_terms(pod):
    return (rules(pod, "nodeAffinity", REQUIRED) or {}).get("nodeSelectorTerms", [])


def wants_node(pod, node):
    by_terms = not node_terms(pod) or any(term_matches_node(term, node) for term in node_terms(pod))
    return by_terms and pod["spec"].get("nodeSelector", {}).items() <= labels(node).items()


def untolerated(pod, taints, *effects):
    def tolerates(toleration, taint):
        return all(toleration.get(field, taint[field]) == taint[field] for field in ("key", "effect"))

    tolerations = pod["spec"].get("tolerations", [])
    return [
        t for t in taints if t["effect"] in effects and not any(tolerates(each, t) for each in tolerations)
    ]


def is_tainted(pod, node):
    return bool(untolerated(pod, node["spec"].get("taints", []), "NoSchedule", "NoExecute"))


def ports(pod):
    return [port for container in pod["spec"]["containers"] for port in container.get("ports", [])]


def same_domain(a, b, key):
    return key in labels(a) and labels(a)[key] == labels(b).get(key)


class Snapshot:
    def __init__(self, objects):
        objects = list(objects)
        self.nodes = {name(each): each for each in objects if each["kind"] == "Node"}
        self.namespaces = {name(each): labels(each) for each in objects if each["kind"] == "Namespace"}
        self.services = [each for each in objects if each["kind"] == "Service"]
        pods = [
            each for each in objects if each["kind"] == "Pod" and each["spec"].get("nodeName") in self.nodes
        ]
        self.placed = [(each, self.nodes[each["spec"]["nodeName"]]) for each in pods]

    def pods_on(self, node):
        return [pod for pod, host in self.placed if host is node]

    def term_matches(self, term, owner, pod):
        space, selector = pod["metadata"]["namespace"], term.get("namespaceSelector")
        listed = term.get("namespaces", [owner["metadata"]["namespace"]] if selector is None else [])
        reached = space in listed or (
            selector is not None and selects(selector, self.namespaces.get(space, {}))
        )
        return reached and selects(term["labelSelector"], labels(pod))

    def spread_count(self, pod, constraint, node):
        selector = constraint["labelSelector"]
        return sum(
            bool(selector)
            and other["metadata"]["namespace"] == pod["metadata"]["namespace"]
            and "deletionTimestamp" not in other["metadata"]
            and selects(selector, labels(other))
            for other in self.pods_on(node)
        )

    def domain_counts(self, pod, constraint, needed_keys):
        counts = Counter()
        for node in self.nodes.values():
            if (
                all(key in labels(node) for key in needed_keys)
                and (constraint.get("nodeAffinityPolicy") == "Ignore" or wants_node(pod, node))
                and not (constraint.get("nodeTaintsPolicy") == "Honor" and is_tainted(pod, node))
            ):
                counts[labels(node).get(constraint["topologyKey"], "")] += self.spread_count(
                    pod, constraint, node
                )
        return counts

    def reasons(self, pod, node):
        """The reasons of the first filter that refuses."""
        filters = (self._by_node, self._by_ports, self._by_fit, self._by_spread, self._by_affinity)
        return next((found for check in filters if (found := check(pod, node))), [])

    def _by_node(self, pod, node):
        named = [
            [e["values"][0] for e in t.get("matchFields", []) if e["operator"] == "In"]
            for t in node_terms(pod)
        ]
        cordon = [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]
        if named and all(named) and [name(node)] not in named:
            return ["node(s) didn't satisfy plugin(s) [NodeAffinity]"]
        if node["spec"].get("unschedulable") and untolerated(pod, cordon, "NoSchedule"):
            return ["node(s) were unschedulable"]
        if is_tainted(pod, node):
            return ["node(s) had untolerated taint(s)"]
        return [] if wants_node(pod, node) else ["node(s) didn't match Pod's node affinity/selector"]

    def _by_ports(self, pod, node):
        clash = any(
            a["protocol"] == b["protocol"]
            and (a["hostIP"] == b["hostIP"] or "" in (a["hostIP"], b["hostIP"]))
            for other in self.pods_on(node)
            for a in ports(other)
            for b in ports(pod)
        )
        return ["node(s) didn't have free ports for the requested pod ports"] * clash

    def _by_fit(self, pod, node):
        room, used = allocatable(node), sum(map(requests, self.pods_on(node)), Counter())
        short = [
            f"Insufficient {r}"
            for r, wanted in requests(pod).items()
            if wanted and wanted > room[r] - used[r]
        ]
        return short + ["Too many pods"] * (len(self.pods_on(node)) >= room["pods"])

    def _by_spread(self, pod, node):
        hard = [
            c
            for c in pod["spec"].get("topologySpreadConstraints", [])
            if c["whenUnsatisfiable"] == "DoNotSchedule"
        ]
        for constraint in hard:
            if constraint["topologyKey"] not in labels(node):
                return [f"{SKEW} (missing required label)"]
            counts = self.domain_counts(pod, constraint, [each["topologyKey"] for each in hard])
            lowest = min(counts.values()) if len(counts) >= constraint.get("minDomains", 1) else 0
            after = counts[labels(node)[constraint["topologyKey"]]] + selects(
                constraint["labelSelector"], labels(pod)
            )
            if after - lowest > constraint["maxSkew"]:
                return [SKEW]
        return []

    def _by_affinity(self, pod, node):
        wanted = rules(pod, "podAffinity", REQUIRED)
        keys = [term["topologyKey"] for term in wanted]
        partners = [
            host for other, host in self.placed if all(self.term_matches(t, pod, other) for t in wanted)
        ]
        is_first = (
            all(self.term_matches(term, pod, pod) for term in wanted)
            and all(key in labels(node) for key in keys)
            and not any(key in labels(host) for host in partners for key in keys)
        )
        if not is_first and not all(any(same_domain(node, host, key) for host in partners) for key in keys):
            return ["node(s) didn't match pod affinity rules"]
        if any(self._repels(pod, other, node, host) for other, host in self.placed):
            return ["node(s) didn't match pod anti-affinity rules"]
        if any(self._repels(other, pod, node, host) for other, host in self.placed):
            return ["node(s) didn't satisfy existing pods anti-affinity rules"]
        return []

    def _repels(self, owner, other, node, host):
        terms = rules(owner, "podAntiAffinity", REQUIRED)
        return any(
            same_domain(node, host, t["topologyKey"]) and self.term_matches(t, owner, other) for t in terms
        )
