"""Events about pods and their owners, with repeats folded into a series."""

import asyncio
import socket
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from berth.live import logs
from berth.live.client.requests import MERGE_PATCH, ApiError, Client
from berth.live.writer.dispatcher import Dispatcher, Lane
from berth.model.base import Wire
from berth.model.evictions import EVICTION
from berth.model.pod import Pod

_NOTE_BYTES = 1024
_NAME_LENGTH = 253
_MAX_BACKLOG = 200_000
_MAX_FAILURES = 12
# After its first repeat, a series is brought up to date at most this often.
_SERIES_SECONDS = 60


@dataclass(frozen=True)
class Topic:
    type: str
    reason: str
    action: str


SCHEDULED = Topic("Normal", "Scheduled", "Binding")
FAILED_SCHEDULING = Topic("Warning", "FailedScheduling", "Scheduling")
AWAITING_DEVICES = Topic("Normal", "BindingConditionsPending", "Scheduling")
PREEMPTED = Topic("Normal", "Preempted", "Preempting")
MOVED = Topic("Normal", "Moved", "Moving")
EVICTED_PODS = Topic("Warning", "EvictedPods", "Evicting")


class Reference(Wire):
    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str


@dataclass(slots=True, eq=False)
class _Event:
    topic: Topic
    pod: Pod
    note: str
    related: Pod | None
    first_ns: int
    last_ns: int
    #: What it is about, if not the pod; and the record of an eviction, if it carries one.
    regarding: Reference | None = None
    eviction: str = ""
    count: int = 1
    created: bool = False
    queued: bool = True


class Recorder:
    def __init__(self, client: Client, dispatcher: Dispatcher) -> None:
        self._client = client
        self._dispatcher = dispatcher
        self._hostname = socket.gethostname()
        self._last_ns = 0
        #: The latest warning about each waiting pod, by UID. No other Event repeats.
        self._warnings: dict[str, _Event] = {}
        self._dropping = logs.Recurring("Dropping an Event")

    def record(
        self,
        topic: Topic,
        pod: Pod,
        note: str,
        related: Pod | None = None,
        regarding: Reference | None = None,
        eviction: str = "",
    ) -> None:
        # The time is also what makes each name unique.
        now = self._last_ns = max(time.time_ns(), self._last_ns + 1)
        event = self._warnings.get(pod.uid) if topic is FAILED_SCHEDULING else None
        if event and event.note == note:
            event.count += 1
            event.last_ns = now
            if not event.queued:
                event.queued = True
                asyncio.get_running_loop().call_later(
                    0 if event.count == 2 else _SERIES_SECONDS, self._submit, event
                )
            return
        event = _Event(topic, pod, note, related, now, now, regarding, eviction)
        if topic is FAILED_SCHEDULING:
            self._warnings[pod.uid] = event
        self._submit(event)

    def forget(self, uid: str) -> None:
        self._warnings.pop(uid, None)

    def _submit(self, event: _Event) -> None:
        if self._dispatcher.outstanding[Lane.EVENTS] < _MAX_BACKLOG:
            self._dispatcher.submit(Lane.EVENTS, partial(self._write, event), event.topic.reason)
        else:
            event.queued = False
            self._dropping.happened(err=f"{_MAX_BACKLOG} Events are waiting to be written")

    async def _write(self, event: _Event, failures: int) -> None:
        try:
            written = 0
            while written < event.count:
                written = event.count
                await self._put(event)
        except ApiError as error:
            if error.transient and failures < _MAX_FAILURES:
                raise
            # A namespace that is being deleted takes no new objects.
            if error.code != 404 and "being terminated" not in str(error):
                self._dropping.happened(pod=event.pod.key, err=str(error))
        event.queued = False

    async def _put(self, event: _Event) -> None:
        pod, suffix = event.pod, f".{event.first_ns:x}"
        name = pod.name[: _NAME_LENGTH - len(suffix)].rstrip(".-") + suffix
        path = f"/apis/events.k8s.io/v1/namespaces/{pod.namespace}/events"
        series = (
            {"count": event.count, "lastObservedTime": _micro_time(event.last_ns)}
            if event.count > 1
            else None
        )
        try:
            if event.created:
                await self._client.request("PATCH", f"{path}/{name}", {"series": series}, MERGE_PATCH)
                return
        except ApiError as error:
            # Events expire, and this one is then made again.
            if error.code != 404:
                raise
        controller = (event.related or pod).shape.scheduler_name
        marks = {"labels": {EVICTION: "true"}, "annotations": {EVICTION: event.eviction}}
        body = {
            "metadata": {"name": name, "namespace": pod.namespace, **(marks if event.eviction else {})},
            "eventTime": _micro_time(event.first_ns),
            "series": series,
            "reportingController": controller,
            "reportingInstance": f"{controller}-{self._hostname}"[:128],
            "type": event.topic.type,
            "reason": event.topic.reason,
            "action": event.topic.action,
            "regarding": event.regarding or _reference(pod),
            "related": event.related and _reference(event.related),
            "note": _shortened(event.note),
        }
        try:
            await self._client.request("POST", path, body)
        except ApiError as error:
            # An earlier try worked, but its reply was lost.
            if error.code != 409:
                raise
        event.created = True


def _reference(pod: Pod) -> Reference:
    return Reference("v1", "Pod", pod.namespace, pod.name, pod.uid)


def _micro_time(nanoseconds: int) -> str:
    return datetime.fromtimestamp(nanoseconds / 1e9, UTC).isoformat(timespec="microseconds")


def _shortened(note: str) -> str:
    encoded = note.encode()
    return (
        note if len(encoded) <= _NOTE_BYTES else encoded[: _NOTE_BYTES - 4].decode(errors="ignore") + " ..."
    )
