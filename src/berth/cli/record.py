"""Record a cluster's pods and nodes, to replay them.

Only lists and watches, so it works beside any scheduler. It keeps what scheduling
reads, and no environment, command or secret. Run it again with the same file to go
on where it stopped.

examples:
  berth record week.berth --for 7d
  berth simulate week.berth --preset gpu --report week.html
  berth record report.berth --anonymize --from week.berth
"""

import argparse
import contextlib
import math
import re
import shlex
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from berth import __version__
from berth.cli import inputs, queue_flags
from berth.cli.recordings import read_recording
from berth.cli.terminal import note
from berth.model.api import ConfigMap
from berth.model.base import InputError
from berth.model.kinds import NO_RIGHTS, Kind, config_map_kind
from berth.model.quantity import parse_duration
from berth.model.words import counted, duration
from berth.recording import kept, lines
from berth.recording.anonymize import Names, Pseudonyms
from berth.recording.copying import anonymized
from berth.recording.files import Appender, WriteError
from berth.recording.queue_file import queue_file_at
from berth.recording.recorder import Recorder

if TYPE_CHECKING:
    from berth.live.client.kubeconfig import Target
    from berth.recording.watch import Session

_CANNOT_WRITE = 1
# Away from a terminal, progress is shown ever less often, down to once an hour.
_FIRST_SECONDS, _MOST_SECONDS = 10, 3600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="the recording, new or to be continued")
    parser.add_argument(
        "--for",
        dest="seconds",
        type=_length,
        metavar="DURATION",
        help="such as 7d or 90m (default: to Ctrl-C)",
    )
    parser.add_argument("--anonymize", action="store_true", help="replace names and the values of labels")
    parser.add_argument(
        "--from", dest="source", type=Path, metavar="FILE", help="with --anonymize: copy this recording"
    )
    inputs.add_connection(parser)
    queue_flags.add_source(parser, live=True)


def execute(args: argparse.Namespace) -> int:
    queues = None
    if args.queues:
        inputs.queues_at(args.queues)
        queues = queue_file_at(args.queues)
    try:
        if args.source:
            _copy(args, queues)
        else:
            _record(args, queues)
    except WriteError as error:
        note(f"{error}. What was written before is whole, and the same command goes on from there")
        return _CANNOT_WRITE
    return 0


def _copy(args: argparse.Namespace, queues: ConfigMap | None) -> None:
    if not args.anonymize or args.seconds or args.queues_configmap:
        raise InputError("--from needs --anonymize, and goes with neither --for nor --queues-configmap")
    if args.file.exists():
        raise InputError(f"{args.file}: exists already")
    with contextlib.ExitStack() as stack:
        recording = read_recording(args.source, stack)
        file = stack.enter_context(Appender(args.file))
        try:
            file.write(anonymized(recording, queues))
        except WriteError as error:
            args.file.unlink()
            raise InputError(str(error)) from None
    note(f"wrote {args.file}")


def _record(args: argparse.Namespace, queues: ConfigMap | None) -> None:
    # Imported here, so that the other commands start without the network stack.
    import uvloop

    from berth.live import logs
    from berth.live.client.kubeconfig import find_target

    target = find_target(args.kubeconfig, "", args.context)
    # Each kind that a cluster does not serve would get a line.
    logs.configure("text", -1)
    kinds = (*kept.KINDS, *([config_map_kind(args.queues_configmap)] if args.queues_configmap else []))
    with Appender(args.file) as file:
        if file.dropped:
            note(f"{file.path}: dropped its last {file.dropped:,} bytes, which were not written whole")
        earlier = next(file.reader.lines(), None)
        earlier = earlier if isinstance(earlier, lines.Started) else None
        names = _names(args, earlier, target, kinds, queues)
        recorder = Recorder(names)
        for line in file.reader.lines():
            recorder.recall(line)
        uvloop.run(_follow(args, target, kinds, queues, file, recorder, earlier, names))
    note(f"{file.path} has {_contents(recorder, file)}")
    if recorder.is_synced:
        note(
            f"replay it with: berth simulate {shlex.quote(str(file.path))} --preset gpu --report report.html"
        )


