"""The parts of the claim controller, of drivers, and of the API server in writing a pod's steps."""

from collections.abc import Callable

from msgspec.structs import replace

from berth.model import api, devices
from berth.model.base import ApiObject, Metadata, OwnerReference
from berth.model.devices import Allocation, ClaimStatus, Consumer, DeviceStatus, ResourceClaim
from berth.model.pod import Pod
from berth.simulate.manifests import Manifests
from berth.simulate.objects import ResourceClaimTemplate
from berth.simulate.volumes import VolumeControllers
from berth.state.cluster import Cluster
from berth.state.steps import (
    BindVolume,
    CreateClaim,
    DeleteClaim,
    ReleaseClaim,
    ReserveClaim,
    SelectNode,
    Step,
)


def admit_claim(claim: ResourceClaim) -> ResourceClaim:
    """Names serve as UIDs here."""
    consumers = tuple(
        replace(each, uid=f"{claim.metadata.namespace}/{each.name}") for each in claim.status.reserved_for
    )
    return replace(claim, status=replace(claim.status, reserved_for=consumers))


class ClaimControllers:
    def __init__(
        self,
        manifests: Manifests,
        cluster: Cluster,
        store: Callable[[ApiObject], None],
        delete: Callable[[type[ApiObject], str], None],
    ) -> None:
        self._ledger, self._storage = cluster.devices, cluster.storage
        self._store, self._delete = store, delete
        self._templates = {each.key: each for each in manifests.of(ResourceClaimTemplate)}
        self.volumes = VolumeControllers(manifests, cluster, self._store)

    def with_claims(self, pod: api.Pod) -> api.Pod:
        """Makes the claims that a pod has only templates for. One whose template is missing stays unmade."""
        if pod.spec.volumes:
            self.volumes.create_ephemeral(pod)
        statuses = {each.name: each for each in pod.status.resource_claim_statuses}
        for wanted in () if pod.spec.node_name else pod.spec.resource_claims:
            template = self._templates.get(f"{pod.metadata.namespace}/{wanted.resource_claim_template_name}")
            if template and wanted.name not in statuses:
                metadata = _owned(pod.metadata.namespace, pod.metadata.name, pod.key, wanted.name)
                self._store(ResourceClaim(metadata, template.spec.spec))
                statuses[wanted.name] = api.PodClaim(wanted.name, metadata.name)
        return (
            replace(pod, status=replace(pod.status, resource_claim_statuses=tuple(statuses.values())))
            if statuses
            else pod
        )

    def write(self, pod: Pod, step: Step) -> None:
        consumer = Consumer("pods", pod.name, pod.uid)
        match step:
            case BindVolume(volume, claim):
                self.volumes.bind(volume, claim)
            case SelectNode(claim, node) if not self._storage.claims[claim.key].is_bound:
                self.volumes.provision(claim, node)
            case ReserveClaim():
                current = self._ledger.claims[step.claim.key]
                consumers = tuple(dict.fromkeys((*current.status.reserved_for, consumer)))
                self._store(replace(current, status=_prepared(step.allocation, consumers)))
            case CreateClaim():
                metadata = replace(
                    _owned(pod.namespace, pod.name, pod.uid, "extended-resources"),
                    annotations={devices.EXTENDED_CLAIM: "true"},
                )
                spec = devices.ClaimSpec(devices.DeviceClaim(step.requests))
                self._store(ResourceClaim(metadata, spec, _prepared(step.allocation, (consumer,))))
            case ReleaseClaim():
                self._release(self._ledger.claims[step.claim.key], pod)
            case DeleteClaim():
                self._delete(ResourceClaim, step.claim.key)

    def pod_left(self, pod: Pod) -> None:
        named = [claim for name in pod.shape.claims.devices if (claim := self._ledger.claims.get(name.key))]
        for claim in [*named, *self._ledger.extended.on(pod.uid)]:
            self._release(claim, pod)

    def _release(self, claim: ResourceClaim, pod: Pod) -> None:
        others = tuple(each for each in claim.status.reserved_for if each.uid != pod.uid)
        self._store(
            replace(claim, status=replace(claim.status, reserved_for=others) if others else ClaimStatus())
        )


def _prepared(allocation: Allocation, consumers: tuple[Consumer, ...]) -> ClaimStatus:
    """Here every driver meets its binding conditions at once."""
    statuses = [
        DeviceStatus(
            *each.id, each.share_id, tuple(api.Condition(n, "True") for n in each.binding_conditions)
        )
        for each in allocation.devices.results
        if each.binding_conditions
    ]
    return ClaimStatus(allocation, consumers, tuple(statuses))


def _owned(namespace: str, pod_name: str, pod_uid: str, purpose: str) -> Metadata:
    # The colon keeps it apart from any name that a user could have given. A UID is mostly the pod's key.
    name = f"{pod_uid.removeprefix(f'{namespace}/')}:{purpose}"
    owner = OwnerReference("v1", "Pod", pod_name, pod_uid, controller=True)
    return Metadata(name=name, namespace=namespace, uid=f"{namespace}/{name}", owner_references=(owner,))
