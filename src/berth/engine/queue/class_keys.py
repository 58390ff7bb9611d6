"""Which parked units wait as one equivalence class."""

from collections.abc import Hashable
from typing import NamedTuple

from msgspec.structs import astuple, replace

from berth.engine.placement.quota_rules import QUOTA
from berth.engine.placement.rejection import Rejection
from berth.engine.queue.queued_unit import QueuedUnit
from berth.engine.queue.unschedulable import EquivalenceClass
from berth.engine.unit import Unit
from berth.state.cluster import Cluster

_BLIND_TO_LABELS = frozenset(
    (
        "DynamicResources",
        "NodeAffinity",
        "NodePorts",
        "NodeResourcesFit",
        "NodeUnschedulable",
        "TaintToleration",
        QUOTA,
    )
)


class _Lone(NamedTuple):
    likeness: Hashable
    holds_room: bool
    kinship: Hashable
    stay: Hashable


def class_key(
    cluster: Cluster,
    entry: QueuedUnit,
    unit: Unit,
    rejection: Rejection,
    holds_room: bool,
    alike: EquivalenceClass | None,
    stay: Hashable,
) -> Hashable:
    """`alike` is its class so far. Quota alone parts none from that, or the rest would all be tried."""
    kinship, is_held = entry.request.app.kinship if entry.request else None, rejection.reason is None
    if unit.gang:
        if holds_room or entry.keeps_quota or unit.has_started:
            return unit.gang
        return (alike.key if alike else unit.gang) if is_held else (rejection.likeness, kinship, stay)
    if entry.holds_turn or entry.keeps_quota:
        return entry
    if is_held and alike and isinstance(alike.key, _Lone):
        return _Lone(alike.key.likeness, holds_room, kinship, stay)
    return _Lone(
        rejection.likeness or entry.pod.shape if holds_room else _likeness(cluster, entry, rejection),
        holds_room,
        kinship,
        stay,
    )


def _likeness(cluster: Cluster, entry: QueuedUnit, rejection: Rejection) -> Hashable:
    """In a queue, each job has labels of its own. They part no pods that were refused without a look at them.

    A class is tried in order of arrival, which is its pods' turn only if each came with its application.
    """
    pod, app, hints = entry.pod, entry.request and entry.request.app, rejection.hints
    in_turn = app and (not app.name or app.rank[0] == pod.created)
    is_blind = (
        hints.plugins
        and hints.plugins <= _BLIND_TO_LABELS
        and not hints.veto
        and rejection.likeness != pod.uid
    )
    if not (in_turn and is_blind) or cluster.census.repelling.about(pod.shape.identity):
        return rejection.likeness or pod.shape
    nameless = replace(pod.shape, identity=None, controller=None)
    likeness = cluster.devices.likeness(nameless)
    return astuple(nameless) if likeness is nameless else likeness
