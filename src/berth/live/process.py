"""The life of `berth run`: start, signals, and a clean stop."""

import asyncio
import contextlib
import gc
import re
import signal
from dataclasses import dataclass

import msgspec

from berth import __version__
from berth.engine.queue import Timing
from berth.framework.profile import Profile
from berth.live import logs
from berth.live.client import ApiError, Client, RateLimit
from berth.live.driver import Driver
from berth.live.dump import compare_and_dump
from berth.live.kubeconfig import Target
from berth.live.queue_source import QueueOptions
from berth.live.server import Checks, ServingOptions, serving
from berth.model.base import Wire

SUPPORTED_VERSION = "1.34"
# Within the 30 s that a pod gets by default between SIGTERM and SIGKILL.
_DRAIN_SECONDS = 20


@dataclass(frozen=True)
class RunOptions:
    target: Target
    limit: RateLimit
    profiles: tuple[Profile, ...]
    timing: Timing
    serving: ServingOptions
    queues: QueueOptions | None
    pause_image: str


class _Version(Wire):
    git_version: str = ""


async def run(options: RunOptions) -> None:
    """Returns after SIGTERM or SIGINT. Any task that fails ends the whole process."""
    stop, dump, loop = asyncio.Event(), asyncio.Event(), asyncio.get_running_loop()
    for number, event in ((signal.SIGTERM, stop), (signal.SIGINT, stop), (signal.SIGUSR2, dump)):
        loop.add_signal_handler(number, event.set)
    names = [profile.name for profile in options.profiles]
    logs.info(0, "Starting Berth", version=__version__, server=options.target.cluster.server, profiles=names)
    # Loading a large cluster would otherwise spend much of its time in the collector.
    gc.set_threshold(50_000, 20, 100)
    async with Client(options.target, options.limit) as client:
        driver = Driver(client, options.profiles, options.timing, options.queues, options.pause_image)

        def readiness() -> Checks:
            return {
                "sched-handler-sync": all(watcher.listed.is_set() for watcher in driver.watchers),
                "watches": all(watcher.current for watcher in driver.watchers),
                "shutdown": not stop.is_set(),
            }

        async with serving(options.serving, driver.metrics.registry, readiness), asyncio.TaskGroup() as group:
            work = [driver.decide(), _check_version(client), _dump_when_asked(dump, driver, client)]
            work += [watcher.follow(driver.deliver) for watcher in driver.watchers]
            work += [driver.queue_source.follow()] if driver.queue_source else []
            deciding, *others = [group.create_task(each) for each in work]
            await stop.wait()
            deciding.cancel()
            await _drain(driver)
            for task in others:
                task.cancel()


async def _drain(driver: Driver) -> None:
    dispatcher = driver.writer.dispatcher
    logs.info(0, "Stopping", writes=sum(dispatcher.outstanding))
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(dispatcher.drain(), _DRAIN_SECONDS)
    if unsent := sum(dispatcher.outstanding):
        logs.warning("Stopping with writes unsent", writes=unsent)
    dispatcher.abandon()


async def _dump_when_asked(asked: asyncio.Event, driver: Driver, client: Client) -> None:
    while await asked.wait():
        asked.clear()
        await compare_and_dump(driver.scheduler, client)


async def _check_version(client: Client) -> None:
    while True:
        try:
            version = msgspec.json.decode(await client.request("GET", "/version"), type=_Version).git_version
            break
        except (ApiError, msgspec.DecodeError):
            # The watches are already saying what is wrong.
            await asyncio.sleep(5)
    if not is_supported(version):
        logs.warning(
            "This Kubernetes version is not supported; its own scheduler may decide differently",
            version=version,
            supported=SUPPORTED_VERSION,
        )


def is_supported(version: str) -> bool:
    return re.match(rf"v{re.escape(SUPPORTED_VERSION)}\b", version) is not None
