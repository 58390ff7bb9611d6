"""The wait, between a claim's allocation and its pod's binding, for drivers to meet binding conditions."""

from collections.abc import Iterable
from dataclasses import dataclass

from berth.framework.plugin import PluginError
from berth.model.devices import ResourceClaim
from berth.state.devices import Devices
from berth.state.steps import CreateClaim, ReserveClaim, Step


@dataclass(frozen=True)
class AwaitedClaim:
    step: ReserveClaim | CreateClaim
    key: str
    deadline: float

    def is_ready(self, ledger: Devices, now: float) -> bool:
        """Raises PluginError if it never will be."""
        claim = ledger.claims.get(self.key)
        if claim is None or not _shows(claim, self.step):
            raise PluginError(f"claim {self.key} got deallocated in the meantime")
        if failure := claim.status.failure:
            said = f'reason={failure.reason}, message="{failure.message}"'
            raise PluginError(f"device binding failed: claim={claim.metadata.name}, {said}")
        if claim.status.awaited and now >= self.deadline:
            raise PluginError(f"device binding timeout: claim={claim.metadata.name}")
        return not claim.status.awaited


def awaited_claims(steps: Iterable[Step], ledger: Devices, now: float) -> list[AwaitedClaim]:
    """For steps that have been written, and that the claims show."""
    awaited = []
    for step in steps:
        if isinstance(step, ReserveClaim | CreateClaim) and step.allocation.has_binding_conditions:
            candidates = (ledger.claims.get(step.owner), *ledger.extended.on(step.pod_uid))
            claim = next((each for each in candidates if each and _shows(each, step)), None)
            stamp = (
                claim.status.allocation.allocation_timestamp if claim and claim.status.allocation else None
            )
            # The wait may have begun for another pod, or under another scheduler.
            began = min(stamp.timestamp(), now) if stamp else now
            awaited.append(
                AwaitedClaim(step, claim.key if claim else step.owner, began + step.binding_timeout)
            )
    return awaited


def _shows(claim: ResourceClaim, step: ReserveClaim | CreateClaim) -> bool:
    allocation, reserved = claim.status.allocation, (each.uid for each in claim.status.reserved_for)
    return allocation is not None and allocation.gives_same_as(step.allocation) and step.pod_uid in reserved
