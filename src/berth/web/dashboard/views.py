"""The dashboard's pages: for each path, its title and what its template is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from berth.web.dashboard.listing import Listing, named_like
from berth.web.dashboard.nodes import UNNAMED, pools
from berth.web.dashboard.picture import Picture
from berth.web.dashboard.rows import EvictionRow, Gpus

Query = Mapping[str, str]

_UNIT_SORTS = "turn", "name", "pods", "gpus", "priority", "created", "queue", "start"
_POD_FILTERS = "status", "queue", "namespace", "cause", "node", "gang", "user", "application"
_POD_SORTS = "name", "status", "node", "queue", "gpus", "cpu", "memory", "priority", "created"
_GANG_SORTS = "name", "queue", "minimum", "placed", "waiting", "gpus", "priority", "created"
_USAGE_SORTS = "name", "queue", "running", "waiting", "gpus", "cpu", "memory"


@dataclass(frozen=True)
class Page:
    title: str
    template: str
    values: Mapping[str, object] = field(default_factory=dict)
    is_found: bool = True


def _overview(picture: Picture, _: Query) -> Page:
    models = pools(picture.nodes.values(), attrgetter("model"))
    return Page("Overview", "overview", {"models": models, "gpus": Gpus.sum(each.gpus for each in models)})


def _search(picture: Picture, query: Query) -> Page:
    text = query.get("q", "").strip()
    found = {
        "pods": named_like(picture.pods.values(), text),
        "gangs": named_like(picture.gangs.values(), text),
        "nodes": named_like(picture.nodes.values(), text),
        "queues": named_like(picture.queues.values(), text),
        "users": named_like(picture.users, text),
    }
    return Page(f"Search for {text}" if text else "Search", "search", {"text": text, "found": found})


def _waiting(picture: Picture, query: Query) -> Page:
    listing = Listing("/waiting", picture.units, query, ("queue", "namespace", "cause", "user"), _UNIT_SORTS)
    return Page("Waiting work", "list", {"listing": listing, "table": "units"})


def _causes(picture: Picture, query: Query) -> Page:
    listing = Listing("/causes", picture.causes, query, (), ("name", "pods"))
    return Page("Causes of waiting", "list", {"listing": listing, "table": "causes"})


def _evictions(picture: Picture, query: Query) -> Page:
    listing = Listing(
        "/evictions", picture.evictions, query, ("queue", "namespace"), ("name", "queue", "created")
    )
    return Page("Recent evictions", "list", {"listing": listing, "table": "evictions"})


def _pods(picture: Picture, query: Query) -> Page:
    listing = Listing("/pods", picture.pods.values(), query, _POD_FILTERS, _POD_SORTS)
    return Page("Pods", "list", {"listing": listing, "table": "pods"})


def _gangs(picture: Picture, query: Query) -> Page:
    gangs = sorted(picture.gangs.values(), key=lambda each: (not each.breakage, not each.cause))
    listing = Listing("/gangs", gangs, query, ("queue", "namespace", "cause"), _GANG_SORTS)
    return Page("Gangs", "list", {"listing": listing, "table": "gangs"})


def _nodes(picture: Picture, query: Query) -> Page:
    key, _, value = query.get("label", "").partition("=")
    nodes = [each for each in picture.nodes.values() if not key or each.labels.get(key, UNNAMED) == value]
    listing = Listing("/nodes", nodes, query, ("model",), ("name", "model", "free", "stranded", "pods"))
    listing.filters |= {"label": query["label"]} if key else {}
    return Page("Nodes", "list", {"listing": listing, "table": "nodes"})


def _gpus(picture: Picture, query: Query) -> Page:
    label = query.get("by") or next(iter(picture.rack_labels), "")
    racks = pools(picture.nodes.values(), lambda node: node.labels.get(label, UNNAMED))
    listing = Listing("/gpus", racks, query, (), ("name", "nodes", "free", "stranded", "largest_pod"))
    listing.filters["by"] = label
    models = pools(picture.nodes.values(), attrgetter("model"))
    return Page("GPUs", "gpus", {"models": models, "listing": listing, "label": label})


def _queues(picture: Picture, query: Query) -> Page:
    listing = Listing("/queues", picture.queues.values(), query, (), ("name", "gpus", "waiting"))
    return Page("Queues", "list", {"listing": listing, "table": "queues"})


def _users(picture: Picture, query: Query) -> Page:
    listing = Listing("/users", picture.users, query, ("queue",), _USAGE_SORTS)
    return Page("Users", "list", {"listing": listing, "table": "users"})


def _applications(picture: Picture, query: Query) -> Page:
    listing = Listing("/applications", picture.applications, query, ("queue",), _USAGE_SORTS)
    return Page("Applications", "list", {"listing": listing, "table": "applications"})


def _pod(picture: Picture, query: Query) -> Page:
    name = query.get("name", "")
    if name in picture.pods:
        return Page(f"Pod {name}", "pod", {"pod": picture.pods[name]})
    namespace, _, own = name.partition("/")
    evictions = [
        each for each in picture.evictions if each.namespace == namespace and own in each.eviction.pods
    ]
    return _no("pod", name, evictions)


def _gang(picture: Picture, query: Query) -> Page:
    if (gang := picture.gangs.get(name := query.get("name", ""))) is None:
        return _no("gang", name)
    members = Listing("/pods", picture.pods.values(), {"gang": name}, ("gang",), _POD_SORTS)
    return Page(f"Gang {name}", "gang", {"gang": gang, "members": members})


def _node(picture: Picture, query: Query) -> Page:
    if (node := picture.nodes.get(name := query.get("name", ""))) is None:
        return _no("node", name)
    pods = Listing(
        "/pods", picture.pods.values(), {"node": name, "status": "Running"}, _POD_FILTERS, _POD_SORTS
    )
    return Page(f"Node {name}", "node", {"node": node, "pods": pods})


def _queue(picture: Picture, query: Query) -> Page:
    if (queue := picture.queues.get(name := query.get("name", ""))) is None:
        return _no("queue", name)
    within = {"queue": name}
    values = {
        "queue": queue,
        "children": [each for each in picture.queues.values() if each.name.rpartition(".")[0] == name],
        "users": Listing("/users", picture.users, within, ("queue",), _USAGE_SORTS),
        "applications": Listing("/applications", picture.applications, within, ("queue",), _USAGE_SORTS),
        "units": Listing("/waiting", picture.units, within, ("queue",), _UNIT_SORTS),
    }
    return Page(f"Queue {name}", "queue", values)


def _no(kind: str, name: str, evictions: Sequence[EvictionRow] = ()) -> Page:
    return Page(
        f"No such {kind}", "missing", {"kind": kind, "name": name, "evictions": evictions}, is_found=False
    )


VIEWS: Mapping[str, Callable[[Picture, Query], Page]] = {
    "/": _overview,
    "/applications": _applications,
    "/causes": _causes,
    "/evictions": _evictions,
    "/gang": _gang,
    "/gangs": _gangs,
    "/gpus": _gpus,
    "/node": _node,
    "/nodes": _nodes,
    "/pod": _pod,
    "/pods": _pods,
    "/queue": _queue,
    "/queues": _queues,
    "/search": _search,
    "/users": _users,
    "/waiting": _waiting,
}
