"""Keeps one ProvisioningRequest for each waiting gang, and removes it when the gang stops waiting.

All its state is in the cluster: a request's name follows from the need, and ends in the number of its try.
"""

import asyncio
import time
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import replace

import msgspec

from berth.engine.changes import Change, Deleted, Listed, Updated
from berth.engine.inspect import View
from berth.live import logs
from berth.live.client.requests import MERGE_PATCH, ApiError, Client
from berth.live.client.watches import Watcher
from berth.live.provisioning.needs import Need, needs_in, template_for
from berth.live.writer.statuses import is_gone, pod_path
from berth.model import api, provisioning
from berth.model.base import Metadata
from berth.model.kinds import PODS, Kind
from berth.model.pod import Pod
from berth.model.provisioning import CONSUMES, NAME_PREFIX, PROVISIONING_REQUESTS, ProvisioningRequest
from berth.model.shape import DEFAULT_SCHEDULER

_TEMPLATES = replace(PODS, plural="podtemplates")
_ROUND_SECONDS = 1
# Each try may buy nodes, so a gang that they do not help must not go on buying them.
_MAX_TRIES, _RETRY_SECONDS = 3, 60
_MAX_POD_SETS = 32


class Provisioner:
    def __init__(self, client: Client, view: View, class_name: str) -> None:
        self.watcher = Watcher(client, PROVISIONING_REQUESTS)
        #: The cluster serves the kind, and Berth may follow it.
        self.is_available = False
        self._client = client
        self._view = view
        self._class_name = class_name
        self._requests: dict[str, ProvisioningRequest] = {}
        #: The unbound pods that name a request, by UID.
        self._consumers: dict[str, Metadata] = {}
        self._trouble = logs.Recurring("Cannot keep a ProvisioningRequest")
        self._given_up: set[str] = set()

    def take(self, change: Change) -> None:
        match change:
            case Updated(api.Pod() as pod):
                ours = (pod.spec.scheduler_name or DEFAULT_SCHEDULER) in self._view.profiles
                if ours and CONSUMES in pod.metadata.annotations and not pod.spec.node_name:
                    self._consumers[pod.key] = pod.metadata
                else:
                    self._consumers.pop(pod.key, None)
            case Deleted(api.Pod, uid):
                self._consumers.pop(uid, None)
            case Listed(api.Pod, uids):
                self._consumers = {uid: each for uid, each in self._consumers.items() if uid in uids}
            case Updated(ProvisioningRequest() as request):
                if request.metadata.annotations.get(provisioning.SCHEDULER) in self._view.profiles:
                    self._requests[request.key] = request
            case Deleted(provisioning.ProvisioningRequest, key):
                self._requests.pop(key, None)
            case Listed(provisioning.ProvisioningRequest, keys, why_not):
                self._requests = {key: each for key, each in self._requests.items() if key in keys}
                self.is_available = not why_not

    async def run(self) -> None:
        """For the leader. Only what holds for two rounds counts, so a passing state causes nothing."""
        earlier: dict[str, Need | None] | None = None
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            try:
                needs = needs_in(self._view) if self.is_available else {}
                if earlier is not None:
                    await self._reconcile(needs, earlier)
                earlier = needs
            except Exception as fault:
                logs.error("Internal error while asking for nodes", fault)

    async def _reconcile(self, needs: dict[str, Need | None], earlier: dict[str, Need | None]) -> None:
        by_gang: dict[str, list[ProvisioningRequest]] = {gang: [] for gang in needs}
        for request in sorted(self._requests.values(), key=lambda each: each.key):
            by_gang.setdefault(request.metadata.annotations.get(provisioning.GANG, ""), []).append(request)
        in_use: set[str] = set()
        for gang, requests in by_gang.items():
            need, before = needs.get(gang), earlier.get(gang)
            if need and before and need.stem == before.stem:
                in_use |= await self._serve(need, requests)
            elif gang in needs or gang in earlier:
                in_use |= {each.key for each in requests}
            else:
                await self._delete(requests)
        self._given_up &= self._requests.keys()
        for pod in list(self._consumers.values()):
            name = pod.annotations[CONSUMES]
            if name.startswith(NAME_PREFIX) and f"{pod.namespace}/{name}" not in in_use:
                await self._attempt(pod.key, self._annotate(pod, None))

    async def _serve(self, need: Need, requests: Sequence[ProvisioningRequest]) -> set[str]:
        """Returns the key of the request that the gang's members are to wait for, if any."""
        real = [pod for pod in need.unit.members if not pod.placeholder]
        named = {
            pod.uid: each.annotations[CONSUMES] for pod in real if (each := self._consumers.get(pod.uid))
        }
        # Another controller, such as Kueue, has asked for these pods' nodes.
        if not all(name.startswith(NAME_PREFIX) for name in named.values()):
            await self._delete(requests)
            return set()
        stem, namespace = need.stem, need.members[0].namespace
        tries = {f"{namespace}/{stem}-{number}": number for number in range(1, _MAX_TRIES + 1)}
        latest = next((each for each in reversed(requests) if each.key in tries), None)
        await self._delete(each for each in requests if each is not latest)
        number = tries[latest.key] if latest else 1
        if latest and (ending := latest.ending):
            if number >= _MAX_TRIES:
                self._give_up(need, latest, ending)
                return set()
            ended = ending.last_transition_time.timestamp() if ending.last_transition_time else 0
            if time.time() >= ended + _RETRY_SECONDS:
                latest, number = None, number + 1
        name = f"{stem}-{number}"
        if latest is None and not await self._attempt(need.unit.gang, self._create(need, name)):
            return set()
        # The autoscaler books the new nodes for the request, and would then add more for the pods themselves.
        for pod in need.members:
            if not pod.placeholder and named.get(pod.uid) != name:
                await self._attempt(pod.key, self._annotate(Metadata(pod.name, "", namespace, pod.uid), name))
        return {f"{namespace}/{name}"}

    def _give_up(self, need: Need, request: ProvisioningRequest, ending: api.Condition) -> None:
        """The request stays, so that no successor begins again."""
        if request.key not in self._given_up:
            self._given_up.add(request.key)
            why = f"{ending.type}: {ending.message}"
            logs.warning(
                "No longer asking for a gang's nodes", gang=need.unit.gang, request=request.key, why=why
            )

    async def _create(self, need: Need, name: str) -> None:
        gang, sample = self._view.gang(need.unit.gang), need.members[0]
        owner = next((pod for pod in gang.members.values() if not pod.placeholder), None) if gang else None
        if not (gang and owner) or len(need.sets) > _MAX_POD_SETS:
            raise ApiError(
                422, f"a request needs a member that exists, and at most {_MAX_POD_SETS} kinds of them"
            )
        described = (
            {role.name: each for role, each in gang.task_groups.roles.items()} if gang.task_groups else {}
        )
        given = [
            described[pod.shape.role] if pod.placeholder else await self._read(pod) for pod, *_ in need.sets
        ]
        if not all(pod.uid in self._view.cluster.placed for pod in need.unit.standing):
            raise ApiError(409, "its members have changed")
        metadata = {
            "labels": {provisioning.FORMAT_LABEL: provisioning.FORMAT},
            "annotations": {provisioning.GANG: gang.key, provisioning.SCHEDULER: sample.shape.scheduler_name},
            # Should Berth be removed first, they go with this member.
            "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": owner.name, "uid": owner.uid}],
        }
        templates = {
            f"{name}-{index}": template_for(need, pods[0], each, self._view.cluster)
            for index, (pods, each) in enumerate(zip(need.sets, given, strict=True))
        }
        for each, template in templates.items():
            await self._post(
                _TEMPLATES, sample, {"metadata": metadata | {"name": each}, "template": template}
            )
        sets = [
            {"podTemplateRef": {"name": each}, "count": len(pods)}
            for each, pods in zip(templates, need.sets, strict=True)
        ]
        kind, spec = self.watcher.served, {"provisioningClassName": self._class_name, "podSets": sets}
        header = {"apiVersion": kind.api_version, "kind": kind.name}
        await self._post(kind, sample, {**header, "metadata": metadata | {"name": name}, "spec": spec})
        logs.info(0, "Asked for a gang's nodes", gang=gang.key, request=name, pods=len(need.members))

    async def _read(self, pod: Pod) -> api.PodTemplate:
        return msgspec.json.decode(await self._client.request("GET", pod_path(pod)), type=api.PodTemplate)

    async def _post(self, kind: Kind, beside: Pod, body: dict[str, object]) -> None:
        try:
            await self._client.request("POST", kind.path(beside.namespace), body)
        except ApiError as error:
            # An earlier round made it.
            if error.code != 409:
                raise

    async def _delete(self, requests: Iterable[ProvisioningRequest]) -> None:
        for request in requests:
            await self._attempt(request.key, self._delete_one(request))

    async def _delete_one(self, request: ProvisioningRequest) -> None:
        """The templates first, since nothing else would name them."""
        namespace = request.metadata.namespace
        paths = [
            f"{_TEMPLATES.path(namespace)}/{request.metadata.name}-{i}"
            for i in range(len(request.spec.pod_sets))
        ]
        for path in (*paths, f"{self.watcher.served.path(namespace)}/{request.metadata.name}"):
            try:
                await self._client.request("DELETE", path)
            except ApiError as error:
                if error.code != 404:
                    raise

    async def _annotate(self, pod: Metadata, request: str | None) -> None:
        annotations = {CONSUMES: request, provisioning.CLASS_NAME: request and self._class_name}
        body = {"metadata": {"uid": pod.uid, "annotations": annotations}}
        await self._client.request("PATCH", f"{PODS.path(pod.namespace)}/{pod.name}", body, MERGE_PATCH)

    async def _attempt(self, subject: str, write: Awaitable[None]) -> bool:
        """The next round tries again."""
        try:
            await write
        except (ApiError, msgspec.DecodeError) as error:
            if not (isinstance(error, ApiError) and is_gone(error)):
                self._trouble.happened(subject=subject, err=str(error))
            return False
        return True
