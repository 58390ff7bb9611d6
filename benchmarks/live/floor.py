"""The floor: makes a scheduler's writes, deciding nothing. It binds every pod to one node.

It takes a kubeconfig, and a file with the further writes that some pods need, by their names.
"""

import asyncio
import itertools
import re
import sys
from pathlib import Path

import msgspec
import uvloop

from benchmarks.live.client import PODS, UNBOUND, Client, Metadata
from benchmarks.live.writes import UID, Extras, Write, event
from tests.support.live import RefusedError

NODE, WRITERS = "n0", 32
#: The label of pods that cannot be scheduled, which the floor leaves alone.
STUCK = "stuck"
# Events wait for the bindings, or a scheduler that put them off would beat the floor.
BINDING, EVENT = range(2)


class Connection:
    """Just enough HTTP to write. A full client would take a good part of a core from the server."""

    async def open(self, client: Client):
        server = client.server
        self._replies, self._requests = await asyncio.open_connection(
            server.host, server.port, ssl=client.trust
        )
        self._headers = (
            f"Host: {server.authority}\r\nAuthorization: {client.authorization}\r\nUser-Agent: floor\r\n"
            "Accept: application/vnd.kubernetes.protobuf, application/json\r\n"
        )
        return self

    async def send(self, write: Write, pod: Metadata):
        body = msgspec.json.encode(write.body).replace(UID.encode(), pod.uid.encode())
        content = f"Content-Type: {write.media}\r\nContent-Length: {len(body)}\r\n"
        head = f"{write.method} {write.path} HTTP/1.1\r\n{self._headers}{content}\r\n"
        self._requests.write(head.encode() + body)
        reply = await self._replies.readuntil(b"\r\n\r\n")
        if not reply.startswith(b"HTTP/1.1 20"):
            raise RefusedError(f"{write.path}: {reply.splitlines()[0].decode()}")
        if length := re.search(rb"Content-Length: (\d+)", reply):
            await self._replies.readexactly(int(length[1]))
            return
        while size := int(await self._replies.readline(), 16):
            await self._replies.readexactly(size + 2)
        await self._replies.readline()


def binding(pod: Metadata):
    body = {"metadata": {"name": pod.name, "uid": pod.uid}, "target": {"kind": "Node", "name": NODE}}
    return Write("POST", f"{PODS}/{pod.name}/binding", body)


def scheduled(pod: Metadata):
    return event(pod.name, "Scheduled", f"Successfully assigned default/{pod.name} to {NODE}", pod.uid)


async def main(kubeconfig: Path, further: Path):
    writes, order = asyncio.PriorityQueue(), itertools.count()
    extras, none = msgspec.json.decode(further.read_bytes(), type=dict[str, Extras]), Extras()

    async def write(connection):
        while True:
            kind, _, pod = await writes.get()
            own = extras.get(pod.name, none)
            for each in [*own.before, binding(pod)] if kind == BINDING else [*own.after, scheduled(pod)]:
                await connection.send(each, pod)
            if kind == BINDING:
                writes.put_nowait((EVENT, next(order), pod))

    async with Client(kubeconfig) as client, asyncio.TaskGroup() as writers:
        for connection in await asyncio.gather(*[Connection().open(client) for _ in range(WRITERS)]):
            writers.create_task(write(connection))
        # Listed, as by a scheduler: to stream them would take the server's time from the first bindings.
        query = f"{UNBOUND}&labelSelector=!{STUCK}"
        waiting = await client.list(f"{PODS}?{query}")
        for each in waiting.items or []:
            writes.put_nowait((BINDING, next(order), each.metadata))
        async for change, pod in client.watch(PODS, query, waiting.metadata.resource_version):
            if change == "ADDED":
                writes.put_nowait((BINDING, next(order), pod))


if __name__ == "__main__":
    uvloop.run(main(*map(Path, sys.argv[1:])))
