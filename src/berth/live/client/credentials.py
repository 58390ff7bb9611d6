"""Tokens and client certificates, renewed when they rotate or expire."""

import asyncio
import base64
import math
import os
import ssl
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec
from lightkube.config.client_adapter import verify_cluster
from lightkube.config.models import UserExec

from berth.live.client.kubeconfig import Target, User
from berth.model.base import InputError, Wire

_REREAD_SECONDS = 60
_EXEC_TIMEOUT = 120


class _ExecStatus(Wire):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(Wire):
    status: _ExecStatus


@dataclass(frozen=True)
class Access:
    headers: tuple[tuple[str, str], ...]
    tls: ssl.SSLContext
    expires: float


class Credentials:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._lock = asyncio.Lock()
        self._certificate: tuple[object, ...] = ()
        self._access: Access | None = None
        self._refused: Access | None = None

    async def current(self) -> Access:
        """Raises InputError if the credentials cannot be had."""
        if self._usable() is None:
            async with self._lock:
                if self._usable() is None:
                    try:
                        self._access = await self._renew()
                    except (OSError, ValueError, msgspec.DecodeError) as error:
                        raise InputError(
                            f"cannot load the credentials for {self._target.cluster.server}: {error}"
                        ) from None
        assert self._access
        return self._access

    def refused(self, access: Access) -> None:
        if access is self._access:
            self._refused = access

    def _usable(self) -> Access | None:
        access = self._access
        return access if access and access is not self._refused and time.time() < access.expires else None

    async def _renew(self) -> Access:
        user, expires = self._target.user, time.time() + _REREAD_SECONDS
        token = Path(user.token_file).read_text().strip() if user.token_file else user.token
        if user.exec and not token:
            status = await self._run(user.exec)
            token = status.token
            expires = status.expiration_timestamp.timestamp() if status.expiration_timestamp else math.inf
            if status.client_certificate_data:
                user = User(
                    client_cert_data=_base64(status.client_certificate_data),
                    client_key_data=_base64(status.client_key_data),
                )
        return Access(self._headers(token), self._tls(user), expires)

    def _headers(self, token: str | None) -> tuple[tuple[str, str], ...]:
        user = self._target.user
        headers = [("Impersonate-Group", group) for group in user.impersonate_groups]
        if user.impersonate:
            headers.append(("Impersonate-User", user.impersonate))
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
        self._certificate = certificate
        return context

    async def _run(self, plugin: UserExec) -> _ExecStatus:
        cluster = self._target.cluster
        about = {"server": cluster.server, "certificate-authority-data": cluster.certificate_auth_data}
        request = {
            "apiVersion": plugin.apiVersion,
            "kind": "ExecCredential",
            "spec": {"interactive": False, "cluster": about},
        }
        variables = {each.name: each.value for each in plugin.env or ()}
        variables["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args or (),
            env=os.environ | variables,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
        try:
            output, _ = await asyncio.wait_for(process.communicate(), _EXEC_TIMEOUT)
        finally:
            if process.returncode is None:
                process.kill()
        if process.returncode:
            raise OSError(f"{plugin.command} exited with status {process.returncode}")
        return msgspec.json.decode(output, type=_ExecCredential).status


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
