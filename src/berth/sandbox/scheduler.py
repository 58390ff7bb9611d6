"""`berth run`, as a child of the sandbox."""

import sys
from collections.abc import Sequence

import aiohttp
import msgspec
from msgspec.structs import replace

from berth.config.schema import API_VERSION, KIND, Configuration
from berth.sandbox.plane import LOOPBACK, Child, ControlPlane, write_private


def launch(plane: ControlPlane, port: int, config: Configuration, more_flags: Sequence[str]) -> Child:
    kubeconfig, path = plane.kubeconfig(), plane.folder / "scheduler.json"
    # A configuration from a real cluster names that cluster's kubeconfig, which must not be used.
    config = replace(config, client_connection=replace(config.client_connection, kubeconfig=str(kubeconfig)))
    fields = msgspec.json.decode(msgspec.json.encode(config))
    write_private(path, msgspec.json.encode({**fields, "apiVersion": API_VERSION, "kind": KIND}))
    flags = [
        f"--config={path}",
        f"--authentication-kubeconfig={kubeconfig}",
        f"--authorization-kubeconfig={kubeconfig}",
        f"--bind-address={LOOPBACK}",
        f"--secure-port={port}",
        "--leader-elect=false",
        "-v=2",
        *more_flags,
    ]
    # -P keeps a folder named berth in the working directory from being taken for the package.
    return plane.child("berth", [sys.executable, "-P", "-m", "berth", "run", *flags])


async def is_ready(port: int) -> bool:
    try:
        # Its certificate is self-signed, and nothing secret is sent.
        async with (
            aiohttp.ClientSession() as session,
            session.get(f"https://{LOOPBACK}:{port}/readyz", ssl=False) as reply,
        ):
            return reply.ok
    except aiohttp.ClientError:
        return False
