"""One candidate's reads and writes of a Lease, by the rules that kube-scheduler follows."""

import math
import socket
import time
import uuid
from datetime import UTC, datetime

import msgspec

from berth.config.election import Election
from berth.live.client.requests import ApiError, Client
from berth.model.base import Wire


class _Record(Wire):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class _Lease(Wire):
    spec: _Record = _Record()


class Lease:
    def __init__(self, client: Client, election: Election) -> None:
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self._client = client
        self._election = election
        self._collection = f"/apis/coordination.k8s.io/v1/namespaces/{election.namespace}/leases"
        #: The object as it was last read. The stock role may update it but not patch it.
        self._stored = b""
        self._record = _Record()
        #: When the record was last seen to change. Other machines' clocks are never trusted.
        self._changed_at = 0.0

    @property
    def holder(self) -> str:
        return self._record.holder_identity

    async def claim(self) -> bool:
        """Acquires or renews the lease. False if another holds it."""
        if self._stored and self.holder == self.identity:
            # One request is enough, unless the lease has changed since the last.
            try:
                await self._write(msgspec.structs.replace(self._record, renew_time=_now()))
            except ApiError as error:
                if error.code not in (404, 409):
                    raise
            else:
                return True
        try:
            await self._read()
        except ApiError as error:
            if error.code != 404:
                raise
            self._stored = b""
        record, mine, now = self._record, self.holder == self.identity, _now()
        # Whoever held a lease that has been deleted may not know yet.
        if self.holder and not mine and time.monotonic() < self._changed_at + record.lease_duration_seconds:
            return False
        await self._write(
            _Record(
                self.identity,
                math.ceil(self._election.lease_duration),
                record.acquire_time if mine else now,
                now,
                record.lease_transitions + (bool(self._stored) and not mine),
            )
        )
        return True

    async def release(self) -> None:
        await self._read()
        if self.holder == self.identity:
            await self._write(_Record("", 1, _now(), _now(), self._record.lease_transitions))

    async def _read(self) -> None:
        self._observe(await self._client.request("GET", f"{self._collection}/{self._election.name}"))

    async def _write(self, record: _Record) -> None:
        name, spec = (
            self._election.name,
            msgspec.to_builtins(record) | {"holderIdentity": record.holder_identity},
        )
        if self._stored:
            whole = msgspec.json.decode(self._stored)
            whole["spec"] = whole.get("spec", {}) | spec
            self._observe(await self._client.request("PUT", f"{self._collection}/{name}", whole))
        else:
            body = {"metadata": {"name": name}, "spec": spec}
            self._observe(await self._client.request("POST", self._collection, body))

    def _observe(self, stored: bytes) -> None:
        record, self._stored = msgspec.json.decode(stored, type=_Lease).spec, stored
        if record != self._record:
            self._record, self._changed_at = record, time.monotonic()


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
