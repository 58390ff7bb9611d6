"""Keeps the status of PodGroups, so that no controller is needed for it."""

from functools import partial

from berth.dialects.coscheduling import POD_GROUPS, PodGroup
from berth.engine.actions import ShowGang
from berth.live import logs
from berth.live.client.requests import MERGE_PATCH, ApiError, Client
from berth.live.writer.dispatcher import Dispatcher, Lane
from berth.live.writer.statuses import is_gone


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
        key = action.definition.key
        if key not in self._wanted:
            self._dispatcher.submit(Lane.STATUS, partial(self._write, key), "gangs")
        self._wanted[key] = action

    async def _write(self, key: str, failures: int) -> None:
        written = None
        while (action := self._wanted[key]) is not written:
            group = action.definition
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
