"""The volumes and devices that a pod asks for."""

from berth.model import api
from berth.model.base import ApiObject, Value
from berth.model.disks import DiskUse, MigratedDisk
from berth.model.resources import amounts_of


class ClaimName(Value):
    namespace: str
    #: Empty while the controller has yet to make a device claim from its template.
    name: str
    #: For a claim that is made for one pod, that pod's UID.
    owner: str = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def is_owner_of(self, claim: ApiObject) -> bool:
        controller = claim.metadata.controller
        return not self.owner or (controller is not None and controller.uid == self.owner)


class ContainerAsk(Value):
    """One container's request for a resource that devices might serve."""

    container: str
    resource: str
    count: int
    #: The name of the request in a claim made for it.
    request: str
    #: The container's position, init containers first.
    position: int
    #: False for an init container that ends before the next starts.
    lasting: bool


class Claims(Value):
    volumes: tuple[ClaimName, ...] = ()
    disks: tuple[DiskUse, ...] = ()
    migrated_disks: tuple[MigratedDisk, ...] = ()
    devices: tuple[ClaimName, ...] = ()
    #: The pod has an `extendedResourceClaimStatus` from an earlier attempt.
    has_extended_status: bool = False


NO_CLAIMS = Claims()


def claims_of(pod: api.Pod) -> Claims:
    spec, metadata = pod.spec, pod.metadata
    stale = pod.status.extended_resource_claim_status is not None and not spec.node_name
    if not (spec.volumes or spec.resource_claims or stale):
        return NO_CLAIMS
    volumes, devices = [], []
    for volume in spec.volumes:
        if volume.persistent_volume_claim:
            volumes.append(ClaimName(metadata.namespace, volume.persistent_volume_claim.claim_name))
        elif volume.ephemeral:
            volumes.append(ClaimName(metadata.namespace, f"{metadata.name}-{volume.name}", metadata.uid))
    made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
    for claim in spec.resource_claims:
        if claim.resource_claim_name:
            devices.append(ClaimName(metadata.namespace, claim.resource_claim_name))
        # A status without a name says that no claim is needed.
        elif made.get(claim.name) != "":
            devices.append(ClaimName(metadata.namespace, made.get(claim.name, ""), metadata.uid))
    claims = Claims(
        volumes=tuple(dict.fromkeys(volumes)),
        disks=tuple([use for volume in spec.volumes for use in volume.uses]),
        migrated_disks=tuple([disk for volume in spec.volumes if (disk := volume.migrated)]),
        devices=tuple(dict.fromkeys(devices)),
        has_extended_status=stale,
    )
    return NO_CLAIMS if claims == NO_CLAIMS else claims


def container_asks(spec: api.PodSpec) -> tuple[ContainerAsk, ...]:
    asks = []
    for position, container in enumerate((*spec.init_containers, *spec.containers)):
        requests = container.resources.requests
        lasting = position >= len(spec.init_containers) or container.is_sidecar
        for index, name in enumerate(sorted(requests)):
            if "/" in name and (count := amounts_of(requests).get(name)):
                request = f"container-{position}-request-{index}"
                asks.append(ContainerAsk(container.name, name, count, request, position, lasting))
    return tuple(asks)
