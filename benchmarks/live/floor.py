"""The floor: binds every pod to one node and writes its Event, deciding nothing. It takes a kubeconfig."""

import asyncio
import itertools
import re
import sys
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import uvloop

from benchmarks.live.client import PODS, UNBOUND, Client, Metadata
from tests.support.live import RefusedError

NODE, WRITERS = "n0", 32
#: The label of pods that cannot be scheduled, which the floor leaves alone.
STUCK = "stuck"
# Events wait for the bindings, or a scheduler that put them off would beat the floor.
BINDING, EVENT = range(2)


class Connection:
    """Just enough HTTP to post. A full client would take a good part of a core from the server."""

    async def open(self, client: Client):
        server = client.server
        self._replies, self._requests = await asyncio.open_connection(
            server.host, server.port, ssl=client.trust
        )
        self._headers = (
            f"Host: {server.authority}\r\nAuthorization: {client.authorization}\r\nUser-Agent: floor\r\n"
            "Content-Type: application/json\r\nAccept: application/vnd.kubernetes.protobuf\r\n"
        )
        return self

    async def post(self, path, manifest):
        body = msgspec.json.encode(manifest)
        head = f"POST {path} HTTP/1.1\r\n{self._headers}Content-Length: {len(body)}\r\n\r\n"
        self._requests.write(head.encode() + body)
        reply = await self._replies.readuntil(b"\r\n\r\n")
        if not reply.startswith(b"HTTP/1.1 201"):
            raise RefusedError(f"{path}: {reply.splitlines()[0].decode()}")
        # Replies as short as these are never chunked.
        await self._replies.readexactly(int(re.search(rb"Content-Length: (\d+)", reply)[1]))


def binding(pod: Metadata):
    return {"metadata": {"name": pod.name, "uid": pod.uid}, "target": {"kind": "Node", "name": NODE}}


def event(pod: Metadata):
    regarding = {"apiVersion": "v1", "kind": "Pod", "namespace": "default", "name": pod.name, "uid": pod.uid}
    return {
        "metadata": {"name": f"{pod.name}.0"},
        "eventTime": datetime.now(UTC).isoformat(timespec="microseconds"),
        "reportingController": "floor",
        "reportingInstance": "floor",
        "type": "Normal",
        "reason": "Scheduled",
        "action": "Binding",
        "regarding": regarding,
        "note": f"Successfully assigned default/{pod.name} to {NODE}",
    }


async def main(kubeconfig: Path):
    writes, order = asyncio.PriorityQueue(), itertools.count()

    async def write(connection):
        while True:
            kind, _, pod = await writes.get()
            if kind == BINDING:
                await connection.post(f"{PODS}/{pod.name}/binding", binding(pod))
                writes.put_nowait((EVENT, next(order), pod))
            else:
                await connection.post("/apis/events.k8s.io/v1/namespaces/default/events", event(pod))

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
    uvloop.run(main(Path(sys.argv[1])))
