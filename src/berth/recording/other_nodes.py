"""Moves a recording onto the nodes that a cluster has now."""

from dataclasses import replace

from berth.model import api, devices, storage
from berth.model.base import ApiObject
from berth.simulate.manifests import Manifests, Snapshot
from berth.simulate.simulation import unscheduled

_HARDWARE = (api.Node, devices.ResourceSlice, devices.DeviceClass, devices.DeviceTaintRule, storage.CSINode)


def comes_with_nodes(given: ApiObject) -> bool:
    owner = given.metadata.controller if isinstance(given, api.Pod) else None
    return isinstance(given, _HARDWARE) or bool(owner and owner.kind in ("DaemonSet", "Node"))


def on_nodes_of(cluster: Manifests, recorded: Snapshot) -> Snapshot:
    """A pod that ran on a node that is no longer there must find another."""
    places = {"", *[each.key for each in cluster.of(api.Node)]}
    work = [each for each in recorded.objects if not comes_with_nodes(each)]
    homeless = {e.key for e in work if isinstance(e, api.Pod) and e.spec.node_name not in places}

    def moved(given: ApiObject) -> ApiObject:
        if isinstance(given, devices.ResourceClaim) and any(
            e.uid in homeless for e in given.status.reserved_for
        ):
            return devices.ResourceClaim(given.metadata, given.spec)
        return unscheduled(given) if isinstance(given, api.Pod) and given.key in homeless else given

    hardware = [each.object for each in cluster.all if comes_with_nodes(each.object)]
    return replace(recorded, objects=[*hardware, *map(moved, work)])
