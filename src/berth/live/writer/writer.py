"""Carries out the core's actions through the API, and tells the core how they ended."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import msgspec

from berth.engine.actions import (
    Action,
    Bind,
    ClearNomination,
    Consult,
    Evict,
    Fail,
    Nominate,
    Prepare,
    Report,
    ShowDemand,
    SkipDeleting,
)
from berth.engine.changes import BindFailed, Change, Prepared
from berth.live import logs
from berth.live.client.requests import ApiError, Client
from berth.live.client.watches import Watcher
from berth.live.serving.metrics import Metrics
from berth.live.writer.dispatcher import Dispatcher, Lane, must_repeat
from berth.live.writer.events import AWAITING_DEVICES, FAILED_SCHEDULING, SCHEDULED, Recorder
from berth.live.writer.eviction_reports import EvictionReporter
from berth.live.writer.evictions import Evictor
from berth.live.writer.extenders import Extenders
from berth.live.writer.pause_pods import PausePods
from berth.live.writer.preparation import Preparation, RefusedError
from berth.live.writer.statuses import StatusWriter, pod_path
from berth.model import api
from berth.model.base import ApiObject
from berth.model.pod import Pod

# Deciding further ahead than this would only make the decisions older by the time they are written.
_MAX_OUTSTANDING, _BATCH = 256, 64
# A unit with more than a batch of writes is large. So many of those count as one, or it would halt all.
_LARGE_UNIT_DISCOUNT = 16


class Writer:
    def __init__(
        self,
        client: Client,
        watchers: Mapping[type[ApiObject], Watcher],
        metrics: Metrics,
        deliver: Callable[[Change], None],
        on_progress: Callable[[], None],
        pause_image: str,
        extenders: Extenders,
    ) -> None:
        self.dispatcher = Dispatcher(on_progress)
        self._client = client
        self._watchers = watchers
        self._metrics = metrics
        self._deliver = deliver
        self._extenders = extenders
        self._statuses = StatusWriter(client, self.dispatcher)
        self.pause_pods = PausePods(client, self.dispatcher, self._statuses, pause_image)
        self._events = Recorder(client, self.dispatcher)
        reporter = EvictionReporter(metrics.view, watchers, self._events, metrics.registry)
        self._evictor = Evictor(client, self.dispatcher, reporter, deliver)
        self._full = False
        self._refusals = logs.Recurring("Binding failed")

    @property
    def has_room(self) -> bool:
        """Once full it stays so for a batch's worth, since decisions cost less many at a time."""
        outstanding = self.dispatcher.outstanding
        ahead = outstanding[Lane.URGENT] + outstanding[Lane.LARGE_UNIT] // _LARGE_UNIT_DISCOUNT
        self._full = ahead >= _MAX_OUTSTANDING - _BATCH * self._full
        return not self._full

    def perform(self, actions: Sequence[Action]) -> None:
        """Those of one decision, or of one change."""
        lane = Lane.LARGE_UNIT if sum(map(_decisive_writes, actions)) > _BATCH else Lane.URGENT
        for action in actions:
            self._perform(action, lane)

    def forget(self, uid: str) -> None:
        """The pod is no longer waiting, so nothing more should say that it is."""
        self._statuses.cancel(uid)
        self._events.forget(uid)

    def _perform(self, action: Action, lane: Lane) -> None:
        match action:
            case Bind(pod):
                self.forget(pod.uid)
                lane = Lane.EXTENDER if self._extenders.binder_for(pod) else lane
                self.dispatcher.submit(lane, partial(self._bind, action))
            case Consult():
                self._extenders.consult(action, self._deliver)
            case Prepare():
                preparation = Preparation(self._client, action)
                self.dispatcher.submit(lane, partial(self._prepare, preparation), "prepare")
            case Report(pod):
                logs.info(2, "Unable to schedule pod", pod=pod.key, reason=action.reason, err=action.message)
                self._events.record(FAILED_SCHEDULING, pod, action.message)
                if action.changed:
                    self._statuses.report(action)
            case Evict():
                self._evictor.evict(action, lane)
            case Nominate(pod, node):
                self._statuses.nominate(pod, node)
            case ClearNomination(pod):
                self._statuses.clear_nomination(pod)
            case ShowDemand():
                self.pause_pods.show(action)
            case Fail(pod, reason, message):
                self._events.record(FAILED_SCHEDULING, pod, f"{reason}: {message}")
                self._statuses.fail(action)
            case SkipDeleting(pod):
                self._events.record(FAILED_SCHEDULING, pod, f"skip schedule deleting pod: {pod.key}")

    async def _bind(self, action: Bind, failures: int) -> None:
        pod, began = action.pod, time.perf_counter()
        await self._statuses.settled(pod.uid)
        binding = {
            "metadata": {"name": pod.name, "uid": pod.uid, "annotations": action.annotations},
            "target": {"kind": "Node", "name": action.node},
        }
        try:
            if binder := self._extenders.binder_for(pod):
                await self._extenders.bind(binder, pod, action.node)
            else:
                await self._client.request("POST", f"{pod_path(pod)}/binding", binding)
        except ApiError as error:
            if not await self._bound_despite(error, action, failures):
                return
        self._metrics.bound(action, time.perf_counter() - began)
        logs.info(2, "Successfully bound pod to node", pod=pod.key, node=action.node)
        self._events.record(SCHEDULED, pod, f"Successfully assigned {pod.key} to {action.node}")

    async def _bound_despite(self, error: ApiError, action: Bind, failures: int) -> bool:
        """Raises to try again, with the room still kept, for as long as the outcome is unknown."""
        pod = action.pod
        if must_repeat(error, failures):
            raise error
        try:
            stored = msgspec.json.decode(await self._client.request("GET", pod_path(pod)), type=api.Pod)
        except ApiError as unread:
            if unread.code == 404:
                return False
            raise
        if stored.key == pod.uid and not stored.spec.node_name:
            self._note_refusal(pod, str(error))
            self._deliver(BindFailed(pod.uid, str(error)))
        # In every other case the watch is about to show what became of the pod.
        return stored.key == pod.uid and stored.spec.node_name == action.node

    async def _prepare(self, preparation: Preparation, failures: int) -> None:
        cause = ""
        try:
            await preparation.run()
        except (ApiError, RefusedError, msgspec.DecodeError) as error:
            if isinstance(error, ApiError) and must_repeat(error, failures):
                raise
            await preparation.read_back()
            cause = f'running PreBind plugin "{preparation.plugin}": {error}'
            self._note_refusal(preparation.action.pod, cause)
        if not cause and preparation.has_binding_conditions:
            note = f"waiting for binding conditions for device on node {preparation.action.node}"
            self._events.record(AWAITING_DEVICES, preparation.action.pod, note)
        self._deliver_once_seen(list(preparation.versions.items()), Prepared(preparation.action, cause))

    def _note_refusal(self, pod: Pod, cause: str) -> None:
        self._metrics.not_bound(pod)
        self._refusals.happened(pod=pod.key, err=cause)

    def _deliver_once_seen(self, versions: list[tuple[type[ApiObject], int]], outcome: Change) -> None:
        """The core then reads from the objects what it had assumed."""
        if versions:
            (kind, version), *others = versions
            self._watchers[kind].once_past(version, partial(self._deliver_once_seen, others, outcome))
        else:
            self._deliver(outcome)


def _decisive_writes(action: Action) -> int:
    return len(action.victims) if isinstance(action, Evict) else isinstance(action, Bind | Prepare)
