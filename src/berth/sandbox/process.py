"""The life of `berth sandbox`: start, signals, and a stop that leaves nothing.

A signal only sets a flag, so it cannot cut short the start of a child or the cleaning up.
"""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from berth.config.schema import Configuration
from berth.dialects.coscheduling import POD_GROUPS
from berth.live.client.kubeconfig import find_target
from berth.live.client.requests import ApiError, Client, RateLimit
from berth.model.documents import Document
from berth.sandbox import kubectl, pod_groups, scheduler
from berth.sandbox.binaries import Release
from berth.sandbox.kubelets import Kubelets
from berth.sandbox.nodes import default_nodes
from berth.sandbox.plane import START_SECONDS, Child, ControlPlane, free_port
from berth.sandbox.writes import Writes

# Not node-lifecycle, which would miss the kubelets' heartbeats and evict every pod.
_CONTROLLERS = (
    "clusterrole-aggregation", "cronjob", "daemonset", "deployment", "disruption", "ephemeral-volume",
    "garbage-collector", "job", "namespace", "persistentvolume-binder", "persistentvolume-protection",
    "persistentvolumeclaim-protection", "pod-garbage-collector", "replicaset", "replicationcontroller",
    "resourceclaim", "resourcequota", "serviceaccount", "statefulset", "taint-eviction", "ttl-after-finished",
    "device-taint-eviction",
)  # fmt: skip
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_POLL_SECONDS = 0.1
_LOG_LINES = 15


@dataclass(frozen=True)
class SandboxOptions:
    #: How many to make, beside any in the manifests.
    nodes: int
    gpu_kinds: Sequence[str]
    release: Release
    manifests: Sequence[Document]
    config: Configuration
    #: For `berth run`.
    flags: Sequence[str]


@dataclass(frozen=True)
class Paths:
    kubeconfig: Path
    kubectl_cache: Path
    berth_log: Path


class ChildError(Exception):
    """One of the sandbox's programs died, or did not start."""

    def __init__(self, message: str, child: Child) -> None:
        super().__init__(message)
        self.end_of_log = child.log.read_text(errors="replace").splitlines()[-_LOG_LINES:]


def run(options: SandboxOptions, say: Callable[[str], None], welcome: Callable[[Paths], None]) -> None:
    """Returns after a signal to stop, and ignores any further ones."""
    stop = asyncio.Event()
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: stop.set())
    with ExitStack() as stack:
        plane = stack.enter_context(closing(ControlPlane(flags=options.release.device_flags)))
        asyncio.run(_Sandbox(options, plane, stack, say, welcome).run(stop))
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


class _Sandbox:
    def __init__(
        self,
        options: SandboxOptions,
        plane: ControlPlane,
        stack: ExitStack,
        say: Callable[[str], None],
        welcome: Callable[[Paths], None],
    ) -> None:
        self._options = options
        self._plane = plane
        self._stack = stack
        self._say = say
        self._welcome = welcome
        self._children: dict[str, Child] = {}

    async def run(self, stop: asyncio.Event) -> None:
        serving = asyncio.create_task(self._serve())
        try:
            while not stop.is_set():
                self._check_children()
                if serving.done():
                    serving.result()
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            serving.cancel()
            await asyncio.gather(serving, return_exceptions=True)
            # Now, since a thread may be waiting for a reply.
            self._plane.stop()

    def _check_children(self) -> None:
        for name, child in self._children.items():
            if (status := child.process.poll()) is not None:
                how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
                raise ChildError(f"{name} {how}", child)

    async def _serve(self) -> None:
        plane, kubeconfig = self._plane, self._plane.kubeconfig()
        self._say("starting etcd and kube-apiserver")
        plane.launch()
        self._children |= plane.servers
        await self._wait_for("kube-apiserver", lambda: asyncio.to_thread(plane.is_ready))
        async with Client(find_target(str(kubeconfig)), RateLimit()) as client:
            await self._fill(client, kubeconfig)
            kubelets = Kubelets(client, self._options.release, self._say)
            playing = asyncio.create_task(kubelets.run())
            try:
                # Berth's first decisions must see the nodes' labels and resources.
                await kubelets.reported()
                berth = await self._start_scheduling(client)
                self._welcome(Paths(kubeconfig, kubectl.cache_folder(plane), berth.log))
                await playing
            finally:
                playing.cancel()
                await asyncio.gather(playing, return_exceptions=True)

    async def _fill(self, client: Client, kubeconfig: Path) -> None:
        writes = Writes(client)
        await writes.send("POST", pod_groups.DEFINITIONS_PATH, pod_groups.DEFINITION)
        if self._options.nodes:
            self._say("making nodes")
        made = default_nodes(self._options.nodes, self._options.gpu_kinds, self._options.release)
        await asyncio.gather(*[writes.send("POST", kind.path(), manifest) for kind, manifest in made])
        await self._wait_for("kube-apiserver", lambda: _serves(client, POD_GROUPS.path()))
        if self._options.manifests:
            self._say("applying the manifests")
            await kubectl.apply(self._plane, kubeconfig, self._options.manifests)

    async def _start_scheduling(self, client: Client) -> Child:
        self._say("starting kube-controller-manager and Berth")
        controllers = self._plane.controllers(*[f"{name}-controller" for name in _CONTROLLERS])
        self._children["kube-controller-manager"] = self._stack.enter_context(controllers)
        port = free_port()
        berth = scheduler.launch(self._plane, port, self._options.config, self._options.flags)
        self._children["Berth"] = self._stack.enter_context(berth)
        await self._wait_for("Berth", lambda: scheduler.is_ready(port))
        # The controllers make this account as soon as they run.
        account = "/api/v1/namespaces/default/serviceaccounts/default"
        await self._wait_for("kube-controller-manager", lambda: _serves(client, account))
        return berth

    async def _wait_for(self, name: str, is_ready: Callable[[], Awaitable[bool]]) -> None:
        try:
            async with asyncio.timeout(START_SECONDS):
                while not await is_ready():
                    await asyncio.sleep(_POLL_SECONDS)
        except TimeoutError:
            raise ChildError(f"{name} was not ready after {START_SECONDS} s", self._children[name]) from None


async def _serves(client: Client, path: str) -> bool:
    try:
        await client.request("GET", path)
    except ApiError:
        return False
    return True
