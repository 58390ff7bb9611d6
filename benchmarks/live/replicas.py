"""Stores many running pods quickly.

The API server makes each Deployment's first pod. The other replicas are copies of the bytes that it stored,
written straight to etcd. A copy differs only in strings of the same length, so its encoding stays valid.
"""

import uuid

import aiohttp
import msgspec

from benchmarks.live import deployments
from benchmarks.live.client import Client, decode_stored, for_each
from benchmarks.live.usage import come_to_rest
from berth.sandbox.plane import ControlPlane
from tests.support.live import address, collection

REPLICAS = 30


class KeyValue(msgspec.Struct):
    """msgspec writes bytes in base64, as etcd's JSON gateway wants them."""

    key: bytes
    value: bytes


class Range(msgspec.Struct):
    kvs: list[KeyValue]


def copy_of(original: KeyValue, replacements):
    key, value = original.key, original.value
    for old, new in replacements:
        key, value = key.replace(old.encode(), new.encode()), value.replace(old.encode(), new.encode())
    assert len(value) == len(original.value)
    return KeyValue(key, value)


async def store_replicas(plane: ControlPlane, nodes, pods):
    """Returns the mean size of a pod's JSON, and leaves the API server stopped."""
    originals, sizes = [], []

    async def create_first(first):
        indexes = range(first, min(first + REPLICAS, pods))
        owner, own = (
            deployments.replica_set(first // REPLICAS, len(indexes)),
            deployments.particulars(first, nodes),
        )
        owner_uid = decode_stored(await client.call("POST", collection(owner), owner)).metadata.uid
        pod = deployments.replica(owner, owner_uid, own)
        await client.call("POST", f"{collection(pod)}?fieldManager=kube-controller-manager", pod)
        status = {"status": deployments.running(pod, own)}
        stored = await client.call("PATCH", f"{address(pod)}/status?fieldManager=kubelet", status)
        key = f"/registry/pods/{pod['metadata']['namespace']}/{pod['metadata']['name']}".encode()
        originals.append((key, [*own.values(), decode_stored(stored).metadata.uid], indexes[1:]))
        sizes.append(len(stored))

    async def ask_etcd(verb, body):
        async with etcd.post(f"/v3/kv/{verb}", data=msgspec.json.encode(body)) as reply:
            return await reply.read()

    async def copy(job):
        key, old, indexes = job
        (original,) = msgspec.json.decode(await ask_etcd("range", {"key": key}), type=Range).kvs
        own = [[*deployments.particulars(index, nodes).values(), str(uuid.uuid4())] for index in indexes]
        puts = [{"requestPut": copy_of(original, zip(old, new, strict=True))} for new in own]
        await ask_etcd("txn", {"success": puts})

    async with Client(plane.kubeconfig()) as client:
        await for_each(create_first, range(0, pods, REPLICAS))
    # It would decode every copy for a cache that the next start throws away.
    plane.servers["kube-apiserver"].kill()
    async with aiohttp.ClientSession(plane.etcd_url, raise_for_status=True) as etcd:
        await for_each(copy, originals, at_once=4)
    await come_to_rest(plane.servers["etcd"])
    return sum(sizes) / len(sizes)
