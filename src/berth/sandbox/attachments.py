"""Claims as a device's driver sees them, and its report that the devices are ready."""

from datetime import UTC, datetime

from msgspec import field

from berth.model.base import ApiObject, Wire
from berth.model.kinds import Kind


class _Device(Wire):
    driver: str = ""
    pool: str = ""
    device: str = ""
    share_id: str | None = field(default=None, name="shareID")
    binding_conditions: tuple[str, ...] = ()


class _Devices(Wire):
    results: tuple[_Device, ...] = ()


class _Allocation(Wire):
    devices: _Devices = _Devices()


class _Status(Wire):
    allocation: _Allocation = _Allocation()
    devices: tuple[_Device, ...] = ()


class ResourceClaim(ApiObject):
    status: _Status = _Status()


CLAIMS = Kind(ResourceClaim, "resource.k8s.io/v1", "resourceclaims")


def attached(claim: ResourceClaim) -> object | None:
    """A patch that meets every binding condition. None if there are none, or someone has reported already."""
    waiting = [each for each in claim.status.allocation.devices.results if each.binding_conditions]
    if not waiting or claim.status.devices:
        return None
    met = {"status": "True", "reason": "Simulated", "message": "", "lastTransitionTime": datetime.now(UTC)}
    devices = {
        (each.driver, each.pool, each.device, each.share_id): {
            "driver": each.driver,
            "pool": each.pool,
            "device": each.device,
            "shareID": each.share_id,
            "conditions": [{"type": condition, **met} for condition in each.binding_conditions],
        }
        for each in waiting
    }
    # With the version, the report cannot land on a later allocation.
    version = {"resourceVersion": claim.metadata.resource_version}
    return {"metadata": version, "status": {"devices": list(devices.values())}}
