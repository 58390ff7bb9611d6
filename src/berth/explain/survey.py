"""Asks every filter about every node: how many each removes, and which nodes come closest."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from berth.engine.inspect import HELD_ROOM, QUOTA, admitted_by, rival_holds, with_holds
from berth.explain import devices, neighbours, node_rules, quota, room, volumes
from berth.explain.case import Case, Objection
from berth.explain.results import Stage
from berth.framework.plugin import Reason
from berth.model.api import Toleration
from berth.model.words import listed
from berth.plugins.taint_toleration import HARD_EFFECTS, untolerated
from berth.state.columns import Floats, Mask
from berth.state.nodes import NodeInfo
from berth.state.selection import Selection
from berth.state.steps import BindVolume, CreateClaim, ReserveClaim

_HELD_STEPS = {"DynamicResources": (ReserveClaim, CreateClaim), "VolumeBinding": (BindVolume,)}
_MAX_MISSES = 5
#: No objection that an empty copy of the node would be free of is further than this.
_BUSY = 2


def _unexplained(case: Case, host: NodeInfo, reasons: list[Reason]) -> Objection:
    why = listed(each.text.removeprefix("node(s) ") for each in reasons)
    return Objection("Other", f"is refused: {why}", "", f"is refused: {why}")


@dataclass(frozen=True)
class _Advisor:
    objection: Callable[[Case, NodeInfo, list[Reason]], Objection] = _unexplained
    #: How far a node that it refuses is from taking the pod. What passes by itself is near, about 1.
    #: What the pod's author chose is far, since the nodes that it rules out were never meant for the pod.
    distance: float | Callable[[Case], Floats] = 3


_ADVISORS = {
    HELD_ROOM: _Advisor(neighbours.held_room, 0.5),
    "NodeResourcesFit": _Advisor(room.objection, room.distances),
    "DynamicResources": _Advisor(devices.objection, devices.distances),
    QUOTA: _Advisor(quota.objection, 1),
    "NodePorts": _Advisor(neighbours.ports, 1.5),
    "InterPodAffinity": _Advisor(neighbours.affinity, 1.5),
    "PodTopologySpread": _Advisor(neighbours.spread, 1.5),
    "NodeVolumeLimits": _Advisor(volumes.limits, 1.5),
    "NodeUnschedulable": _Advisor(node_rules.cordon, 2),
    "TaintToleration": _Advisor(node_rules.taints, node_rules.taint_distances),
    "NodeAffinity": _Advisor(node_rules.selection, 5),
    "NodeDeclaredFeatures": _Advisor(node_rules.features, 4),
    "Gang": _Advisor(distance=5),
    "VolumeRestrictions": _Advisor(volumes.restrictions, 7),
    "VolumeBinding": _Advisor(volumes.binding, 7),
    "VolumeZone": _Advisor(volumes.other, 7),
}


@dataclass(frozen=True)
class Miss:
    host: NodeInfo
    #: The weightiest first.
    objections: list[Objection]
    #: Every node draws the first of them.
    is_universal: bool


class Survey:
    """For a pod that no veto stops."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._present = case.cluster.nodes.present
        #: By plugin, the nodes that give each reason.
        self._refusals: dict[str, dict[str, Mask]] = {}
        self._reasons: dict[str, Reason] = {}
        self.funnel: list[Stage] = []
        self.feasible: Mask = self._present.copy()
        #: The nodes that refuse the pod for nothing but what evictions might change.
        self.resolvable: Mask = self._present.copy()
        nodes = Selection(case.cluster)
        for plugin, rule in case.plan.named_filters:
            for reason, refused in rule.refusals(nodes):
                self._note(plugin, reason, refused)
                self.resolvable &= ~(refused & reason.unresolvable)
        rows = np.arange(len(self._present))
        if held := with_holds(case.cluster, case.pod, rows):
            kept = self.feasible & ~admitted_by(case.plan.filters, held, self.feasible)
            self._note(HELD_ROOM, Reason("node(s) kept their room for other pods", ()), kept)
        self.resolvable &= ~self.feasible
        self._refused = {
            plugin: np.any(list(masks.values()), axis=0) for plugin, masks in self._refusals.items()
        }
        self._count_cordons_once()
        self._distances = {plugin: self._distance(plugin) * mask for plugin, mask in self._refused.items()}

    def misses(self, most: int = _MAX_MISSES) -> list[Miss]:
        """The nearest node of those that each set of plugins refuses, and the nearest's runners-up."""
        rows = (self._present & ~self.feasible).nonzero()[0]
        if not len(rows):
            return []
        rows = rows[np.argsort(np.sum(list(self._distances.values()), axis=0)[rows], kind="stable")]
        # A node with none of a resource is no miss of the same kind as a busy one.
        kinds = np.floor([each[rows] for each in self._distances.values()]).T + 0.0
        firsts = np.sort(np.unique(kinds, axis=0, return_index=True)[1]).tolist() if most > 1 else []
        chosen = sorted(list(dict.fromkeys([0, *firsts[: most - 1], *range(min(len(rows), 3))]))[:most])
        return [self.miss(int(rows[position])) for position in chosen]

    def roomiest(self) -> Miss | None:
        """Of the nodes that are only busy, the one that would hold the most such pods if it were empty."""
        table = self._case.cluster.nodes
        rows = (self._present & (np.max([*self._distances.values()], axis=0) <= _BUSY)).nonzero()[0]
        room = [
            table.resource(name).capacity[rows] / amount
            for name, amount in self._case.pod.shape.requests.amounts
            if name not in self._case.cluster.devices.class_for
        ]
        return self.miss(int(rows[np.min(room, axis=0).argmax()])) if len(rows) else None

    def miss(self, row: int) -> Miss:
        host = self._case.cluster.nodes.hosts[row]
        plugins = sorted(
            (plugin for plugin, mask in self._refused.items() if mask[row]),
            key=lambda plugin: -self._distances[plugin][row],
        )
        given = {each: [text for text, at in self._refusals[each].items() if at[row]] for each in plugins}
        objections = [self._objection(each, host, given[each]) for each in plugins]
        alike = np.any([self._refusals[plugins[0]][text] for text in given[plugins[0]]], axis=0)
        return Miss(host, objections, bool(alike[self._present].all()))

    def _objection(self, plugin: str, host: NodeInfo, texts: list[str]) -> Objection:
        # To its plugin, a device or volume that is held for another pod looks taken.
        held = rival_holds(self._case.cluster, self._case.pod, np.array([host.row]))[0]
        if any(isinstance(step, _HELD_STEPS.get(plugin, ())) for each in held for step in each.steps):
            plugin = HELD_ROOM
        return _advisor(plugin).objection(self._case, host, [self._reasons[each] for each in texts])

    def _note(self, plugin: str, reason: Reason, refused: Mask) -> None:
        if not (refused := refused & self._present).any():
            return
        text = reason.text
        self._reasons[text] = reason
        masks = self._refusals.setdefault(plugin, {})
        masks[text] = masks.get(text, False) | refused
        if removed := int(np.count_nonzero(refused & self.feasible)):
            self.feasible &= ~refused
            if self.funnel and (self.funnel[-1].plugin, self.funnel[-1].reason) == (plugin, text):
                removed += self.funnel.pop().removes
            self.funnel.append(Stage(plugin, text, removed, int(np.count_nonzero(self.feasible))))

    def _count_cordons_once(self) -> None:
        """A cordoned node also gets a taint that says so."""
        if {"NodeUnschedulable", "TaintToleration"} <= self._refused.keys():
            tolerations = (*self._case.pod.shape.tolerations, Toleration(node_rules.CORDON_TAINT, "Exists"))
            otherwise = untolerated(Selection(self._case.cluster), tolerations, HARD_EFFECTS) > 0
            self._refused["TaintToleration"] &= otherwise | ~self._refused["NodeUnschedulable"]

    def _distance(self, plugin: str) -> Floats | float:
        distance = _advisor(plugin).distance
        return distance(self._case) if callable(distance) else distance


def _advisor(plugin: str) -> _Advisor:
    return _ADVISORS.get(plugin, _Advisor())
