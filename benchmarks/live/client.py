"""A client that takes little CPU, since it shares the cores with what it measures."""

import asyncio
import json
import ssl
from pathlib import Path

import aiohttp
import msgspec
from yarl import URL

from tests.support.live import RefusedError

PODS = "/api/v1/namespaces/default/pods"
UNBOUND = "fieldSelector=spec.nodeName%3D"
_METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"


class Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    uid: str = ""
    resource_version: str = ""
    remaining_item_count: int = 0


class Stored(msgspec.Struct):
    """An object, a list of them, or the Status that ends a watch."""

    metadata: Metadata
    items: list["Stored"] | None = None
    message: str = ""


class Change(msgspec.Struct):
    type: str
    object: Stored


decode_stored, _decode_change = msgspec.json.Decoder(Stored).decode, msgspec.json.Decoder(Change).decode


async def for_each(work, items, at_once=16):
    remaining = iter(items)

    async def worker():
        for item in remaining:
            await work(item)

    await asyncio.gather(*[worker() for _ in range(at_once)])


class Client:
    def __init__(self, kubeconfig: Path):
        config = json.loads(kubeconfig.read_text())
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        self.server, self.authorization = URL(cluster["server"]), f"Bearer {user['token']}"
        self.trust = ssl.create_default_context(cafile=cluster["certificate-authority"])
        self._session = aiohttp.ClientSession(
            self.server,
            connector=aiohttp.TCPConnector(limit=0, ssl=self.trust),
            headers={"Authorization": self.authorization, "Accept-Encoding": "identity"},
            timeout=aiohttp.ClientTimeout(),
        )

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self._session.close()

    async def call(self, method, path, body=None, accept="application/json"):
        async with await self._send(method, path, body, accept) as reply:
            return await reply.read()

    async def list(self, path):
        return decode_stored(await self.call("GET", path, accept=_METADATA.format("List")))

    async def version(self, path):
        return (await self.list(f"{path}?limit=1")).metadata.resource_version

    async def watch(self, path, query="", version=""):
        """The type and metadata of each change. With no version, what exists comes first, as added."""
        while True:
            address = f"{path}?watch=1&resourceVersion={version}&{query}"
            async with await self._send("GET", address, None, _METADATA.format("")) as reply:
                async for line in reply.content:
                    change = _decode_change(line)
                    if change.type == "ERROR":
                        raise RefusedError(change.object.message)
                    version = change.object.metadata.resource_version
                    yield change.type, change.object.metadata

    async def _send(self, method, path, body, accept):
        media = "application/merge-patch+json" if method == "PATCH" else "application/json"
        data, headers = body and msgspec.json.encode(body), {"Accept": accept, "Content-Type": media}
        # The server says 429 until it has filled its cache of a kind.
        while (reply := await self._session.request(method, path, data=data, headers=headers)).status == 429:
            reply.release()
            await asyncio.sleep(0.2)
        if reply.status >= 300:
            raise RefusedError(f"{method} {path}: {reply.status} {await reply.text()}")
        return reply
