"""Writes what the dialects have to say: the status of gangs and queues, and warnings about pods."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from functools import partial

from berth.dialects.coscheduling import POD_GROUPS, PodGroup
from berth.dialects.dialect import Write
from berth.dialects.translator import Translator
from berth.engine.actions import ShowGang
from berth.live import logs
from berth.live.client.requests import MERGE_PATCH, STRATEGIC_PATCH, ApiError, Client
from berth.live.client.watches import Watcher
from berth.live.writer.dispatcher import Dispatcher, Lane
from berth.live.writer.events import Recorder, Topic
from berth.live.writer.statuses import is_gone
from berth.model.base import ApiObject, InputError
from berth.model.pod import Pod

NOT_HONOURED = Topic("Warning", "NotHonoured", "Scheduling")
# Changes within one period make one write. One that was refused is tried again after so many, since a
# controller may be waiting for it, and rights may yet be granted.
_PERIOD_SECONDS, _RETRY_SECONDS = 0.2, 5

_Target = tuple[type[ApiObject], str]


class DialectWriter:
    def __init__(
        self, client: Client, dispatcher: Dispatcher, translator: Translator, watchers: Sequence[Watcher]
    ) -> None:
        self._client = client
        self._dispatcher = dispatcher
        self._translator = translator
        self._watchers = {each.kind.type: each for each in watchers}
        self._events = Recorder(client, dispatcher)
        #: The latest for each object that has a job in the dispatcher, or is waiting for another.
        self._wanted: dict[_Target, Write] = {}
        self._refused = logs.Recurring("Cannot write a status")
        self._warnings = logs.Recurring("A pod asks for something that has no effect")
        self._faults = logs.Recurring("Internal error while working out statuses")

    async def keep(self, now: Callable[[], float]) -> None:
        """For the leader, once every kind has been listed."""
        self._warn(of_bound_pods=False)
        while True:
            await asyncio.sleep(_PERIOD_SECONDS)
            try:
                self._warn(of_bound_pods=True)
                self._submit_all(now())
            except Exception as fault:
                self._faults.happened(err=repr(fault))

    def _warn(self, of_bound_pods: bool) -> None:
        """At first, a pod that is bound already has had its warning from the process that bound it."""
        for notice in self._translator.take_notices():
            logs.warning("Cannot follow the queues in full", why=notice)
        for warning in self._translator.take_warnings(of_bound_pods):
            text = f"{'; '.join(warning.causes)}."
            self._warnings.happened(pod=warning.pod.metadata.key, why=text)
            with contextlib.suppress(InputError):
                self._events.record(NOT_HONOURED, Pod.of(warning.pod), text[0].upper() + text[1:])

    def _submit_all(self, now: float) -> None:
        served = {kind: watcher.served for kind, watcher in self._watchers.items()}
        for write in self._translator.writes(now, served):
            if (target := (write.kind, write.target.key)) not in self._wanted:
                self._submit(target)
            self._wanted[target] = write

    def _submit(self, target: _Target) -> None:
        self._dispatcher.submit(Lane.STATUS, partial(self._write, target), "gangs")

    async def _write(self, target: _Target, failures: int) -> None:
        written = None
        while (write := self._wanted[target]) is not written:
            try:
                await self._send(write)
            except ApiError as error:
                if error.transient:
                    raise
                if not (is_gone(error) or (error.code == 409 and write.how == "create")):
                    self._refused.happened(kind=write.kind.__name__, object=write.target.key, err=str(error))
                    if self._translator.has(write) or write.how == "create":
                        asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._submit, target)
                        return
            written = write
        del self._wanted[target]

    async def _send(self, write: Write) -> None:
        kind, name = self._watchers[write.kind].served, write.target.name
        path = kind.path(write.target.namespace)
        if write.how == "create":
            head = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": name}}
            await self._client.request("POST", path, {**head, **write.body})
        else:
            await self._client.request(
                "PATCH",
                f"{path}/{name}" if write.how == "object" else f"{path}/{name}/status",
                {"metadata": {"uid": write.target.uid}, **write.body},
                STRATEGIC_PATCH if write.how == "strategic status" else MERGE_PATCH,
            )


class GangStatusWriter:
    def __init__(self, client: Client, dispatcher: Dispatcher) -> None:
        self._client = client
        self._dispatcher = dispatcher
        #: The latest for each gang that has a job in the dispatcher.
        self._wanted: dict[str, ShowGang] = {}
        self._refused = logs.Recurring(
            "Cannot write a PodGroup's status; this needs patch on podgroups/status"
        )

    def show(self, action: ShowGang) -> None:
        if not (isinstance(action.definition.source, PodGroup) and action.headcount.ours):
            return
        key = action.definition.source.key
        if key not in self._wanted:
            self._dispatcher.submit(Lane.STATUS, partial(self._write, key), "gangs")
        self._wanted[key] = action

    async def _write(self, key: str, failures: int) -> None:
        written = None
        while (action := self._wanted[key]) is not written:
            group = action.definition.source
            assert isinstance(group, PodGroup)
            if status := group.status_for(action.headcount, trust_own=action.first):
                path = f"{POD_GROUPS.path(group.metadata.namespace)}/{group.metadata.name}/status"
                try:
                    await self._client.request(
                        "PATCH",
                        path,
                        {"metadata": {"uid": group.metadata.uid}, "status": status},
                        MERGE_PATCH,
                    )
                except ApiError as error:
                    if error.transient:
                        raise
                    if not is_gone(error):
                        self._refused.happened(group=key, err=str(error))
            written = action
        del self._wanted[key]
