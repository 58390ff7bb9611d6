"""Evicts a plan's victims, and tells the core which of them have survived."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from berth.engine.actions import Cause, Evict
from berth.engine.changes import Change, EvictionEnded
from berth.live import logs
from berth.live.client.requests import ApiError, Client
from berth.live.writer.dispatcher import Dispatcher, Lane, must_repeat
from berth.live.writer.eviction_reports import EvictionReport, EvictionReporter
from berth.live.writer.statuses import is_gone, patch_status, pod_path, timestamp
from berth.model.pod import Pod

_PURPOSES = {
    Cause.PRIORITY: "accommodate a higher priority pod",
    Cause.GUARANTEE: "give a queue its guarantee",
    Cause.OVERRUN: "end a run that has outlasted its expected runtime",
    Cause.BROKEN: "end a gang that has run below its minimum for too long",
    Cause.QUOTA: "bring a queue within its max",
}


@dataclass(slots=True)
class _Eviction:
    action: Evict
    report: EvictionReport
    #: How many victims have been dealt with.
    done: int = 0
    survivors: list[str] = field(default_factory=list)
    failure: str = ""


class Evictor:
    def __init__(
        self,
        client: Client,
        dispatcher: Dispatcher,
        reporter: EvictionReporter,
        deliver: Callable[[Change], None],
    ) -> None:
        self._client = client
        self._dispatcher = dispatcher
        self._reporter = reporter
        self._deliver = deliver
        self._refusals = logs.Recurring("Cannot move a pod")

    def evict(self, action: Evict, lane: Lane) -> None:
        eviction = _Eviction(action, self._reporter.begin(action))
        if action.cause is Cause.MOVE:
            self._dispatcher.submit(lane, partial(self._move_in_turn, eviction))
            return
        for victim in action.victims:
            self._dispatcher.submit(lane, partial(self._preempt, eviction, victim))

    async def _preempt(self, eviction: _Eviction, victim: Pod, failures: int) -> None:
        action = eviction.action
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
            "message": f"{action.preemptor.shape.scheduler_name}: preempting to {_PURPOSES[action.cause]}",
            "lastTransitionTime": timestamp(),
            "observedGeneration": victim.generation,
        }
        try:
            await patch_status(self._client, victim, {"conditions": [condition]})
            await self._client.request("DELETE", pod_path(victim), {"preconditions": {"uid": victim.uid}})
        except ApiError as error:
            if must_repeat(error, failures):
                raise
            if not is_gone(error):
                eviction.survivors.append(victim.uid)
                eviction.failure = str(error)
        else:
            self._reporter.evicted(eviction.report, victim)
        eviction.done += 1
        if eviction.done == len(action.victims):
            self._end(eviction)

    async def _move_in_turn(self, eviction: _Eviction, failures: int) -> None:
        """Once one pod may not go, to move the rest would be of no use."""
        victims = eviction.action.victims
        for victim in victims[eviction.done :]:
            body = {
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": {"name": victim.name, "namespace": victim.namespace},
                "deleteOptions": {"preconditions": {"uid": victim.uid}},
            }
            try:
                await self._client.request("POST", f"{pod_path(victim)}/eviction", body)
            except ApiError as error:
                # A 429 is how a disruption budget refuses, which it may do for days.
                if error.code != 429 and must_repeat(error, failures):
                    raise
                if not is_gone(error):
                    self._refusals.happened(pod=victim.key, err=str(error))
                    eviction.failure = str(error)
                    break
            else:
                self._reporter.evicted(eviction.report, victim)
            eviction.done += 1
        eviction.survivors = [each.uid for each in victims[eviction.done :]]
        self._end(eviction)

    def _end(self, eviction: _Eviction) -> None:
        self._reporter.end(eviction.report)
        self._deliver(
            EvictionEnded(eviction.action.preemptor.uid, tuple(eviction.survivors), eviction.failure)
        )
