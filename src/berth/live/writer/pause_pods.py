"""Keeps a pending pause pod for each member that a waiting gang lacks, for an autoscaler to see."""

import asyncio
import hashlib
from collections.abc import Set
from dataclasses import dataclass
from functools import partial

import msgspec

from berth.engine.actions import Report, ShowDemand
from berth.framework.plugin import UNSCHEDULABLE
from berth.live import logs
from berth.live.client.requests import ApiError, Client
from berth.live.writer.dispatcher import Dispatcher, Lane
from berth.live.writer.statuses import StatusWriter, is_gone, pod_path
from berth.model import api
from berth.model.gangs import PAUSE_LABEL
from berth.model.kinds import PODS
from berth.model.pod import Pod

# Members that are being created right now need none, and after a start the core must have its say first.
_GRACE_SECONDS = 1
_RETRY_SECONDS = 10


@dataclass(frozen=True, slots=True)
class _Wanted:
    template: api.PodTemplate
    demand: ShowDemand


class PausePods:
    """Names follow from the gang and the role, so a restart takes over the pods that it finds."""

    def __init__(self, client: Client, dispatcher: Dispatcher, statuses: StatusWriter, image: str) -> None:
        self._client = client
        self._dispatcher = dispatcher
        self._statuses = statuses
        self._image = image
        #: Both by namespace and name.
        self._wanted: dict[str, _Wanted] = {}
        self._seen: dict[str, Pod] = {}
        self._of_gang: dict[str, list[str]] = {}
        self._key_of: dict[str, str] = {}
        self._due: set[str] = set()
        self._started = False
        self._refused = logs.Recurring("Cannot keep a pause pod, so an autoscaler sees too little of a gang")

    def start(self) -> None:
        self._started = True
        for key in self._seen:
            self._review(key)

    def show(self, demand: ShowDemand) -> None:
        before, wanted = self._of_gang.pop(demand.gang, []), dict[str, _Wanted]()
        for role, template, count in demand.missing:
            digest = hashlib.sha256(msgspec.json.encode((demand.gang, role, template))).hexdigest()[:12]
            stem = f"{template.metadata.namespace}/berth-pause-{digest}"
            wanted |= {f"{stem}-{index}": _Wanted(template, demand) for index in range(count)}
        for key in before:
            del self._wanted[key]
        self._wanted |= wanted
        if wanted:
            self._of_gang[demand.gang] = list(wanted)
        for key in (*before, *wanted):
            self._review(key, _GRACE_SECONDS if key in wanted else 0)

    def seen(self, given: api.Pod) -> None:
        pod = Pod.of(given)
        self._seen[pod.key], self._key_of[pod.uid] = pod, pod.key
        self._review(pod.key, 0 if pod.key in self._wanted else _GRACE_SECONDS)

    def gone(self, uid: str) -> None:
        if (key := self._key_of.pop(uid, None)) and key in self._seen and self._seen[key].uid == uid:
            del self._seen[key]
            self._review(key)

    def keep_only(self, uids: Set[str]) -> None:
        for uid in self._key_of.keys() - uids:
            self.gone(uid)

    def _review(self, key: str, delay: float = _GRACE_SECONDS) -> None:
        if self._started and key not in self._due:
            self._due.add(key)
            job = partial(self._reconcile, key)
            asyncio.get_running_loop().call_later(
                delay, self._dispatcher.submit, Lane.STATUS, job, "pause pods"
            )

    async def _reconcile(self, key: str, failures: int) -> None:
        self._due.discard(key)
        wanted, pod = self._wanted.get(key), self._seen.get(key)
        try:
            if wanted and pod:
                told, message = pod.unscheduled, wanted.demand.message
                if told is None or (told.reason, told.message) != (UNSCHEDULABLE, message):
                    self._statuses.report(Report(pod, UNSCHEDULABLE, message, "", changed=True))
            elif wanted:
                namespace, _, name = key.partition("/")
                await self._client.request("POST", PODS.path(namespace), self._manifest(name, wanted))
            elif pod and not pod.terminating:
                await self._client.request("DELETE", pod_path(pod), {"preconditions": {"uid": pod.uid}})
        except ApiError as error:
            if error.transient:
                raise
            # A pod that exists already is about to be seen.
            if not (error.code == 409 or (pod and is_gone(error))):
                self._refused.happened(pod=key, err=str(error))
                self._review(key, _RETRY_SECONDS)

    def _manifest(self, name: str, wanted: _Wanted) -> dict[str, object]:
        metadata, spec, (owner, uid) = wanted.template.metadata, wanted.template.spec, wanted.demand.owner
        container = {
            "name": "pause",
            "image": self._image,
            "resources": spec.containers[0].resources,
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
        return {
            "metadata": {
                "name": name,
                "labels": metadata.labels | {PAUSE_LABEL: "true"},
                "annotations": metadata.annotations,
                # As its controller, the member also keeps a workload with matching labels from adopting it.
                "ownerReferences": [
                    {"apiVersion": "v1", "kind": "Pod", "name": owner, "uid": uid, "controller": True}
                ],
            },
            # Admission derives the priority and the preemption policy from the class.
            "spec": msgspec.to_builtins(msgspec.structs.replace(spec, priority=None, preemption_policy=""))
            | {
                "containers": [container],
                "automountServiceAccountToken": False,
                "terminationGracePeriodSeconds": 0,
                "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            },
        }
