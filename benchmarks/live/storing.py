"""Puts a workload into a control plane."""

import asyncio
import itertools

from benchmarks.live.client import Client, for_each
from benchmarks.live.usage import come_to_rest
from benchmarks.live.workloads import Workload
from berth.sandbox.plane import ControlPlane
from berth.sandbox.pod_groups import DEFINITION, DEFINITIONS_PATH
from tests.support.live import collection


async def store(plane: ControlPlane, workload: Workload):
    async with Client(plane.kubeconfig()) as client:
        await client.call("POST", DEFINITIONS_PATH, DEFINITION)
        definition = f"{DEFINITIONS_PATH}/{DEFINITION['metadata']['name']}"
        while b'"Established","status":"True"' not in await client.call("GET", definition):
            await asyncio.sleep(0.05)
        # A kind at a time, since a pod is refused before its PriorityClass exists.
        for path, manifests in itertools.groupby(workload.stored, collection):
            await for_each(lambda each, path=path: client.call("POST", path, each), manifests)
    # etcd is killed before its folder is copied, and must have written everything by then.
    await come_to_rest(*plane.servers.values())
