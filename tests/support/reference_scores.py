"""The scores, written as plainly as the filters in `reference`."""

import math
from collections import Counter
from itertools import pairwise

from tests.support import reference as r
from tests.support.objects import HOST, PREFERRED, REQUIRED, ZONE

DEFAULTS = {"cpu": 100, "memory": 200 << 20}


def totals(snapshot, pod, nodes, profile):
    """Each feasible node's weighted total."""
    args = {entry["name"]: entry["args"] for entry in profile["pluginConfig"]}
    taints = [len(r.untolerated(pod, node["spec"].get("taints", []), "PreferNoSchedule")) for node in nodes]
    preferences = r.rules(pod, "nodeAffinity", PREFERRED)
    liked = [sum(p["weight"] for p in preferences if r.term_matches_node(p["preference"], n)) for n in nodes]
    columns = [
        [3 * (100 - score) for score in of_highest(taints)],
        [2 * score for score in of_highest(liked)],
        [2 * score for score in spread(snapshot, pod, nodes)],
        [
            2 * score
            for score in affinity(snapshot, pod, nodes, args["InterPodAffinity"]["hardPodAffinityWeight"])
        ],
        [fit(snapshot, pod, node, args["NodeResourcesFit"]["scoringStrategy"]) for node in nodes],
        [
            balance(snapshot, pod, node, args["NodeResourcesBalancedAllocation"]["resources"])
            for node in nodes
        ],
        [images(snapshot, pod, node) for node in nodes],
    ]
    return {r.name(node): sum(scores) for node, *scores in zip(nodes, *columns, strict=True)}


def of_highest(raw):
    return [100 * value // (max(raw) or 1) for value in raw]


def usage(node, wanted, used, resources):
    """Weight, use with the pod, and capacity, for each resource that counts."""
    room = r.allocatable(node)
    return [
        (each.get("weight", 1), min(used[name] + wanted[name], room[name]), room[name])
        for each in resources
        if room[name := each["name"]] and (wanted[name] or "/" not in name)
    ]


def non_zero(pod):
    if "resources" not in pod["spec"]:
        return r.requests(pod, DEFAULTS)
    stated = {*pod["spec"]["resources"]["requests"], *pod["spec"]["containers"][0]["resources"]["requests"]}
    return r.requests(pod, {name: amount for name, amount in DEFAULTS.items() if name not in stated})


def fit(snapshot, pod, node, strategy):
    used = sum(map(non_zero, snapshot.pods_on(node)), Counter())
    resources = strategy.get("resources", [{"name": "cpu"}, {"name": "memory"}])
    found = usage(node, r.requests(pod, DEFAULTS, pod_level=False), used, resources)
    if strategy["type"] == "RequestedToCapacityRatio":
        shape = strategy["requestedToCapacityRatio"]["shape"]
        scored = [
            (weight, score) for weight, use, room in found if (score := on_curve(shape, use * 100 // room))
        ]
        return math.floor(sum(w * s for w, s in scored) / sum(w for w, _ in scored) + 0.5) if scored else 0
    least = strategy["type"] == "LeastAllocated"
    total = sum(weight * ((room - use if least else use) * 100 // room) for weight, use, room in found)
    return total // (sum(weight for weight, _, _ in found) or 1)


def on_curve(shape, percent):
    points = [(point["utilization"], point["score"] * 10) for point in shape]
    for (x0, y0), (x1, y1) in pairwise(points):
        if x0 < percent <= x1:
            return y0 + int((y1 - y0) * (percent - x0) / (x1 - x0))
    return points[0 if percent <= points[0][0] else -1][1]


def balance(snapshot, pod, node, resources):
    wanted = r.requests(pod)
    if not any(wanted[each["name"]] for each in resources):
        return 0
    used = sum(map(r.requests, snapshot.pods_on(node)), Counter())
    shares = [use / room for _, use, room in usage(node, wanted, used, resources)]
    if len(shares) <= 2:
        return int((1 - abs(shares[0] - shares[-1]) / 2) * 100)
    mean = added(shares) / len(shares)
    return int(
        (1 - math.sqrt(added([(share - mean) * (share - mean) for share in shares]) / len(shares))) * 100
    )


def added(values):
    """Left to right, as Go adds. Python's `sum` compensates for rounding since 3.12."""
    total = 0.0
    for value in values:
        total += value
    return total


def images(snapshot, pod, node):
    def sizes(host):
        return {image["names"][0]: image["sizeBytes"] for image in host["status"].get("images", [])}

    containers = pod["spec"]["containers"] + pod["spec"].get("initContainers", [])
    names = [each["image"] + ("" if ":" in each["image"] else ":latest") for each in containers]
    nodes = snapshot.nodes.values()
    size = sum(
        int(sizes(node).get(name, 0) * (sum(name in sizes(n) for n in nodes) / len(nodes))) for name in names
    )
    low, high = 23 << 20, (1000 << 20) * len(containers)
    return 100 * (min(max(size, low), high) - low) // (high - low)


def spread(snapshot, pod, nodes):
    given = pod["spec"].get("topologySpreadConstraints", [])
    soft = [each for each in given if each["whenUnsatisfiable"] == "ScheduleAnyway"]
    needed = [each["topologyKey"] for each in soft]
    for service in snapshot.services:
        selector = {"matchLabels": service["spec"]["selector"]}
        if not given and pod["metadata"]["namespace"] == "default" and r.selects(selector, r.labels(pod)):
            soft = [
                {"topologyKey": key, "maxSkew": skew, "labelSelector": selector}
                for key, skew in ((HOST, 3), (ZONE, 5))
            ]
    ranked = [node for node in nodes if all(key in r.labels(node) for key in needed)]
    raw = dict.fromkeys(map(r.name, ranked), 0.0)
    for constraint in soft:
        key = constraint["topologyKey"]
        counts = snapshot.domain_counts(pod, constraint, needed)
        size = len(ranked) if key == HOST else len({r.labels(node).get(key, "") for node in ranked})
        for node in ranked:
            if key in r.labels(node):
                count = (
                    snapshot.spread_count(pod, constraint, node)
                    if key == HOST
                    else counts[r.labels(node)[key]]
                )
                raw[r.name(node)] += count * math.log(size + 2) + (constraint["maxSkew"] - 1)
    raw = {name: math.floor(value + 0.5) for name, value in raw.items()}
    low, high = min(raw.values(), default=0), max(raw.values(), default=0)
    final = {name: 100 * (high + low - value) // high if high else 100 for name, value in raw.items()}
    return [final.get(r.name(node), 0) for node in nodes]


def affinity(snapshot, pod, nodes, required_weight):
    def preferences(owner):
        return [
            (sign * each["weight"], each["podAffinityTerm"])
            for kind, sign in (("podAffinity", 1), ("podAntiAffinity", -1))
            for each in r.rules(owner, kind, PREFERRED)
        ]

    pulls = []
    for other, host in snapshot.placed:
        theirs = preferences(other) + [
            (required_weight, term) for term in r.rules(other, "podAffinity", REQUIRED)
        ]
        pulls += [(w, t, host) for w, t in preferences(pod) if snapshot.term_matches(t, pod, other)]
        pulls += [(w, t, host) for w, t in theirs if snapshot.term_matches(t, other, pod)]
    raw = [
        sum(w for w, term, host in pulls if r.same_domain(node, host, term["topologyKey"])) for node in nodes
    ]
    return [int(100 * ((value - min(raw)) / ((max(raw) - min(raw)) or 1))) for value in raw]
