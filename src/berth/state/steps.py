"""Writes to volumes and claims that come before a binding, or undo what came before one that failed.

From the decision until the watch shows its outcome, a step is *assumed*: the ledgers count it beside
what the objects say. So nothing is free in between, and no late event can erase it.
"""

from dataclasses import dataclass

from berth.model.devices import Allocation, Request, ResourceClaim
from berth.model.storage import PersistentVolume, PersistentVolumeClaim
from berth.state.grants import extended_owner


@dataclass(frozen=True, eq=False)
class BindVolume:
    volume: PersistentVolume
    claim: PersistentVolumeClaim


@dataclass(frozen=True, eq=False)
class SelectNode:
    """Asks the provisioner for a volume that this node can reach."""

    claim: PersistentVolumeClaim
    node: str


@dataclass(frozen=True, eq=False)
class ReserveClaim:
    claim: ResourceClaim
    pod_uid: str
    allocation: Allocation
    #: False if the claim must already have this allocation.
    allocates: bool
    #: Seconds for which the devices' binding conditions are awaited.
    binding_timeout: float

    @property
    def owner(self) -> str:
        return self.claim.key

    @property
    def requests(self) -> tuple[Request, ...]:
        return self.claim.spec.devices.requests


@dataclass(frozen=True, eq=False)
class CreateClaim:
    """Makes, allocates and reserves a claim for the pod's extended resources, and names it in the pod."""

    requests: tuple[Request, ...]
    #: Container, resource and request.
    mappings: tuple[tuple[str, str, str], ...]
    allocation: Allocation
    pod_uid: str
    binding_timeout: float

    @property
    def owner(self) -> str:
        return extended_owner(self.pod_uid)


@dataclass(frozen=True, eq=False)
class ReleaseClaim:
    """Takes the pod out of `reservedFor`."""

    claim: ResourceClaim
    #: Also give up the devices, if no other pod reserves them.
    deallocates: bool


@dataclass(frozen=True, eq=False)
class DeleteClaim:
    claim: ResourceClaim


@dataclass(frozen=True, eq=False)
class ClearClaimStatus:
    """Removes the pod's `extendedResourceClaimStatus`."""


Step = BindVolume | SelectNode | ReserveClaim | CreateClaim | ReleaseClaim | DeleteClaim | ClearClaimStatus
