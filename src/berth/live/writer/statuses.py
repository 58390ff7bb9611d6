"""Writes to the status of waiting pods. Only the latest is sent, and never after the pod's binding."""

import asyncio
from datetime import UTC, datetime
from functools import partial

from berth.engine.actions import Fail, Report
from berth.live import logs
from berth.live.client.requests import STRATEGIC_PATCH, ApiError, Client
from berth.live.writer.dispatcher import Dispatcher, Lane
from berth.model.kinds import PODS
from berth.model.pod import Pod

_Patch = dict[str, object]


def pod_path(pod: Pod) -> str:
    return f"{PODS.path(pod.namespace)}/{pod.name}"


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


async def patch_status(client: Client, pod: Pod, status: _Patch) -> None:
    """The UID makes the patch fail if the name now belongs to another pod."""
    body = {"metadata": {"uid": pod.uid}, "status": status}
    await client.request("PATCH", f"{pod_path(pod)}/status", body, STRATEGIC_PATCH)


def is_gone(error: ApiError) -> bool:
    """Whether a write that named a UID failed because that pod no longer exists."""
    return error.code == 404 or (error.code in (409, 422) and "uid" in str(error).lower())


class StatusWriter:
    def __init__(self, client: Client, dispatcher: Dispatcher) -> None:
        self._client = client
        self._dispatcher = dispatcher
        self._wanted: dict[str, _Patch] = {}
        #: The pods that have a job in the dispatcher. One each keeps a pod's writes in order.
        self._queued: set[str] = set()
        self._in_flight: dict[str, asyncio.Event] = {}
        self._refused = logs.Recurring("Cannot write a pod's status")

    def report(self, report: Report) -> None:
        pod = report.pod
        condition: _Patch = {
            "type": "PodScheduled",
            "status": "False",
            "reason": report.reason,
            "message": report.message,
        }
        if pod.generation:
            condition["observedGeneration"] = pod.generation
        if pod.unscheduled is None:
            condition["lastTransitionTime"] = timestamp()
        self._want(pod, {"conditions": [condition], "nominatedNodeName": report.nominated_node or None})

    def fail(self, action: Fail) -> None:
        self._want(action.pod, {"phase": "Failed", "reason": action.reason, "message": action.message})

    def nominate(self, pod: Pod, node: str) -> None:
        self._want(pod, {"nominatedNodeName": node})

    def clear_nomination(self, pod: Pod) -> None:
        self._want(pod, {"nominatedNodeName": None})

    def cancel(self, uid: str) -> None:
        self._wanted.pop(uid, None)

    async def settled(self, uid: str) -> None:
        if in_flight := self._in_flight.get(uid):
            await in_flight.wait()

    def _want(self, pod: Pod, patch: _Patch) -> None:
        self._wanted[pod.uid] = self._wanted.get(pod.uid, {}) | patch
        if pod.uid not in self._queued:
            self._queued.add(pod.uid)
            self._dispatcher.submit(Lane.STATUS, partial(self._write, pod))

    async def _write(self, pod: Pod, failures: int) -> None:
        while patch := self._wanted.get(pod.uid):
            done = self._in_flight[pod.uid] = asyncio.Event()
            try:
                await patch_status(self._client, pod, patch)
            except ApiError as error:
                if not is_gone(error):
                    # Rights may be granted a little after the start.
                    if error.transient or error.code == 409 or (error.code == 403 and failures < 8):
                        raise
                    self._refused.happened(pod=pod.key, err=str(error))
            finally:
                del self._in_flight[pod.uid]
                done.set()
            if self._wanted.get(pod.uid) is patch:
                del self._wanted[pod.uid]
        self._queued.remove(pod.uid)
