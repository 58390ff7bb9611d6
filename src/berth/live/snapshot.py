"""Reads a cluster once, for the commands that only look."""

from collections.abc import Iterable

import uvloop

from berth.live.client import ApiError, Client, RateLimit
from berth.live.kubeconfig import Target
from berth.live.watches import Watcher
from berth.model.base import ApiObject, InputError
from berth.model.kinds import Kind


def read_cluster(target: Target, kinds: Iterable[Kind]) -> list[ApiObject]:
    """The objects of each kind in turn. One that cannot be read is left out."""
    return uvloop.run(_read(target, kinds))


async def _read(target: Target, kinds: Iterable[Kind]) -> list[ApiObject]:
    objects = []
    async with Client(target, RateLimit()) as client:
        for kind in kinds:
            try:
                objects += [found async for found, whole in Watcher(client, kind).objects() if whole]
            except ApiError as error:
                raise InputError(f"{target.cluster.server}: cannot list {kind.plural}: {error}") from None
    return objects
