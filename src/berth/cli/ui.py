"""Serve a read-only dashboard on this machine.

Shows the nodes, the queues, the gangs, and the waiting pods by cause, each with
its explanation. It follows a live cluster, or with -f manifests as you edit them.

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
from pathlib import Path
from typing import TYPE_CHECKING

from berth.cli import inputs
from berth.explain.explainer import Explainer
from berth.model.base import InputError
from berth.simulate.manifests import Manifests, files_at

if TYPE_CHECKING:
    from berth.web.dashboard import Source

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
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        uvloop.run(_serve(_files(args), args.port) if args.filename else _serve_cluster(args))
    return 0


async def _serve(source: "Source", port: int) -> None:
    from berth.web.dashboard import Dashboard

    await Dashboard(source).serve(port, lambda url: print(f"Serving {url} until Ctrl-C.", flush=True))


def _files(args: argparse.Namespace) -> "Source":
    from berth.web.dashboard import Source

    piped = list(inputs.documents_in(["-"])) if "-" in args.filename else []
    paths = [each for each in args.filename if each != "-"]

    def version() -> Hashable:
        files = [file for path in (*paths, args.config, args.queues) if path for file in files_at(Path(path))]
        return tuple((file, _changed_at(file)) for file in files)

    def make() -> Explainer:
        given = inputs.Inputs(args, live=False)
        manifests = Manifests([*inputs.documents_in(paths), *piped])
        return Explainer(manifests, given.setup(manifests))

    return Source(", ".join(args.filename), version, lambda: make)


async def _serve_cluster(args: argparse.Namespace) -> None:
    from berth.live.client.mirror import Mirror
    from berth.live.client.requests import Client, RateLimit
    from berth.web.dashboard import Source

    given = inputs.Inputs(args, live=True)
    assert given.target
    async with Client(given.target, RateLimit()) as client:
        mirror = Mirror(client, given.kinds)

        def read() -> Callable[[], Explainer]:
            snapshot = mirror.snapshot()
            return lambda: Explainer(manifests := Manifests((), snapshot), given.setup(manifests))

        def trouble() -> str:
            return "" if mirror.is_current else "The API server does not answer, so this may be out of date."

        try:
            async with asyncio.TaskGroup() as tasks:
                await mirror.start(tasks)
                await _serve(Source(client.server, lambda: mirror.version, read, trouble), args.port)
        except* InputError as errors:
            raise errors.exceptions[0] from None


def _changed_at(file: Path) -> int | None:
    with contextlib.suppress(OSError):
        return file.stat().st_mtime_ns
    return None


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 65536):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port")
    return int(text)
