"""Notices an API server that has stopped or hangs. A quiet watch looks the same as a hung one."""

import asyncio
import contextlib
import time

from berth.live.client.mirror import Mirror
from berth.live.client.requests import ApiError, Client

_INTERVAL, _TIMEOUT = 2, 5


class Heartbeat:
    def __init__(self, client: Client, mirror: Mirror) -> None:
        #: When the mirror was last known to be current.
        self.heard_at = time.time()
        self._client = client
        self._mirror = mirror
        self._answers = True

    def trouble(self) -> str:
        return "" if self._answers and self._mirror.is_current else "The API server does not answer."

    async def follow(self) -> None:
        while True:
            asked_at, answered = time.time(), False
            with contextlib.suppress(ApiError, TimeoutError):
                async with asyncio.timeout(_TIMEOUT):
                    await self._client.discover("/version")
                    answered = True
            self._answers = answered
            self.heard_at = self.heard_at if self.trouble() else asked_at
            await asyncio.sleep(_INTERVAL)
