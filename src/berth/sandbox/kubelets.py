"""Plays every node's kubelet, and its devices' drivers. No container runs: only statuses are written."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from berth.engine.changes import Change, Deleted, Listed, Updated
from berth.live.client.requests import ApiError, Client
from berth.live.client.watches import Watcher
from berth.model.base import InputError
from berth.model.kinds import Kind
from berth.model.quantity import parse_duration
from berth.sandbox import pods
from berth.sandbox.attachments import CLAIMS, ResourceClaim, attached
from berth.sandbox.binaries import Release
from berth.sandbox.nodes import Node, first_report
from berth.sandbox.pods import Pod
from berth.sandbox.writes import Writes
from berth.simulate.times import RUNS_FOR

# For a pod that is meant to finish, and does not say when.
_DEFAULT_SECONDS = 5
_NODES = Kind(Node, "v1", "nodes", namespaced=False)
_BOUND_PODS = Kind(Pod, "v1", "pods", field_selector="spec.nodeName!=")


@dataclass
class _Life:
    #: The latest version.
    pod: Pod
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    gone: bool = False

    @property
    def leaving(self) -> bool:
        return self.gone or self.pod.metadata.deletion_timestamp is not None

    async def change(self, within: float | None = None) -> None:
        self.changed.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(within):
                await self.changed.wait()


class Kubelets:
    def __init__(self, client: Client, release: Release, say: Callable[[str], None]) -> None:
        self._node_watcher, self._pod_watcher = Watcher(client, _NODES), Watcher(client, _BOUND_PODS)
        self._claim_watcher = Watcher(client, CLAIMS)
        self._release = release
        self._writes = Writes(client)
        self._say = say
        self._tasks = asyncio.TaskGroup()
        self._nodes: set[str] = set()
        self._first_reports: set[asyncio.Task[None]] = set()
        #: By UID.
        self._lives: dict[str, _Life] = {}
        #: The events of the pods that are bound to a node that does not exist, by its name and their UID.
        self._early: defaultdict[str, dict[str, asyncio.Event]] = defaultdict(dict)
        self._bad_durations: set[str] = set()

    async def reported(self) -> None:
        """Returns once the nodes that were there at the start are ready."""
        await self._node_watcher.listed.wait()
        if self._first_reports:
            await asyncio.wait(self._first_reports)

    async def run(self) -> None:
        async with self._tasks:
            self._tasks.create_task(self._node_watcher.follow(self._take_node))
            self._tasks.create_task(self._claim_watcher.follow(self._take_claim))
            await self._pod_watcher.follow(self._take_pod)

    def _take_node(self, change: Change) -> None:
        match change:
            case Updated(Node() as node):
                if not node.has_reported:
                    self._report(node)
                self._nodes.add(node.key)
                for changed in self._early.pop(node.key, {}).values():
                    changed.set()
            case Deleted(key=name):
                self._nodes.discard(name)
            case Listed(keys=names):
                self._nodes = set(names)

    def _take_pod(self, change: Change) -> None:
        match change:
            case Updated(Pod() as pod) if life := self._lives.get(pod.key):
                life.pod = pod
                life.changed.set()
            case Updated(Pod() as pod):
                self._lives[pod.key] = _Life(pod)
                self._tasks.create_task(self._live(self._lives[pod.key]))
            case Deleted(key=uid):
                self._forget(uid)
            case Listed(keys=uids):
                for uid in self._lives.keys() - uids:
                    self._forget(uid)

    def _take_claim(self, change: Change) -> None:
        match change:
            case Updated(ResourceClaim() as claim) if report := attached(claim):
                path = f"{CLAIMS.path(claim.metadata.namespace)}/{claim.metadata.name}/status"
                self._tasks.create_task(self._write("PATCH", path, report))

    def _forget(self, uid: str) -> None:
        if life := self._lives.pop(uid, None):
            self._early.get(life.pod.spec.node_name, {}).pop(uid, None)
            life.gone = True
            life.changed.set()

    def _report(self, node: Node) -> None:
        path = f"{_NODES.path()}/{node.key}/status"
        task = self._tasks.create_task(self._write("PATCH", path, first_report(node, self._release)))
        self._first_reports.add(task)
        task.add_done_callback(self._first_reports.discard)

    async def _live(self, life: _Life) -> None:
        """One task makes all of a pod's writes, so they cannot overtake each other."""
        pod = life.pod
        path = f"{_BOUND_PODS.path(pod.metadata.namespace)}/{pod.metadata.name}"
        while not life.leaving and pod.spec.node_name not in self._nodes:
            self._early[pod.spec.node_name][pod.key] = life.changed
            await life.change()
        started = datetime.now(UTC)
        if not life.leaving:
            await self._write("PATCH", f"{path}/status", pods.running(pod, started))
        completed = await self._run_out(life, started)
        if not (life.gone or life.pod.status.finished):
            # A Job waits for a deleted pod's last phase, too.
            exit_code = 0 if completed else pods.TERMINATED
            await self._write("PATCH", f"{path}/status", pods.ended(pod, started, exit_code))
        while not life.leaving:
            await life.change()
        if not life.gone:
            await self._write("DELETE", path, {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.key}})

    async def _run_out(self, life: _Life, started: datetime) -> bool:
        """Returns whether the pod's time was up before it was deleted."""
        while not life.leaving:
            seconds = self._duration(life.pod)
            left = None if seconds is None else seconds - (datetime.now(UTC) - started).total_seconds()
            if left is not None and left <= 0:
                return True
            await life.change(left)
        return False

    def _duration(self, pod: Pod) -> float | None:
        """None for a pod that runs until it is deleted."""
        text = pod.metadata.annotations.get(RUNS_FOR)
        if text is not None and text not in self._bad_durations:
            try:
                return parse_duration(text)
            except InputError as error:
                self._bad_durations.add(text)
                self._say(f"pod {pod.metadata.key}: ignoring {RUNS_FOR}: {error}")
        return None if pod.spec.restart_policy == "Always" else _DEFAULT_SECONDS

    async def _write(self, method: str, path: str, body: object) -> None:
        try:
            await self._writes.send(method, path, body)
        except ApiError as error:
            has_gone = error.code in (404, 409) or "metadata.uid" in str(error)
            if not has_gone:
                self._say(f"a simulated kubelet cannot write {path}: {error}")
