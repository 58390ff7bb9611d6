"""Reads a cluster once, for the commands that only look."""

from collections.abc import Iterable

import msgspec
import uvloop

from berth.live.client.discovery import ServerRelease
from berth.live.client.kubeconfig import Target
from berth.live.client.requests import ApiError, Client, RateLimit
from berth.live.client.watches import Watcher, why_absent
from berth.model.base import InputError
from berth.model.kinds import Kind
from berth.simulate.manifests import Snapshot


def read_cluster(target: Target, kinds: Iterable[Kind]) -> Snapshot:
    """The objects of each kind in turn. One that cannot be read is left out."""
    return uvloop.run(_read(target, kinds))


async def _read(target: Target, kinds: Iterable[Kind]) -> Snapshot:
    snapshot = Snapshot()
    async with Client(target, RateLimit()) as client:
        for kind in kinds:
            try:
                snapshot.objects += [found async for found, whole in Watcher(client, kind).objects() if whole]
            except (ApiError, msgspec.DecodeError) as error:
                if not (isinstance(error, ApiError) and (why := why_absent(kind, error))):
                    raise InputError(f"{target.cluster.server}: cannot list {kind.plural}: {error}") from None
                snapshot.unreadable[kind] = why
        release = ServerRelease(client)
        await release.check()
        snapshot.minor = release.minor
    return snapshot
