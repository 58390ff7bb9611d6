"""Tokens and client certificates, renewed in the background before they expire, and when they are refused."""

import asyncio
import base64
import ssl
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import msgspec
from lightkube.config.client_adapter import verify_cluster

from berth.live import logs
from berth.live.client.exec_plugin import run_plugin
from berth.live.client.kubeconfig import Target, User
from berth.model.base import InputError

_REREAD_SECONDS = 60
_RETRY_SECONDS = 5


@dataclass(frozen=True)
class Access:
    headers: tuple[tuple[str, str], ...]
    tls: ssl.SSLContext


class Credentials:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._certificate: tuple[object, ...] = ()
        self._access: Access | None = None
        #: There is no access yet, or the server has refused it.
        self._wanting = True
        #: Its result says why it failed.
        self._renewal: asyncio.Task[str] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._trouble = logs.Recurring("Cannot renew the credentials; going on with the last")

    async def current(self) -> Access:
        """Waits only if there is nothing else to try. Raises InputError if the credentials cannot be had."""
        # A slow plugin must get to its end, however soon this caller gives up.
        if self._wanting and (failure := await asyncio.shield(self._begin_renewal())):
            raise InputError(failure)
        assert self._access
        return self._access

    def refused(self, access: Access) -> None:
        self._wanting |= access is self._access

    def close(self) -> None:
        for pending in (self._timer, self._renewal):
            if pending:
                pending.cancel()

    def _begin_renewal(self) -> asyncio.Task[str]:
        if self._renewal is None or self._renewal.done():
            if self._timer:
                self._timer.cancel()
            self._renewal = asyncio.create_task(self._renew())
        return self._renewal

    async def _renew(self) -> str:
        failure = ""
        try:
            self._access, wait = await self._load()
        except (OSError, ValueError, msgspec.DecodeError) as error:
            failure = f"cannot load the credentials for {self._target.cluster.server}: {error}"
            wait = _RETRY_SECONDS
            if not self._wanting:
                self._trouble.happened(err=failure)
        else:
            self._wanting = False
        if wait is not None:
            self._timer = asyncio.get_running_loop().call_later(wait, self._begin_renewal)
        return failure

    async def _load(self) -> tuple[Access, float | None]:
        """Also returns the seconds after which to load them again, if ever."""
        user = self._target.user
        token = Path(user.token_file).read_text().strip() if user.token_file else user.token
        if not user.exec or token or user.username or user.client_cert or user.client_cert_data:
            return Access(self._headers(token), self._tls(user)), _REREAD_SECONDS
        issued = await run_plugin(user.exec, self._target.cluster)
        holder = User()
        if issued.client_certificate_data:
            holder.client_cert_data = _base64(issued.client_certificate_data)
            holder.client_key_data = _base64(issued.client_key_data)
        access, expiry = Access(self._headers(issued.token), self._tls(holder)), issued.expiration_timestamp
        # Many plugins repeat a cached token until it has nearly expired, so they are asked ever more often.
        return access, max((expiry.timestamp() - time.time()) / 2, 1) if expiry else None

    def _headers(self, token: str | None) -> tuple[tuple[str, str], ...]:
        user = self._target.user
        asked = [
            ("User", user.impersonate),
            ("Uid", user.impersonate_uid),
            *[("Group", group) for group in user.impersonate_groups],
            *[
                (f"Extra-{quote(key, safe='')}", value)
                for key, values in user.impersonate_extra.items()
                for value in values
            ],
        ]
        headers = [(f"Impersonate-{name}", value) for name, value in asked if value]
        if token:
            headers.append(("Authorization", f"Bearer {token}"))
        elif user.username:
            headers.append(("Authorization", f"Basic {_base64(f'{user.username}:{user.password}')}"))
        return tuple(headers)

    def _tls(self, user: User) -> ssl.SSLContext:
        """The same context while its inputs are the same, since a new one means new connections."""
        files = (self._target.cluster.certificate_auth, user.client_cert, user.client_key)
        certificate = (user.client_cert_data, *[Path(file).read_bytes() for file in files if file])
        if self._access and certificate == self._certificate:
            return self._access.tls
        context = verify_cluster(self._target.cluster, user, Path)
        # Clusters' own authorities often lack extensions that Python 3.13 began to insist on.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        # As in Go, an authority that is trusted need not be a root.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        self._certificate = certificate
        return context


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
