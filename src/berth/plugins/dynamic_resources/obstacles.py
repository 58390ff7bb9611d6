"""What keeps a pod's claim from being used on any node."""

from berth.framework.plugin import UNSCHEDULABLE, UNSUPPORTED, WAITING_FOR_CLAIM
from berth.model.claims import ClaimName
from berth.model.devices import MAX_CONSUMERS, MAX_DEVICES_IN_CLAIM, DeviceClaim
from berth.model.features import Features
from berth.state.cluster import Cluster


def obstacle_of(name: ClaimName, cluster: Cluster) -> tuple[str, str] | None:
    """With the reason for the pod's condition."""
    ledger = cluster.devices
    claim = ledger.claims.get(name.key)
    if claim is None:
        missing = f'resourceclaim "{name.name}" not found' if name.name else "ResourceClaim not created yet"
        return missing, WAITING_FOR_CLAIM
    if claim.metadata.deletion_timestamp:
        return f'resourceclaim "{name.name}" is being deleted', WAITING_FOR_CLAIM
    if not name.is_owner_of(claim):
        return f"ResourceClaim {name.key} was not created for the pod (pod is not owner)", WAITING_FOR_CLAIM
    if ledger.allocation(claim):
        is_full = len(ledger.consumers(claim)) >= MAX_CONSUMERS
        return ("resourceclaim in use", WAITING_FOR_CLAIM) if is_full else None
    wanted = claim.spec.devices
    if feature := _unknown(wanted):
        return f'resourceclaim "{name.name}" uses {feature}, which Berth does not support', UNSUPPORTED
    if feature := _disabled(wanted, cluster.features):
        return f'resourceclaim "{name.name}" uses {feature}, which a feature gate turns off', UNSUPPORTED
    for request in wanted.requests:
        for label, each in request.alternatives:
            if each.device_class_name not in ledger.classes:
                return f"request {label}: device class {each.device_class_name} does not exist", UNSCHEDULABLE
    fewest = sum(min(each.count for _, each in request.alternatives) for request in wanted.requests)
    if fewest > MAX_DEVICES_IN_CLAIM:
        excess = f"number of requested devices {fewest} exceeds the claim limit of {MAX_DEVICES_IN_CLAIM}"
        return f"claim {name.key}: {excess}", UNSUPPORTED
    return None


def _unknown(claim: DeviceClaim) -> str:
    if any(bool(each.match_attribute) == bool(each.distinct_attribute) for each in claim.constraints):
        return "a constraint other than one matchAttribute or distinctAttribute"
    for request in claim.requests:
        if not request.alternatives:
            return "an unknown type of request"
        for _, each in request.alternatives:
            if each.allocation_mode not in ("ExactCount", "All"):
                return f"allocationMode {each.allocation_mode}"
    return ""


def _disabled(claim: DeviceClaim, features: Features) -> str:
    if not features.prioritized_list and any(request.first_available for request in claim.requests):
        return "a prioritized list"
    if not features.admin_access and any(
        each.exactly and each.exactly.admin_access for each in claim.requests
    ):
        return "admin access"
    if not features.consumable_capacity and (
        any(each.capacity for request in claim.requests for _, each in request.alternatives)
        or any(each.distinct_attribute for each in claim.constraints)
    ):
        return "consumable capacity"
    return ""