def _names(
    args: argparse.Namespace,
    earlier: lines.Started | None,
    target: "Target",
    kinds: tuple[Kind, ...],
    queues: ConfigMap | None,
) -> Names:
    from berth.live.client.snapshot import read_cluster

    if earlier and bool(earlier.anonymized) != args.anonymize:
        raise InputError(
            f"{args.file}: was begun with{'out' * args.anonymize} --anonymize, and must go on so"
        )
    if not args.anonymize:
        return Names()
    path = args.file.with_name(f"{args.file.name}.key")
    if earlier or path.exists():
        names = Pseudonyms.load(path)
    else:
        found = read_cluster(target, (*kinds, kept.ALL_PODS)).objects
        names = Pseudonyms.for_cluster(map(kept.kept_of, [*filter(None, [queues]), *found]))
        names.save(path)
    if earlier and earlier.anonymized != names.digest:
        raise InputError(f"{path}: is not the key with which {args.file} was begun")
    note(f"keep {path} to yourself: it has the real names, and only berth record needs it")
    return names


async def _follow(
    args: argparse.Namespace,
    target: "Target",
    kinds: tuple[Kind, ...],
    queues: ConfigMap | None,
    file: Appender,
    recorder: Recorder,
    earlier: lines.Started | None,
    names: Names,
) -> None:
    from berth.live.client.requests import Client, RateLimit
    from berth.recording.watch import Session, identify

    async with Client(target, RateLimit(), may_write=lambda: False) as client:
        cluster = await identify(client)
        if earlier and earlier.cluster and cluster and earlier.cluster != cluster:
            raise InputError(f"{file.path}: is a recording of another cluster than {client.server}")
        now = time.time()
        recorder.note(lines.Started(now, lines.FORMAT, lines.VERSION, __version__, cluster, names.digest))
        if queues:
            text = msgspec.Raw(lines.encode(names.of(queues)))
            recorder.note(lines.Stored(now, kept.resource_of(kept.QUEUE_FILE), text))
        if not earlier:
            file.write(recorder.drain())
        session = Session(client, kinds, recorder, file)
        progress = _Progress(session, recorder, file, args.seconds or math.inf)
        try:
            await session.run(args.seconds or math.inf, progress.show)
        except* WriteError as errors:
            raise errors.exceptions[0] from None
        finally:
            progress.clear()


class _Progress:
    def __init__(self, session: "Session", recorder: Recorder, file: Appender, seconds: float) -> None:
        self._session, self._recorder, self._file = session, recorder, file
        self._planned = f" of {duration(seconds)}" if seconds < math.inf else ""
        self._on_terminal = sys.stderr.isatty()
        self._began: float | None = None
        self._due = float(_FIRST_SECONDS)

    def show(self) -> None:
        if self._began is None:
            self._began = time.time()
            self._greet()
        elapsed = time.time() - self._began
        state = "Recording" if self._session.is_connected else "Reconnecting"
        line = f"{state}: {duration(int(elapsed))}{self._planned}; {_contents(self._recorder, self._file)}"
        if self._on_terminal:
            print(f"\x1b[K{line}", end="\r", file=sys.stderr, flush=True)
        elif elapsed >= self._due:
            self._due = elapsed + min(elapsed, _MOST_SECONDS)
            print(line, file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._on_terminal:
            print("\x1b[K", end="", file=sys.stderr, flush=True)

    def _greet(self) -> None:
        unreadable, recorder = self._session.unreadable, self._recorder
        if missing := [resource for resource, why in unreadable.items() if why.startswith(NO_RIGHTS)]:
            note(f"going on without {', '.join(missing)}, which this user may not list and watch")
        there = f"{counted(recorder.nodes, 'node')} and {counted(recorder.pods, 'pod')}"
        note(f"recording {there} to {self._file.path}; Ctrl-C stops")


def _contents(recorder: Recorder, file: Appender) -> str:
    size = f"{file.size / 1e6:,.1f} MB" if file.size >= 1e5 else f"{file.size / 1e3:.0f} kB"
    return f"{counted(recorder.arrivals, 'pod')} and {counted(recorder.gaps, 'gap')}, in {size}"


def _length(text: str) -> float:
    """As Go writes a duration, or with weeks and days in front."""
    parts = re.fullmatch(r"(?:([0-9]{1,4})w)?(?:([0-9]{1,5}(?:\.[0-9]+)?)d)?(.*)", text, re.DOTALL)
    assert parts
    with contextlib.suppress(InputError):
        if (
            seconds := (7 * int(parts[1] or 0) + float(parts[2] or 0)) * 86400
            + parse_duration(parts[3] or "0")
        ) > 0:
            return seconds
    raise argparse.ArgumentTypeError(f"{text!r} is not a duration above 0, such as 7d, 12h or 1m30s")
