"""How Kubernetes' releases differ in scheduling. Nothing else in Berth compares versions or names a gate."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Self

#: The minor versions of Kubernetes 1 whose rules Berth has.
OLDEST, NEWEST = 34, 37


def _since(minor: int | None, *gates: str) -> bool:
    """On from this release, or by default in none if None. The first gate decides if it is set.

    The others are those that it depends on, and can only turn it off.
    """
    return field(default=minor == OLDEST, metadata={"since": minor, "gates": gates})


def _called_for(*gates: str) -> bool:
    """On unless a gate is set to false: a server without the feature drops the fields that ask for it."""
    return _since(OLDEST, *gates)


@dataclass(frozen=True)
class Features:
    """The rules in force. By default, 1.34's."""

    minor: int = OLDEST

    admin_access: bool = _called_for("DRAAdminAccess")
    binding_conditions: bool = _called_for("DRADeviceBindingConditions")
    consumable_capacity: bool = _called_for("DRAConsumableCapacity")
    device_taints: bool = _called_for("DRADeviceTaints")
    device_taint_rules: bool = _called_for("DRADeviceTaintRules", "DRADeviceTaints")
    extended_resources: bool = _called_for("DRAExtendedResource")
    partitionable_devices: bool = _called_for("DRAPartitionableDevices")
    prioritized_list: bool = _called_for("DRAPrioritizedList")
    #: DynamicResources prefers the nodes where earlier alternatives of a prioritized list fit.
    prioritized_list_score: bool = _since(35)
    #: The resource scorers count the devices behind an extended resource that DRA serves.
    extended_resource_score: bool = _since(35)
    #: A pool with fewer slices than it announces gives no devices, and an invalid one is passed over.
    whole_pools_only: bool = _since(35)
    #: Pools are tried by name, but those with binding conditions last.
    ordered_pools: bool = _since(36)
    #: A request for all matching devices fails if a shared one has no room, rather than leave it out.
    all_devices_need_room: bool = _since(37)
    #: An allocation's config has no duplicates, and names no requests if it covers them all.
    compact_device_config: bool = _since(37)
    #: A capacity's valid range may step in thousandths.
    fractional_capacity_range: bool = _since(None, "DRAFractionalCapacityRange")

    #: A pod that is being resized counts as the larger of its pod-level spec and status.
    pod_level_resize: bool = _called_for("InPlacePodLevelResourcesVerticalScaling")
    #: During a resize the largest of the pod's totals counts, not the total of each container's largest.
    resize_by_totals: bool = _since(37)
    #: Tolerations may compare numbers, with Gt and Lt.
    comparing_tolerations: bool = _called_for("TaintTolerationComparisonOperators")
    #: A pod needs a node that declares the features that it uses, in a cluster where any node declares some.
    declared_features: bool = _called_for("NodeDeclaredFeatures")
    #: And in a cluster where none does.
    declared_features_always: bool = _since(36, "NodeDeclaredFeatures")
    #: BalancedAllocation scores how the pod changes a node's balance, not the balance that results.
    balance_change_score: bool = _since(36)
    #: ImageLocality adds the images of a pod's volumes to what a node has.
    image_volume_score: bool = _since(36)
    #: And to what it could have.
    image_volume_bound: bool = _since(37)
    #: A pod that must wait for its volumes or devices shows its node in `status.nominatedNodeName`.
    nominates_before_binding: bool = _since(35, "NominatedNodeNameForExpectation")
    #: A victim that is not bound yet goes back to the queue, and is not deleted.
    cancels_unbound_victims: bool = _since(36)

    #: A CSIDriver may keep its volumes' pods off the nodes where it is not installed.
    required_csi_drivers: bool = _called_for("VolumeLimitScaling")
    #: With this gate, every CSIDriver does so until drivers can opt in.
    volume_limit_scaling: bool = _since(37, "VolumeLimitScaling")
    csi_drivers_opt_in: bool = _since(36)
    #: In-tree Portworx volumes count against the CSI driver's limit on every node, migrated or not.
    portworx_migrated: bool = _since(36)
    #: VolumeBinding scores nodes by the storage that they would have left.
    storage_capacity_score: bool = _since(37, "StorageCapacityScoring")

    @classmethod
    def of(cls, minor: int = OLDEST, gates: Mapping[str, bool] | None = None) -> Self:
        """A release that Berth does not know gets the nearest one's rules."""
        minor, given = min(max(minor, OLDEST), NEWEST), gates or {}

        def is_on(since: int | None, own: tuple[str, ...]) -> bool:
            by_default = since is not None and minor >= since
            return all(given.get(gate, by_default or gate != own[0]) for gate in own) if own else by_default

        return cls(minor, **{name: is_on(since, own) for name, (since, own) in _TABLE.items()})

    @property
    def release(self) -> str:
        return f"1.{self.minor}"

    @cached_property
    def shaping(self) -> tuple[bool, ...]:
        """The rules that go into a pod's shape. When one changes, every pod must be read again."""
        return self.pod_level_resize, self.resize_by_totals, self.comparing_tolerations


DEFAULT_FEATURES = Features()


@dataclass(frozen=True)
class Emulation:
    """What `--emulated-version` and `--feature-gates` say."""

    minor: int | None = None
    gates: Mapping[str, bool] = field(default_factory=dict)

    def features(self, server_minor: int | None = None) -> Features:
        return Features.of(self.minor or server_minor or OLDEST, self.gates)

    def caveat(self, server_minor: int | None = None) -> str:
        """Empty unless the release to follow is one whose rules Berth does not have."""
        minor, features = self.minor or server_minor or OLDEST, self.features(server_minor)
        if minor == features.minor:
            return ""
        side = "newer" if minor > features.minor else "older"
        return (
            f"Kubernetes 1.{minor} is {side} than any that Berth supports; it decides as {features.release}"
        )

    def unfollowed_gates(self) -> list[str]:
        return [
            f"--feature-gates={gate}={str(on).lower()} (Berth does not follow this gate)"
            for gate, on in self.gates.items()
            if gate not in GATES and FIXED_GATES.get(gate) != on
        ]


_TABLE: dict[str, tuple[int | None, tuple[str, ...]]] = {
    each.name: (each.metadata["since"], each.metadata["gates"]) for each in fields(Features) if each.metadata
}

#: The gates that `Features` follows.
GATES = frozenset(gate for _, own in _TABLE.values() for gate in own)

#: Other gates that change scheduling, with the one value that Berth has for each.
FIXED_GATES = {
    "DRAResourceClaimDeviceStatus": True,
    "DynamicResourceAllocation": True,
    "GangScheduling": False,
    "GenericWorkload": False,
    "InPlacePodVerticalScaling": True,
    "MatchLabelKeysInPodAffinity": True,
    "MatchLabelKeysInPodTopologySpread": True,
    "NodeInclusionPolicyInPodTopologySpread": True,
    "PodLevelResources": True,
    "PodObservedGenerationTracking": True,
    "SchedulerAsyncPreemption": True,
    "SchedulerPopFromBackoffQ": True,
    "SchedulerQueueingHints": True,
    "SidecarContainers": True,
}
