"""The dashboard's view of a cluster at one moment."""

from dataclasses import dataclass

from berth.explain.explainer import Explainer
from berth.model.resources import PODS, roughly
from berth.quota.survey import QueueState, survey
from berth.simulate.families import families
from berth.simulate.simulation import Simulation
from berth.simulate.summary import DEVICES, capacities
from berth.web import charts
from berth.web.node_map import node_map
from berth.web.pages import render

# More rows than a page is worth scrolling through. The rest are counted.
_MAX_ROWS, _MAX_FAMILIES = 200, 24


@dataclass(frozen=True)
class _Gang:
    key: str
    placed: int
    waiting: int
    minimum: int | None
    #: A member to explain.
    pod: str


@dataclass(frozen=True)
class _Meter:
    resource: str
    used: str
    guaranteed: str
    max: str
    #: Of the max, or else of the cluster.
    fraction: float


def board(explainer: Explainer) -> str:
    """A live cluster is shown as it stands, and manifests as they would be once scheduled."""
    simulation = explainer.simulation
    if not explainer.is_live:
        explainer.schedule()
    cluster, capacity = simulation.cluster, capacities(simulation.cluster)
    standing = {
        "nodes": cluster.nodes.count,
        "placed": sum(bool(each.node) for each in simulation.outcomes.values()),
        "use": _use(simulation, capacity),
        "pools": node_map(cluster, lambda host: host.requested),
        "gangs": _gangs(simulation),
        "queues": [(each, _meters(each, capacity)) for each in survey(simulation.ledger)]
        if simulation.ledger
        else [],
    }
    groups = [
        (group, [(name, len(pods), pods[0].pod.key) for name, pods in found.items()])
        for group in explainer.groups()
        if (found := families(simulation.outcomes[key] for key in group.pods))
    ]
    return render(
        "board.html",
        **standing,
        groups=groups,
        waiting=sum(len(group.pods) for group, _ in groups),
        caveats=explainer.caveats,
        most_rows=_MAX_ROWS,
        most_families=_MAX_FAMILIES,
    )


def _use(simulation: Simulation, capacity: dict[str, int]) -> charts.Chart | None:
    table = simulation.cluster.nodes
    used = {name: float(table.resource(name).requested[table.present].sum()) for name in capacity}
    if DEVICES in capacity:
        used[DEVICES] = len(simulation.cluster.devices.taken)
    percents = [round(min(100 * amount / capacity[name], 100), 1) for name, amount in used.items()]
    return charts.shares(list(used), {"requested": percents}) if used else None


def _gangs(simulation: Simulation) -> list[_Gang]:
    """Those that wait come first."""
    gangs = []
    for gang in simulation.view.gangs():
        members = sorted(filter(None, map(simulation.outcomes.get, gang.members)), key=lambda e: bool(e.node))
        placed = sum(bool(each.node) for each in members)
        minimum = gang.spec.size if gang.spec else None
        if members:
            gangs.append(_Gang(gang.key, placed, len(members) - placed, minimum, members[0].pod.key))
    return sorted(gangs, key=lambda each: (not each.waiting, each.key))


def _meters(queue: QueueState, capacity: dict[str, int]) -> list[_Meter]:
    guaranteed, most = dict(queue.bounds.guaranteed), dict(queue.bounds.max)
    return [
        _Meter(
            name,
            roughly(name, queue.used.get(name, 0)),
            roughly(name, guaranteed[name]) if name in guaranteed else "",
            roughly(name, most[name]) if name in most else "",
            queue.used.get(name, 0) / (most.get(name) or capacity.get(name) or 1),
        )
        for name in sorted({*guaranteed, *most} or queue.used.keys() - {PODS}, key=lambda n: ("/" in n, n))
    ]
