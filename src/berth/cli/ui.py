"""Serve a read-only dashboard on this machine.

Shows the GPUs, nodes, queues and gangs, and the waiting work in order, each pod
with its explanation. It follows a live cluster, or with -f manifests as you
edit them.

examples:
  berth ui
  berth ui --context prod --queues-configmap yunikorn/yunikorn-configs
  berth ui -f cluster/ --queues queues.yaml --port 0
"""

import argparse
import asyncio
import contextlib
import signal
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from berth.cli import inputs
from berth.model.base import InputError
from berth.simulate.manifests import Manifests, files_at
from berth.simulate.simulation import Setup

if TYPE_CHECKING:
    from berth.web.dashboard.server import Source

_PORT = 8237


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=_port, default=_PORT, help=f"0 for any free one (default {_PORT})")
    inputs.add_files(parser)
    inputs.add_arguments(parser)


def execute(args: argparse.Namespace) -> int:
    # Imported here, so that the other commands start without the network stack.
    import uvloop

    from berth.live import logs

    logs.configure("text", -1)
    # A shell starts a background job with SIGINT ignored.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        uvloop.run(_serve(_files(args), args.port) if args.filename else _serve_cluster(args))
    return 0


async def _serve(source: "Source", port: int) -> None:
    from berth.web.dashboard.server import Dashboard

    await Dashboard(source).serve(port, lambda url: print(f"Serving {url} until Ctrl-C.", flush=True))


def _files(args: argparse.Namespace) -> "Source":
    from berth.web.dashboard.server import Source

    piped = list(inputs.documents_in(["-"])) if "-" in args.filename else []
    paths = [each for each in args.filename if each != "-"]

    def read() -> tuple[Manifests, Setup]:
        given = inputs.Inputs(args, live=False)
        manifests = Manifests([*inputs.documents_in(paths), *piped])
        return manifests, given.setup(manifests)

    return Source(", ".join(args.filename), partial(_version, *paths, args.config, args.queues), lambda: read)


async def _serve_cluster(args: argparse.Namespace) -> None:
    from berth.live.client.mirror import Mirror
    from berth.live.client.requests import Client, RateLimit
    from berth.web.dashboard.finished import FINISHED_PODS
    from berth.web.dashboard.heartbeat import Heartbeat
    from berth.web.dashboard.server import Source

    settings_version = partial(_version, args.config, args.queues)

    @lru_cache(maxsize=1)
    def inputs_at(_: Hashable) -> inputs.Inputs:
        return inputs.Inputs(args, live=True)

    first = inputs_at(settings_version())
    assert first.target
    async with Client(first.target, RateLimit()) as client:
        mirror = Mirror(client, [*first.kinds, FINISHED_PODS])
        heartbeat = Heartbeat(client, mirror)

        def read() -> Callable[[], tuple[Manifests, Setup]]:
            snapshot, given = mirror.snapshot(), inputs_at(settings_version())
            return lambda: (manifests := Manifests((), snapshot), given.setup(manifests))

        def version() -> Hashable:
            return mirror.version, settings_version()

        source = Source(client.server, version, read, heartbeat.trouble, lambda: heartbeat.heard_at)
        try:
            async with asyncio.TaskGroup() as tasks:
                await mirror.start(tasks)
                tasks.create_task(heartbeat.follow())
                await _serve(source, args.port)
        except* InputError as errors:
            raise errors.exceptions[0] from None


def _version(*paths: Path | str | None) -> Hashable:
    return tuple((file, _changed_at(file)) for path in paths if path for file in files_at(Path(path)))


def _changed_at(file: Path) -> int | None:
    with contextlib.suppress(OSError):
        return file.stat().st_mtime_ns
    return None


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 65536):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port")
    return int(text)
