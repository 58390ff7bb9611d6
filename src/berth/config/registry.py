"""The plugins that a configuration may name, in kube-scheduler's default order."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from berth.config.schema import Percentage
from berth.framework.plugin import Plugin
from berth.model.base import Setting
from berth.plugins.dynamic_resources.plugin import DynamicResources, DynamicResourcesArgs
from berth.plugins.image_locality import ImageLocality
from berth.plugins.inter_pod_affinity import InterPodAffinity, InterPodAffinityArgs
from berth.plugins.node_affinity import NodeAffinity, NodeAffinityArgs
from berth.plugins.node_declared_features import NodeDeclaredFeatures
from berth.plugins.node_ports import NodePorts
from berth.plugins.node_resources_balanced_allocation import (
    NodeResourcesBalancedAllocation,
    NodeResourcesBalancedAllocationArgs,
)
from berth.plugins.node_resources_fit import NodeResourcesFit, NodeResourcesFitArgs
from berth.plugins.node_unschedulable import NodeUnschedulable
from berth.plugins.node_volume_limits import NodeVolumeLimits
from berth.plugins.pod_topology_spread import PodTopologySpread, PodTopologySpreadArgs
from berth.plugins.taint_toleration import TaintToleration
from berth.plugins.volume_binding import VolumeBinding, VolumeBindingArgs
from berth.plugins.volume_restrictions import VolumeRestrictions
from berth.plugins.volume_zone import VolumeZone


class DefaultPreemptionArgs(Setting):
    min_candidate_nodes_percentage: Percentage = 10
    min_candidate_nodes_absolute: Annotated[int, Meta(ge=0)] = 100


class CoschedulingArgs(Setting):
    permit_waiting_time_seconds: Annotated[int, Meta(ge=0)] = 60
    pod_group_backoff_seconds: Annotated[int, Meta(ge=0)] = 0
    pod_group_reject_percentage: Percentage = 10


@dataclass(frozen=True)
class Registration:
    points: frozenset[str]
    #: None for a plugin whose work is the engine's own.
    build: Callable[..., Plugin] | None = None
    args: type[Setting] | None = None
    weight: int = 1
    by_default: bool = True
    #: Where some release's configuration may also name it, though it has nothing to do there.
    idle_points: frozenset[str] = frozenset()
    #: Why enabling it changes nothing, for a plugin that Berth knows by name alone.
    without_effect: str = ""


def _at(points: str) -> frozenset[str]:
    return frozenset(points.split())


_FILTERING, _SCORING = _at("preFilter filter"), _at("preScore score")
#: Why the plugins and extension points that place a whole pod group have no effect.
OWN_SEARCH = "Berth has its own search for a gang's nodes and victims"


def _name_only(points: str, why: str) -> Registration:
    return Registration(_at(""), by_default=False, idle_points=_at(points), without_effect=why)


PLUGINS = {
    "SchedulingGates": Registration(_at("preEnqueue")),
    "PrioritySort": Registration(_at("queueSort")),
    "NodeUnschedulable": Registration(_at("filter"), NodeUnschedulable),
    # A pod that names its node is already placed, so this plugin never has anything to refuse.
    "NodeName": Registration(_at("filter"), idle_points=_at("preFilter")),
    "TaintToleration": Registration(_at("filter") | _SCORING, TaintToleration, weight=3),
    "NodeAffinity": Registration(_FILTERING | _SCORING, NodeAffinity, NodeAffinityArgs, weight=2),
    "NodePorts": Registration(_FILTERING, NodePorts),
    "NodeResourcesFit": Registration(
        _FILTERING | _SCORING, NodeResourcesFit, NodeResourcesFitArgs, idle_points=_at("placementScore")
    ),
    "VolumeRestrictions": Registration(_FILTERING, VolumeRestrictions),
    "NodeVolumeLimits": Registration(_FILTERING, NodeVolumeLimits),
    "VolumeBinding": Registration(
        _FILTERING | _SCORING | _at("reserve preBind"), VolumeBinding, VolumeBindingArgs
    ),
    "VolumeZone": Registration(_FILTERING, VolumeZone),
    "PodTopologySpread": Registration(
        _FILTERING | _SCORING, PodTopologySpread, PodTopologySpreadArgs, weight=2
    ),
    "InterPodAffinity": Registration(_FILTERING | _SCORING, InterPodAffinity, InterPodAffinityArgs, weight=2),
    "DynamicResources": Registration(
        _FILTERING | _at("preEnqueue postFilter score reserve preBind"),
        DynamicResources,
        DynamicResourcesArgs,
        weight=2,
        idle_points=_at("podGroupPostFilter"),
    ),
    "DefaultPreemption": Registration(
        _at("preEnqueue postFilter"), None, DefaultPreemptionArgs, idle_points=_at("podGroupPostFilter")
    ),
    "NodeResourcesBalancedAllocation": Registration(
        _SCORING, NodeResourcesBalancedAllocation, NodeResourcesBalancedAllocationArgs
    ),
    "ImageLocality": Registration(_at("score"), ImageLocality),
    "DefaultBinder": Registration(_at("bind")),
    "NodeDeclaredFeatures": Registration(_FILTERING, NodeDeclaredFeatures),
    "TopologyPlacementGenerator": _name_only("placementGenerate", OWN_SEARCH),
    "PodGroupPodsCount": _name_only("placementScore", OWN_SEARCH),
    "DeferredPodScheduling": _name_only("preFilter filter permit", "Berth does not preempt for a resize"),
    # Gangs need no plugin. These are here so that a configuration which names one loads.
    "Coscheduling": Registration(
        _at("queueSort preFilter postFilter reserve permit"), None, CoschedulingArgs, by_default=False
    ),
    "GangScheduling": Registration(_at("preEnqueue permit"), by_default=False),
    # It makes ElasticQuotas the quota queues.
    "CapacityScheduling": Registration(_at("preFilter postFilter reserve"), by_default=False),
}
