"""What a server says of itself: its release, and the API versions in which it serves a kind."""

import asyncio
import re
from collections.abc import Callable

import msgspec

from berth.live.client.requests import ApiError, Client
from berth.model.api import Named
from berth.model.base import Wire
from berth.model.kinds import Kind

#: How often the server is asked whether that has changed.
POLL_SECONDS = 5


class _Version(Wire):
    git_version: str = ""
    #: Some providers add a plus sign.
    minor: str = ""
    emulation_minor: str = ""


class _Resources(Wire):
    resources: tuple[Named, ...] | None = None


def minor_in(reply: bytes) -> int | None:
    """A server that emulates an older release has that release's features, and so counts as it."""
    version = msgspec.json.decode(reply, type=_Version)
    emulated = version.emulation_minor if version.emulation_minor != version.minor else ""
    for pattern, text in (("", emulated), (r"v1\.", version.git_version), ("", version.minor)):
        if found := re.match(rf"{pattern}([0-9]{{1,4}})", text):
            return int(found[1])
    return None


class ServerRelease:
    def __init__(self, client: Client, on_change: Callable[[], None] = lambda: None) -> None:
        #: The last that the server told.
        self.minor: int | None = None
        #: Why it did not tell, when last asked.
        self.trouble = ""
        self._client = client
        self._on_change = on_change

    async def check(self) -> None:
        try:
            minor = minor_in(await self._client.discover("/version"))
        except (ApiError, msgspec.DecodeError) as error:
            self.trouble = str(error)
            return
        self.trouble = "" if minor else "/version names no release"
        if minor and minor != self.minor:
            self.minor = minor
            self._on_change()

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await self.check()


async def as_served(client: Client, kind: Kind) -> Kind:
    """The kind in the best of its versions that the server has. Raises a 404 if there is none.

    A list would not tell, since the server refuses one for want of rights before it looks for the kind.
    """
    for each in kind.versions:
        try:
            served = msgspec.json.decode(await client.discover(each.root), type=_Resources).resources
        except ApiError as error:
            if error.code != 404:
                raise
        else:
            if Named(kind.plural) in (served or ()):
                return each
    raise ApiError(404, f"the server does not have {kind.plural}")
