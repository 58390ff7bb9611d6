"""Writes the steps that come before a binding. Each can be repeated after a failure of unknown outcome."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import TypeVar
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from berth.engine.actions import Prepare
from berth.live.client.requests import JSON, MERGE_PATCH, ApiError, Client
from berth.live.writer import protobuf
from berth.live.writer.statuses import is_gone, pod_path
from berth.model import api, devices, storage
from berth.model.base import ApiObject, Metadata, OwnerReference
from berth.model.devices import Allocation, Consumer, ResourceClaim
from berth.model.kinds import KIND_OF
from berth.state.steps import (
    BindVolume,
    ClearClaimStatus,
    CreateClaim,
    DeleteClaim,
    ReleaseClaim,
    ReserveClaim,
    SelectNode,
    Step,
)

T = TypeVar("T", bound=ApiObject)
_Patch = dict[str, object]

_MAX_CONFLICTS = 20
_GATE_OFF = (
    "the API server dropped status.extendedResourceClaimStatus, without which the kubelet cannot find the "
    "pod's devices; enable the feature gate DRAExtendedResource on it"
)

# Pods that share a claim take turns with it, or each would make the others' writes conflict.
_turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


class RefusedError(Exception):
    """The object is no longer as the decision found it."""


class Preparation:
    def __init__(self, client: Client, action: Prepare) -> None:
        self.action = action
        #: For each kind, the newest version written or read. A watch that has passed it shows the outcome.
        self.versions: dict[type[ApiObject], int] = {}
        self._client = client
        self._pod = action.pod
        self._remaining = list(action.steps)
        self._claim_suffix = secrets.token_hex(3)[:5]

    @property
    def plugin(self) -> str:
        """Whose step is under way."""
        return (
            "VolumeBinding" if isinstance(self._remaining[0], BindVolume | SelectNode) else "DynamicResources"
        )

    @property
    def has_binding_conditions(self) -> bool:
        steps = [each for each in self.action.steps if isinstance(each, ReserveClaim | CreateClaim)]
        return any(each.allocation.has_binding_conditions for each in steps)

    async def run(self) -> None:
        """After an ApiError, another call goes on from the step that failed."""
        while self._remaining:
            try:
                await self._write(self._remaining[0])
            except ApiError as error:
                if not (self.action.undoing and is_gone(error)):
                    raise
            del self._remaining[0]

    async def read_back(self) -> None:
        """Learns how far the step under way got, when it is given up."""
        match self._remaining[0]:
            case BindVolume(volume):
                target: ApiObject = volume
            case CreateClaim():
                target = ResourceClaim(Metadata(name=self._claim_name, namespace=self._pod.namespace))
            case ClearClaimStatus():
                return
            case step:
                target = step.claim
        try:
            await self._send("GET", target)
        except ApiError as error:
            if error.transient:
                raise

    async def _write(self, step: Step) -> None:
        match step:
            case BindVolume():
                await self._change(step.volume, lambda volume: self._bind_volume(volume, step.claim))
            case SelectNode():
                await self._change(step.claim, lambda claim: self._select_node(claim, step.node))
            case ReserveClaim():
                await self._change(
                    step.claim, lambda claim: self._reserve(claim, step.allocation, step.allocates)
                )
            case CreateClaim():
                await self._create(step)
            case ReleaseClaim():
                await self._change(step.claim, lambda claim: self._release(claim, step.deallocates))
            case DeleteClaim():
                await self._change(step.claim, self._delete)
            case ClearClaimStatus():
                await self._name_claim_in_pod(None)

    async def _change(self, known: T, attempt: Callable[[T], Awaitable[None]]) -> None:
        """Every write names the version that it is based on, so a conflict means reading again."""
        async with _turns.setdefault(known.metadata.uid, asyncio.Lock()):
            current = known
            for _ in range(_MAX_CONFLICTS):
                try:
                    return await attempt(current)
                except ApiError as error:
                    if error.code != 409:
                        raise
                current = await self._send("GET", known)
                if current.metadata.uid != known.metadata.uid:
                    raise ApiError(404, f"{type(known).__name__} {known.key} was replaced")
        raise RefusedError(f"{type(known).__name__} {known.key} keeps changing")

    async def _bind_volume(
        self, volume: storage.PersistentVolume, claim: storage.PersistentVolumeClaim
    ) -> None:
        held, metadata = volume.spec.claim_ref, claim.metadata
        if held and not held.names(claim):
            raise RefusedError(f'pv "{volume.key}" was bound to another claim')
        reference = {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "namespace": metadata.namespace,
            "name": metadata.name,
            "uid": metadata.uid,
        }
        marks: _Patch = {} if held else {"annotations": {storage.BOUND_BY_CONTROLLER: "yes"}}
        await self._patch(volume, marks, spec={"claimRef": reference})

    async def _select_node(self, claim: storage.PersistentVolumeClaim, node: str) -> None:
        if claim.metadata.annotations.get(storage.SELECTED_NODE, node) != node:
            raise RefusedError(f'PVC "{claim.metadata.name}" is being provisioned for another node')
        await self._patch(claim, {"annotations": {storage.SELECTED_NODE: node}})

    async def _reserve(self, claim: ResourceClaim, allocation: Allocation, allocates: bool) -> None:
        if claim.metadata.deletion_timestamp:
            raise RefusedError(f"claim {claim.key} got deleted in the meantime")
        found = claim.status.allocation
        if not (found.gives_same_as(allocation) if found else allocates):
            raise RefusedError(
                f"claim {claim.key} got {'allocated elsewhere' if found else 'deallocated'} in the meantime"
            )
        if devices.FINALIZER not in claim.metadata.finalizers:
            finalizers: _Patch = {"finalizers": [*claim.metadata.finalizers, devices.FINALIZER]}
            claim = await self._add(
                claim, self._patch(claim, finalizers), protobuf.finalizer(devices.FINALIZER)
            )
        consumer = Consumer("pods", self._pod.name, self._pod.uid)
        status: _Patch = {"reservedFor": list(dict.fromkeys([*claim.status.reserved_for, consumer]))}
        if found is None:
            # A server without binding conditions drops the timestamp.
            stamped = replace(allocation, allocation_timestamp=datetime.now(UTC).replace(microsecond=0))
            await self._patch(claim, {}, status=status | {"allocation": stamped})
        else:
            addition = b"" if consumer in claim.status.reserved_for else protobuf.reservation(consumer)
            await self._add(claim, self._patch(claim, {}, status=status), addition, "/status")

    async def _add(
        self, claim: ResourceClaim, patch: Awaitable[ResourceClaim], addition: bytes, subresource: str = ""
    ) -> ResourceClaim:
        """Makes the same addition in protobuf if the patch is refused."""
        try:
            return await patch
        except ApiError as error:
            if error.code != 422:
                raise
        stored = await self._client.request("GET", _path(claim), accept=protobuf.MEDIA_TYPE)
        return await self._send(
            "PUT",
            claim,
            protobuf.with_addition(stored, addition, claim.metadata.resource_version),
            subresource,
        )

    async def _release(self, claim: ResourceClaim, deallocates: bool) -> None:
        others = [each for each in claim.status.reserved_for if each.uid != self._pod.uid]
        emptied = ("allocation", "devices") if deallocates and not others else ()
        await self._patch(claim, {}, status={"reservedFor": others or None} | dict.fromkeys(emptied))

    async def _delete(self, claim: ResourceClaim) -> None:
        if devices.FINALIZER in claim.metadata.finalizers:
            await self._patch(
                claim,
                {"finalizers": [each for each in claim.metadata.finalizers if each != devices.FINALIZER]},
            )
        await self._send("DELETE", claim, {"preconditions": {"uid": claim.metadata.uid}})

    @property
    def _claim_prefix(self) -> str:
        return f"{self._pod.name[:200].rstrip('.-')}-extended-resources-"

    @property
    def _claim_name(self) -> str:
        """Chosen here and not by the server, so that a repeated request cannot make a second claim."""
        return self._claim_prefix + self._claim_suffix

    async def _create(self, step: CreateClaim) -> None:
        pod = self._pod
        mappings = [
            {"containerName": c, "resourceName": resource, "requestName": r}
            for c, resource, r in step.mappings
        ]
        # The pod goes first, so that no claim is made on a server that would drop this.
        if not await self._name_claim_in_pod(
            {"resourceClaimName": self._claim_name, "requestMappings": mappings}
        ):
            raise RefusedError(_GATE_OFF)
        metadata = Metadata(
            name=self._claim_name,
            generate_name=self._claim_prefix,
            namespace=pod.namespace,
            annotations={devices.EXTENDED_CLAIM: "true"},
            owner_references=(OwnerReference("v1", "Pod", pod.name, pod.uid, controller=True),),
            finalizers=(devices.FINALIZER,),
        )
        claim = ResourceClaim(metadata, devices.ClaimSpec(devices.DeviceClaim(step.requests)))
        try:
            claim = await self._send("POST", claim, claim)
        except ApiError as error:
            if error.code != 409:
                raise
            claim = await self._send("GET", claim)
        if claim.extended_for != pod.uid:
            raise RefusedError(f"claim {claim.key} belongs to another pod")
        await self._change(claim, lambda current: self._reserve(current, step.allocation, allocates=True))

    async def _name_claim_in_pod(self, status: _Patch | None) -> bool:
        """Returns whether the pod now has such a status."""
        body = {"metadata": {"uid": self._pod.uid}, "status": {"extendedResourceClaimStatus": status}}
        reply = await self._client.request("PATCH", f"{pod_path(self._pod)}/status", body, MERGE_PATCH)
        return msgspec.json.decode(reply, type=api.Pod).status.extended_resource_claim_status is not None

    async def _patch(self, target: T, metadata: _Patch, **fields: _Patch) -> T:
        body = {"metadata": metadata | {"resourceVersion": target.metadata.resource_version}, **fields}
        return await self._send("PATCH", target, body, "/status" if "status" in fields else "")

    async def _send(self, method: str, target: T, body: object = None, subresource: str = "") -> T:
        kind = type(target)
        path = (
            KIND_OF[kind].path(target.metadata.namespace) if method == "POST" else _path(target) + subresource
        )
        media = {"PATCH": MERGE_PATCH, "PUT": protobuf.MEDIA_TYPE}.get(method, JSON)
        reply = await self._client.request(method, path, body, media)
        stored = msgspec.json.decode(reply, type=kind)
        self.versions[kind] = max(self.versions.get(kind, 0), int(stored.metadata.resource_version or 0))
        return stored


def _path(target: ApiObject) -> str:
    return f"{KIND_OF[type(target)].path(target.metadata.namespace)}/{target.metadata.name}"
