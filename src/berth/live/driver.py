"""Connects the core to the watches and the writer."""

import asyncio
import contextlib
import math
import random
import time
from collections.abc import Sequence

from berth.config.settings import Settings
from berth.dialects.catalog import kinds_for
from berth.dialects.formats import Formats
from berth.dialects.translator import Translator
from berth.engine.actions import Action, ShowDemand
from berth.engine.changes import Change, Deleted, FeaturesSet, Listed, Updated
from berth.engine.scheduler import Scheduler
from berth.engine.timing import Timing
from berth.live import logs
from berth.live.client.discovery import ServerRelease
from berth.live.client.requests import Client
from berth.live.client.watches import Watcher
from berth.live.provisioning.provisioner import Provisioner
from berth.live.queue_source import QueueOptions, QueueSource
from berth.live.serving.gang_metrics import GangMetrics
from berth.live.serving.metrics import Metrics
from berth.live.serving.queue_metrics import QueueMetrics
from berth.live.writer.extenders import Extenders
from berth.live.writer.gang_status import DialectWriter
from berth.live.writer.writer import Writer
from berth.model import api
from berth.model.base import InputError
from berth.model.features import Emulation
from berth.model.gangs import is_pause_pod
from berth.model.kinds import KINDS, NODES, PODS
from berth.model.shape import DEFAULT_SCHEDULER
from berth.quota.ledger import Ledger

# How long the core may decide before watches and writes get their turn.
_SLICE_SECONDS = 0.005
_TIDY_SECONDS = 5


