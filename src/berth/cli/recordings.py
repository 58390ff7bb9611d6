"""Finds the recording among a simulation's paths, reads it, and sets up its replays."""

import argparse
import io
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from berth.cli import flags
from berth.cli.inputs import Inputs
from berth.cli.progress import counting
from berth.config.preset import with_policy
from berth.config.settings import load_settings
from berth.model.api import ConfigMap
from berth.model.base import InputError
from berth.model.shape import DEFAULT_SCHEDULER
from berth.recording.files import HEAD, Reader, is_recording
from berth.recording.other_nodes import on_nodes_of
from berth.recording.playback import AsRecorded, Playback
from berth.recording.recording import Recording
from berth.simulate.manifests import Manifests, Snapshot, files_at
from berth.simulate.simulation import Setup

_SUFFIX = ".berth"


def find_recording(paths: Sequence[str]) -> tuple[Path | None, list[str]]:
    """Also returns the paths that hold manifests. A file is told by its content, whatever its name."""
    found, others = list[Path](), list[str]()
    for given in paths:
        path = Path(given)
        inside = [each for each in sorted(path.glob(f"[!.]*{_SUFFIX}")) if _is_recording(each)]
        found += [path] if (is_one := _is_recording(path)) else inside
        if not (is_one or (inside and not files_at(path))):
            others.append(given)
    if len(found) > 1:
        raise InputError(f"{found[0]} and {found[1]} are both recordings, and a replay takes one")
    return (found[0] if found else None), others


def read_recording(path: Path, stack: ExitStack) -> Recording:
    """It can be replayed until the stack closes."""
    stream: BinaryIO
    name = "<stdin>" if path == Path("-") else str(path)
    try:
        if not _is_recording(path):
            path.stat()
            raise InputError(f"{name}: is not a file that berth record wrote")
        if path == Path("-"):
            # It is read more than once.
            stream = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(sys.stdin.buffer, stream)
            stream.flush()
        else:
            stream = stack.enter_context(path.open("rb"))
        with counting("Reading") as advance:
            recording = Recording(Reader(name, stream), advance)
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from None
    stack.callback(recording.fates.close)
    return recording


def start_of(recording: Recording, given: Inputs) -> Snapshot:
    """With --from-cluster, the work is the recording's and the nodes are the cluster's."""
    if given.target is None:
        return recording.snapshot
    if recording.is_anonymized:
        raise InputError(f"--from-cluster: {recording.name} is anonymized, so its labels match no cluster's")
    cluster = given.read([])
    snapshot = on_nodes_of(cluster, recording.snapshot)
    snapshot.objects += cluster.of(ConfigMap)
    return snapshot


def setup_for(recording: Recording, setup: Setup, args: argparse.Namespace) -> Setup:
    """Unless flags say otherwise, Berth takes the place of every scheduler, and has the recorded queues."""
    if not (args.config or args.scheduler_name):
        settings = load_settings(None, list(dict.fromkeys([*recording.schedulers, DEFAULT_SCHEDULER])))
        setup = replace(setup, settings=with_policy(settings, setup.settings.policy))
    has_queues = setup.queues or setup.formats.queues_from
    return replace(setup, now=recording.began, queues=setup.queues if has_queues else recording.queues)


def playbacks(
    recording: Recording, manifests: Manifests, setups: Mapping[str, Setup], args: argparse.Namespace
) -> dict[str, Playback]:
    """By name, after what really happened. That has none of the what-ifs, and the first setup's queues."""
    rules, first = flags.emulation(args).features, next(iter(setups.values()))
    plain = replace(first, settings=load_settings(None, [each.name for each in first.settings.profiles]))
    recorded = AsRecorded(recording, Manifests((), recording.snapshot), plain, rules)
    return {"the recording": recorded} | {
        name: Playback(recording, manifests, each, rules, args.from_cluster) for name, each in setups.items()
    }


def _is_recording(path: Path) -> bool:
    if path == Path("-"):
        stdin = sys.stdin.buffer
        return isinstance(stdin, io.BufferedReader) and is_recording(stdin.peek(HEAD))
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as stream:
                return is_recording(stream.read(HEAD))
    return False
