"""The life of `berth run`: start, signals, and a clean stop."""

import asyncio
import contextlib
import gc
import signal
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from berth import __version__
from berth.config.election import Election
from berth.config.settings import Settings
from berth.dialects.formats import Formats
from berth.engine.timing import Timing
from berth.framework.policy import Policy
from berth.live import logs
from berth.live.client.kubeconfig import Target
from berth.live.client.requests import ApiError, Client, RateLimit
from berth.live.driver import Driver
from berth.live.dump import compare_and_dump
from berth.live.election.leadership import Leadership
from berth.live.queue_source import QueueOptions
from berth.live.rights import report_missing_rights
from berth.live.serving.health import Checks, Health
from berth.live.serving.pod_metrics import resource_metrics
from berth.live.serving.server import Pages, ServingOptions, serve
from berth.model.base import InputError
from berth.model.features import Emulation

# Within the 30 s that a pod gets by default between SIGTERM and SIGKILL.
_DRAIN_SECONDS = 20
# While a successor waits for the lease, statuses and Events get no longer than this.
_HANDOVER_SECONDS = 1


@dataclass(frozen=True)
class RunOptions:
    target: Target
    limit: RateLimit
    settings: Settings
    emulation: Emulation
    timing: Timing
    serving: ServingOptions
    queues: QueueOptions | None
    formats: Formats
    pause_image: str
    #: Empty unless gangs are to ask for their nodes.
    provisioning_class: str
    election: Election | None
    #: A standby keeps no caches.
    delays_watching: bool
    configz: bytes


async def run(options: RunOptions) -> None:
    """Returns after SIGTERM or SIGINT. Any task that fails ends the whole process."""
    stop, dump, loop = asyncio.Event(), asyncio.Event(), asyncio.get_running_loop()
    for number, event in ((signal.SIGTERM, stop), (signal.SIGINT, stop), (signal.SIGUSR2, dump)):
        loop.add_signal_handler(number, event.set)
    loop.set_exception_handler(_unless_already_closed)
    names = [profile.name for profile in options.settings.profiles]
    logs.info(0, "Starting Berth", version=__version__, server=options.target.cluster.server, profiles=names)
    # Loading a large cluster would otherwise spend much of its time in the collector.
    gc.set_threshold(50_000, 20, 100)
    leadership = Leadership(options.target, options.election) if options.election else None
    async with Client(
        options.target, options.limit, leadership.is_held if leadership else lambda: True
    ) as client:
        driver = Driver(
            client,
            options.settings,
            options.emulation,
            options.timing,
            options.queues,
            options.formats,
            options.pause_image,
            options.provisioning_class,
        )
        listening = asyncio.Event()
        try:
            async with driver.extenders, asyncio.TaskGroup() as group:
                server = group.create_task(
                    serve(options.serving, _pages(options, driver, leadership, stop), listening)
                )
                await listening.wait()
                work = [
                    _lead(driver, leadership, options.delays_watching),
                    _follow(driver, leadership if options.delays_watching else None),
                    _check_rights(client, options.settings.policy),
                    _dump_when_asked(dump, driver, client),
                ]
                deciding, *others = [group.create_task(each) for each in work]
                await stop.wait()
                deciding.cancel()
                settled = await _drain(driver, _HANDOVER_SECONDS if leadership else _DRAIN_SECONDS)
                if driver.queue_source:
                    await driver.queue_source.history.save(within=_HANDOVER_SECONDS)
                if leadership:
                    # While a write may still land, the next leader must wait the lease out.
                    await leadership.stop(release=settled)
                for task in (server, *others):
                    task.cancel()
        except* InputError as errors:
            raise _first(errors) from None


def _unless_already_closed(loop: asyncio.AbstractEventLoop, context: dict[str, object]) -> None:
    """uvloop reports a fault when a TLS connection that has been given up still had data to read."""
    if "the handler is closed" not in str(context.get("exception")):
        loop.default_exception_handler(context)


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _pages(options: RunOptions, driver: Driver, leadership: Leadership | None, stop: asyncio.Event) -> Pages:
    def readiness() -> Checks:
        dormant = options.delays_watching and leadership is not None and not leadership.won.is_set()
        return {
            "sched-handler-sync": dormant or all(watcher.listed.is_set() for watcher in driver.watchers),
            "watches": dormant or all(watcher.current for watcher in driver.watchers),
            "shutdown": not stop.is_set(),
        } | ({"leaderElection": leadership.reachable} if leadership else {})

    def resources() -> Iterator[str]:
        # Only the leader reports them, so that sums over replicas are right.
        return resource_metrics(driver.view) if driver.deciding else iter(())

    if leadership:
        driver.metrics.follow_leadership(leadership.election.name, leadership.is_held)
    return Pages(Health(readiness), driver.metrics.registry, resources, options.configz)


async def _follow(driver: Driver, only_once: Leadership | None) -> None:
    if only_once:
        await only_once.won.wait()
    await driver.follow()


async def _lead(driver: Driver, leadership: Leadership | None, delays_watching: bool) -> None:
    if leadership:
        if not delays_watching:
            # A replica that cannot read the cluster must not keep the lease from one that can.
            await driver.listed()
        leadership.start()
        await driver.stand_by(leadership.won)
    await driver.decide()


async def _drain(driver: Driver, for_lesser_writes: float) -> bool:
    """Returns whether every binding and eviction has ended."""
    dispatcher = driver.writer.dispatcher
    logs.info(0, "Stopping", writes=sum(dispatcher.outstanding))
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_DRAIN_SECONDS):
            await dispatcher.settled.wait()
            await asyncio.wait_for(dispatcher.idle.wait(), for_lesser_writes)
    if unsent := sum(dispatcher.outstanding):
        logs.warning("Stopping with writes unsent", writes=unsent)
    dispatcher.abandon()
    return dispatcher.settled.is_set()


async def _dump_when_asked(asked: asyncio.Event, driver: Driver, client: Client) -> None:
    while await asked.wait():
        asked.clear()
        await compare_and_dump(driver.scheduler, client)


async def _check_rights(client: Client, policy: Policy) -> None:
    while True:
        try:
            return await report_missing_rights(client, policy)
        except (ApiError, msgspec.DecodeError):
            # The watches are already saying what is wrong.
            await asyncio.sleep(5)
