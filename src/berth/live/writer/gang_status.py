"""Writes what the dialects have to say: the status of gangs and queues, and warnings about pods and gangs."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from berth.dialects.dialect import Write
from berth.dialects.translator import Translator
from berth.engine.inspect import View
from berth.live import logs
from berth.live.client.requests import MERGE_PATCH, STRATEGIC_PATCH, ApiError, Client
from berth.live.client.watches import Watcher
from berth.live.writer.dispatcher import Dispatcher, Lane
from berth.live.writer.events import Recorder, Reference, Topic
from berth.live.writer.statuses import is_gone
from berth.model.base import ApiObject, InputError
from berth.model.pod import Pod

NOT_HONOURED = Topic("Warning", "NotHonoured", "Scheduling")
BROKEN = Topic("Warning", "GangBroken", "Scheduling")
# A member that succeeds is gone for a moment before it is seen to have.
_BROKEN_SECONDS = 2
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
        self._announced: set[tuple[str, float]] = set()
        self._refused = logs.Recurring("Cannot write a status")
        self._warnings = logs.Recurring("A pod asks for something that has no effect")
        self._faults = logs.Recurring("Internal error while working out statuses")

    async def keep(self, now: Callable[[], float]) -> None:
        """For the leader, once every kind has been listed."""
        self._warn()
        while True:
            await asyncio.sleep(_PERIOD_SECONDS)
            try:
                self._warn()
                self._submit_all(now())
                self._announce_broken(now())
            except Exception as fault:
                self._faults.happened(err=repr(fault))

    def _warn(self) -> None:
        for notice in self._translator.take_notices():
            logs.warning("Cannot follow the queues in full", why=notice)
        for warning in self._translator.take_warnings():
            text = f"{'; '.join(warning.causes)}."
            self._warnings.happened(pod=warning.pod.metadata.key, why=text)
            with contextlib.suppress(InputError):
                self._events.record(NOT_HONOURED, Pod.of(warning.pod), text[0].upper() + text[1:])

    def _announce_broken(self, now: float) -> None:
        """Once each time, on the gang's definition, or else on a member."""
        view = self._translator.view
        cluster, since = view.cluster, view.cluster.gangs.broken
        self._announced &= since.items()
        for key, began in [
            each for each in since.items() - self._announced if each[1] + _BROKEN_SECONDS <= now
        ]:
            self._announced.add((key, began))
            if broken := cluster.gangs.breakage(cluster, key):
                said = broken.sentence(sum(map(view.gpus_of, broken.idle)))
                logs.warning("A gang runs below its minimum", gang=key, why=said)
                regarding = definition_of(view, self._watchers, key)
                self._events.record(
                    BROKEN, broken.standing[0], f"Gang {key} is broken: {said}.", None, regarding
                )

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


def definition_of(view: View, watchers: Mapping[type[ApiObject], Watcher], key: str) -> Reference | None:
    """The object that defines a gang, for an Event to regard."""
    gang = view.gang(key)
    source = gang.definition.source if gang and gang.definition else None
    if source is None or type(source) not in watchers:
        return None
    kind, metadata = watchers[type(source)].served, source.metadata
    return Reference(kind.api_version, kind.name, metadata.namespace, metadata.name, metadata.uid)
