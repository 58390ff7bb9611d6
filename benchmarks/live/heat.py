"""One contestant on one workload: drives it, times it and checks it."""

import asyncio
import contextlib
import math
import time

import aiohttp

from benchmarks.live import contestants
from benchmarks.live.client import PODS, UNBOUND, Client
from benchmarks.live.usage import come_to_rest, cpu_seconds, machine_cpu_seconds, peak_mib
from benchmarks.live.workloads import ARRIVALS_A_SECOND, Workload, names
from berth.sandbox.plane import ControlPlane
from tests.support.live import RefusedError, address, collection

CLAIMS = "/apis/resource.k8s.io/v1/resourceclaims"


class UnfinishedError(Exception):
    pass


def percentile(ordered, percent):
    """By nearest rank, so it is a value that was seen."""
    return ordered[math.ceil(len(ordered) * percent / 100) - 1]


class Heat:
    def __init__(self, plane: ControlPlane, client: Client, workload: Workload, timeout):
        self.plane, self.client, self.workload, self.timeout = plane, client, workload, timeout
        #: The moments at which each pod's creation was asked for, and its binding seen, by name.
        self.created, self.bound = {}, {}
        self.tried, self.announced = set(), set()
        #: The readings at the start of what is measured.
        self.began = None
        self.tasks = []

    async def run(self, contestant, baseline):
        await self.prepare_servers()
        versions = {path: await self.client.version(path) for path in (PODS, CLAIMS)}
        self.launched = time.monotonic()
        with contestants.start(contestant, self.plane, self.workload, baseline) as self.child:
            try:
                self.spawn(self.follow_bindings(versions[PODS]))
                if self.workload.arrivals:
                    return await self.time_arrivals(tries_stuck_pods=contestant != contestants.FLOOR)
                return await self.time_burst(versions)
            finally:
                for task in self.tasks:
                    task.cancel()
                await asyncio.gather(*self.tasks, return_exceptions=True)

    async def prepare_servers(self):
        # A list that only the cache can serve, so that no contestant waits for the cache to fill.
        for path in {collection(each) for each in self.workload.stored}:
            await self.client.list(f"{path}?resourceVersion=0&labelSelector=absent")
        page = await self.client.list("/api/v1/pods?limit=1")
        found = len(page.items or []) + page.metadata.remaining_item_count
        stored = self.workload.copied + sum(each["kind"] == "Pod" for each in self.workload.stored)
        if found != stored:
            raise UnfinishedError(f"the cluster has {found:,} pods, though {stored:,} were stored")
        await come_to_rest(*self.plane.servers.values())

    async def time_burst(self, versions):
        for path, version in versions.items():
            self.spawn(self.begin_at_first_write(path, version))
        return await self.finish(names(self.workload.waiting))

    async def time_arrivals(self, tries_stuck_pods):
        await self.wait_for(names(self.workload.waiting), self.bound.keys(), "pods bound")
        if tries_stuck_pods:
            await self.wait_for(
                names([*self.workload.stuck, *self.workload.members]), self.tried, "stuck pods tried"
            )
        prepared = time.monotonic()
        rested = await come_to_rest(self.child, *self.plane.servers.values(), over=1)
        self.began, lags = self.readings(), []
        if group := self.workload.group:
            self.spawn(self.create(group))
        for index, (pod, leaving) in enumerate(self.workload.arrivals):
            due = self.began["clock"] + index / ARRIVALS_A_SECOND
            await asyncio.sleep(due - time.monotonic())
            lags.append(time.monotonic() - due)
            # No arrival waits for the one before, or a slow server would be given less to do.
            self.spawn(self.arrive(pod, leaving))
        figures = await self.finish(names(pod for pod, _ in self.workload.arrivals))
        until = await self.gang_bound() if group else math.inf
        latencies = [1000 * (self.bound[name] - at) for name, at in self.created.items() if at <= until]
        ordered = sorted(latencies)
        return figures | {
            "seconds_to_prepare": prepared - self.launched,
            "seconds_to_bind_the_gang": until - self.began["clock"] if group else None,
            "began_at_rest": rested,
            "worst_arrival_lag_ms": 1000 * max(lags),
            "p50_ms": percentile(ordered, 50),
            "p99_ms": percentile(ordered, 99),
            "max_ms": ordered[-1],
            "latencies_ms": [round(each, 2) for each in latencies],
        }

    async def arrive(self, pod, leaving):
        if leaving:
            await self.client.call("DELETE", f"{address(leaving)}?gracePeriodSeconds=0")
        self.created[pod["metadata"]["name"]] = time.monotonic()
        await self.create(pod)

    async def create(self, manifest):
        await self.client.call("POST", collection(manifest), manifest)

    async def gang_bound(self):
        """The moment of its last binding."""
        members = names(self.workload.members)
        await self.wait_for(members, self.bound.keys(), "members bound")
        return max(self.bound[name] for name in members)

    async def finish(self, pods):
        await self.wait_for(pods, self.bound.keys(), "pods bound")
        # Only now, since a watch on Events would cost the server time while pods are being bound.
        self.spawn(self.follow_events())
        await self.wait_for(pods, self.announced, "Scheduled Events written")
        ended, peak = self.readings(), peak_mib(self.child)
        await self.check_bindings(pods)
        last_binding = max(self.bound[name] for name in pods)
        spent = {key: ended[key] - self.began[key] for key in ended}
        others = spent["machine"] - spent["contestant"] - spent["servers"] - spent["harness"]
        seconds = last_binding - self.began["clock"]
        return {
            "pods": len(pods),
            "seconds": seconds,
            "seconds_with_events": spent["clock"],
            "seconds_from_launch": last_binding - self.launched,
            # One pod has no rate: its binding is the first write.
            "pods_a_second": len(pods) / seconds if len(pods) > 1 and seconds > 0 else None,
            "cpu_ms_a_pod": 1000 * spent["contestant"] / len(pods),
            "servers_cpu_ms_a_pod": 1000 * spent["servers"] / len(pods),
            "harness_cpu_ms_a_pod": 1000 * spent["harness"] / len(pods),
            "cpu_seconds_from_launch": ended["contestant"],
            "peak_mib": peak,
            "cores_lost_to_others": max(0, others / spent["clock"]),
        }

    async def check_bindings(self, pods):
        """The watch cannot tell a pod that was bound from one that was deleted."""
        listed = await self.client.list(f"{PODS}?fieldSelector=spec.nodeName!%3D")
        on_nodes = {each.metadata.name for each in listed.items or []}
        if lost := pods - on_nodes:
            raise UnfinishedError(f"{len(lost):,} pods are gone")
        if misplaced := names(self.workload.stuck) & on_nodes:
            raise UnfinishedError(f"{len(misplaced):,} pods were bound that fit nowhere")

    def readings(self):
        return {
            "clock": time.monotonic(),
            "contestant": cpu_seconds(self.child),
            "servers": cpu_seconds(*self.plane.servers.values()),
            "harness": time.process_time(),
            "machine": machine_cpu_seconds(),
        }

    async def begin_at_first_write(self, path, version):
        async with contextlib.aclosing(self.client.watch(path, version=version)) as changes:
            await anext(changes)
        self.began = self.began or self.readings()

    async def follow_bindings(self, version):
        async for change, pod in self.client.watch(PODS, UNBOUND, version):
            # Whichever watch shows a write first starts the clock.
            self.began = self.began or self.readings()
            if change == "DELETED":
                self.bound[pod.name] = time.monotonic()
            elif change == "MODIFIED":
                self.tried.add(pod.name)

    async def follow_events(self):
        async for _, event in self.client.watch("/api/v1/events", "fieldSelector=reason%3DScheduled"):
            self.announced.add(event.name.rpartition(".")[0])

    def spawn(self, work):
        self.tasks.append(asyncio.create_task(work))

    async def wait_for(self, wanted, seen, what):
        deadline = time.monotonic() + self.timeout
        while not wanted <= seen:
            # Raises whatever ended a watch or an arrival.
            self.tasks = [task for task in self.tasks if not task.done() or task.result()]
            if (status := self.child.process.poll()) is not None:
                raise UnfinishedError(f"it exited with status {status}: {self.child.log.read_text()[-500:]}")
            if time.monotonic() > deadline:
                raise UnfinishedError(
                    f"{len(wanted & seen):,} of {len(wanted):,} {what} in {self.timeout:g} s"
                )
            await asyncio.sleep(0.05)


async def measure(plane: ControlPlane, workload: Workload, contestant, timeout, baseline=None):
    """The figures, or only why there are none."""
    async with Client(plane.kubeconfig()) as client:
        try:
            return await Heat(plane, client, workload, timeout).run(contestant, baseline)
        except (UnfinishedError, RefusedError, aiohttp.ClientError) as error:
            return {"unfinished": str(error)}
