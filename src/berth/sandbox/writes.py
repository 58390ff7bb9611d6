"""The sandbox's own writes to the API server."""

import asyncio
import itertools

from berth.live.client.requests import JSON, STRATEGIC_PATCH, ApiError, Client

_AT_ONCE = 16


class Writes:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def send(self, method: str, path: str, body: object) -> None:
        """Tries until the write is accepted, or is refused for good."""
        async with self._turns:
            for failures in itertools.count():
                try:
                    await self._client.request(
                        method, path, body, STRATEGIC_PATCH if method == "PATCH" else JSON
                    )
                    return
                except ApiError as error:
                    if not error.transient:
                        raise
                    await asyncio.sleep(error.delay(failures))
