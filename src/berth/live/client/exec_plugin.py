"""Runs a kubeconfig's exec plugin, which prints a token or a client certificate."""

import asyncio
import base64
import os
from datetime import datetime
from pathlib import Path

import msgspec

from berth.live.client.kubeconfig import Cluster, ExecPlugin
from berth.model.base import Wire

_TIMEOUT = 120
_EXTENSION = "client.authentication.k8s.io/exec"


class Issued(Wire):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(Wire):
    status: Issued


async def run_plugin(plugin: ExecPlugin, cluster: Cluster) -> Issued:
    """Raises OSError or msgspec.DecodeError."""
    interactive = plugin.interactive_mode != "Never" and _has_terminal()
    if plugin.interactive_mode == "Always" and not interactive:
        raise OSError(f"{plugin.command} has interactiveMode Always, and there is no terminal")
    spec = {
        "interactive": interactive,
        **({"cluster": _about(cluster)} if plugin.provide_cluster_info else {}),
    }
    request = {"apiVersion": plugin.apiVersion, "kind": "ExecCredential", "spec": spec}
    variables = {each.name: each.value for each in plugin.env or ()}
    variables["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args or (),
            env=os.environ | variables,
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except FileNotFoundError:
        raise OSError(f"{plugin.command} was not found. {plugin.installHint or ''}".strip()) from None
    try:
        async with asyncio.timeout(_TIMEOUT):
            output, _ = await process.communicate()
    except TimeoutError:
        raise OSError(f"{plugin.command} did not finish in {_TIMEOUT} s") from None
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise OSError(f"{plugin.command} exited with status {process.returncode}")
    return msgspec.json.decode(output, type=_ExecCredential).status


def _has_terminal() -> bool:
    """A process in the background would be stopped as soon as the plugin read from it."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


def _about(cluster: Cluster) -> dict[str, object]:
    authority = cluster.certificate_auth_data
    if cluster.certificate_auth:
        authority = base64.b64encode(Path(cluster.certificate_auth).read_bytes()).decode()
    about = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure,
        "certificate-authority-data": authority,
        "proxy-url": cluster.proxy_url,
        "config": next((each.extension for each in cluster.extensions if each.name == _EXTENSION), None),
    }
    return {name: value for name, value in about.items() if value}