class Driver:
    def __init__(
        self,
        client: Client,
        settings: Settings,
        emulation: Emulation,
        timing: Timing,
        queues: QueueOptions | None,
        formats: Formats,
        pause_image: str,
        provisioning_class: str,
    ) -> None:
        ledger = Ledger(queues.exempt_namespaces) if queues else None
        profiles, seed = settings.profiles, random.getrandbits(64)
        self.scheduler = Scheduler(profiles, timing, seed, time.perf_counter, ledger, policy=settings.policy)
        self._settings, self._emulation = settings, emulation
        self._release = ServerRelease(client, self._follow_release)
        self.view, self._translator = self.scheduler.view, Translator(self.scheduler, formats)
        self.metrics = Metrics(self.view)
        self.watchers = [Watcher(client, kind) for kind in (*KINDS, *kinds_for(formats))]
        self.queue_source = (
            QueueSource(client, queues, ledger, self.deliver, self.now) if queues and ledger else None
        )
        if self.queue_source:
            self.metrics.registry.register(QueueMetrics(self.queue_source, self.view.line))
        self.extenders = Extenders(client, profiles[0].extenders, self.watchers[KINDS.index(NODES)])
        self._provisioner = Provisioner(client, self.view, provisioning_class) if provisioning_class else None
        self.deciding = False
        self._wake = asyncio.Event()
        self.writer = Writer(
            client,
            {each.kind.type: each for each in self.watchers},
            self.metrics,
            self.deliver,
            self._wake.set,
            pause_image,
            self.extenders,
        )
        self.metrics.registry.register(GangMetrics(self.view))
        self._dialect_writer = DialectWriter(client, self.writer.dispatcher, self._translator, self.watchers)
        self._epoch = time.time() - time.monotonic()
        self._bad_objects = logs.Recurring("Skipping an object that cannot be used")

    def now(self) -> float:
        """The time of day, from a clock that is never set back."""
        return self._epoch + time.monotonic()

    def deliver(self, change: Change) -> None:
        if self._provisioner:
            self._provisioner.take(change)
        match change:
            case Updated(api.Pod() as pod) if pod.spec.node_name:
                self.writer.forget(pod.key)
            case Updated(api.Pod() as pod) if is_pause_pod(pod):
                if (pod.spec.scheduler_name or DEFAULT_SCHEDULER) in self.view.profiles:
                    self.writer.pause_pods.seen(pod)
            case Deleted(api.Pod, uid):
                self.writer.forget(uid)
                self.writer.pause_pods.gone(uid)
            case Listed(api.Pod, uids):
                self.writer.pause_pods.keep_only(uids)
        try:
            actions = self._translator.apply(change, self.now())
        except InputError as error:
            self._bad_objects.happened(object=_subject(change), err=str(error))
        except Exception as fault:
            logs.error("Cannot apply a change", fault, object=_subject(change))
        else:
            self._perform(actions)
        self._wake.set()

    def _perform(self, actions: Sequence[Action]) -> None:
        if not actions:
            return
        self._translator.note(actions)
        if self._provisioner and self._provisioner.is_available:
            # Beside a request for the same nodes, pause pods would have them bought twice.
            actions = [ShowDemand(each.gang) if isinstance(each, ShowDemand) else each for each in actions]
        self.writer.perform(actions)

    async def follow(self) -> None:
        """The release comes first, since it says how pods are counted."""
        self.deliver(FeaturesSet(self._emulation.features()))
        await self._release.check()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._release.follow())
            for watcher in self.watchers:
                group.create_task(watcher.follow(self.deliver))
            if self._provisioner:
                group.create_task(self._provisioner.watcher.follow(self._provisioner.take))
            if self.queue_source:
                group.create_task(self.queue_source.follow())

    def _follow_release(self) -> None:
        minor, before = self._release.minor, self.view.cluster.features
        features = self._emulation.features(minor)
        self.deliver(FeaturesSet(features))
        if features.shaping != before.shaping:
            self.watchers[KINDS.index(PODS)].list_again()
        logs.info(
            0,
            "Following a release's rules",
            rules=features.release,
            server=f"1.{minor}" if minor else "unknown",
        )
        if caveat := self._emulation.caveat(minor):
            logs.warning(
                "This Kubernetes version is not supported; its own scheduler may decide differently",
                why=caveat,
            )
        for setting in self._settings.no_effect_under(features):
            logs.warning("Setting has no effect", setting=setting)

    async def stand_by(self, elected: asyncio.Event) -> None:
        """Keeps warm until this process is the leader, and then reads whatever the last one wrote."""
        while not elected.is_set():
            self.scheduler.stand_by(self.now())
            with contextlib.suppress(TimeoutError):
                # Not `wait_for`, which in Python 3.11 can swallow a cancellation.
                async with asyncio.timeout(_TIDY_SECONDS):
                    await elected.wait()
        await asyncio.gather(*[watcher.catch_up() for watcher in self.watchers])

    async def listed(self) -> None:
        for watcher in self.watchers:
            await watcher.listed.wait()
        if self._provisioner:
            await self._provisioner.watcher.listed.wait()
        if self.queue_source:
            await self.queue_source.tried.wait()

    async def decide(self) -> None:
        await self.listed()
        if self._release.minor is None:
            # The server may have been down at the start.
            await self._release.check()
        if self._release.minor is None:
            logs.warning("Cannot read the server's version", err=self._release.trouble)
            self._follow_release()
        if self.queue_source:
            await self.queue_source.history.restore()
        self.deciding = True
        self.writer.pause_pods.start()
        logs.info(
            0,
            "Scheduling",
            nodes=self.view.cluster.nodes.count,
            pending=self.view.unbound,
        )
        async with asyncio.TaskGroup() as group:
            group.create_task(self._dialect_writer.keep(self.now))
            if self._provisioner:
                group.create_task(self._provisioner.run())
            await self._decide_for_ever()

    async def _decide_for_ever(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            self._wake.clear()
            self.writer.dispatcher.hold_back(has_more := self._decide_for_a_slice())
            if has_more:
                await asyncio.sleep(0)
                continue
            due = self.scheduler.next_due() if self.writer.has_room else math.inf
            alarm = loop.call_later(max(due - self.now(), 0.001), self._wake.set) if due < math.inf else None
            await self._wake.wait()
            if alarm:
                alarm.cancel()

    def _decide_for_a_slice(self) -> bool:
        """Returns whether time ran out before the work did."""
        began = time.perf_counter()
        deadline = began + _SLICE_SECONDS
        while self.writer.has_room and (decision := self.scheduler.step(self.now())):
            self.metrics.decided(decision, time.perf_counter() - began)
            if decision.fault:
                logs.error("Internal error while scheduling a pod", decision.fault)
            self._perform(decision.actions)
            if (began := time.perf_counter()) > deadline:
                return True
        return False


def _subject(change: Change) -> str:
    if isinstance(change, Updated):
        return f"{type(change.object).__name__} {change.object.metadata.key}"
    return type(change).__name__
