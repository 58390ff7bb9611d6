"""What the commands that only look have in common: manifests or a cluster, a configuration, and queues."""

import argparse
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from berth.cli import flags, format_flags, preset_flags, queue_flags
from berth.cli.queue_inputs import QueueInputs
from berth.cli.queue_inputs import queues_at as queues_at
from berth.cli.terminal import note
from berth.config.preset import with_policy
from berth.config.settings import Settings, load_settings
from berth.model.api import ConfigMap
from berth.model.documents import Document, read_stream
from berth.model.features import Features
from berth.simulate.formats import with_formats
from berth.simulate.kinds import CLUSTER_KINDS, EXPLANATION_KINDS
from berth.simulate.manifests import Manifests, Snapshot, documents_at, or_empty_list
from berth.simulate.schedulers import default_settings_for
from berth.simulate.simulation import Setup

if TYPE_CHECKING:
    from berth.live.client.kubeconfig import Target


def add_files(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-f",
        "--filename",
        nargs="+",
        action="extend",
        default=[],
        metavar="PATH",
        help="manifests, in place of a cluster: a file, a folder, or - for standard input",
    )


def add_connection(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kubeconfig", default="", metavar="FILE", help="default: as for kubectl")
    parser.add_argument("--context", default="", metavar="NAME", help="default: the current one")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_connection(parser)
    parser.add_argument("--config", type=Path, metavar="FILE", help="a KubeSchedulerConfiguration")
    parser.add_argument(
        "--scheduler-name",
        type=flags.strings,
        action="extend",
        default=[],
        metavar="NAME",
        help="serve the pods with this schedulerName; may be repeated",
    )
    queue_flags.add_arguments(parser, live=True)
    queue_flags.add_history(parser)
    flags.add_flags(parser, flags.SHARED)
    format_flags.add_arguments(parser)
    preset_flags.add_arguments(parser)
    parser.add_argument("--seed", type=int, default=0, help="breaks ties between equal nodes (default 0)")


def documents_in(paths: Iterable[str]) -> Iterator[Document]:
    for path in paths:
        if path == "-":
            yield from or_empty_list("<stdin>", read_stream("<stdin>", sys.stdin.buffer))
        else:
            yield from documents_at(Path(path))


def settings_in(path: Path | None, scheduler_names: list[str]) -> Settings:
    settings = load_settings(path, scheduler_names)
    for setting in settings.no_effect:
        note(f"{path}: no effect: {setting}")
    if settings.config.extenders:
        note(f"{path}: no effect: extenders (a simulation calls none)")
    return settings


class Inputs:
    """Checks the flags and small files when it is made, before anything large is read."""

    def __init__(self, args: argparse.Namespace, live: bool) -> None:
        self._args = args
        self._settings = settings_in(args.config, args.scheduler_name)
        self._emulation = flags.emulation(args)
        for setting in self._emulation.unfollowed_gates():
            note(f"no effect: {setting}")
        self._noted: Features | None = None
        self._formats = format_flags.formats(args, self._settings)
        self.queues = QueueInputs(args, live, has_other_source=bool(self._formats.queues_from))
        self.kinds = (*with_formats(CLUSTER_KINDS, self._formats), *EXPLANATION_KINDS, *self.queues.kinds)
        self.target: Target | None = None
        if live:
            # Imported here, so that files are read without the network stack.
            from berth.live.client.kubeconfig import find_target

            self.target = find_target(args.kubeconfig, "", args.context)
        elif args.kubeconfig or args.context:
            note(f"no effect: --{'context' if args.context else 'kubeconfig'} (only files are read)")

    def read(self, paths: Iterable[str], recorded: Snapshot | None = None) -> Manifests:
        return Manifests(documents_in(paths), recorded or self._snapshot())

    def setup(
        self, manifests: Manifests, guesses_schedulers: bool = True, wants_history: bool = False
    ) -> Setup:
        args = self._args
        guess = guesses_schedulers and not (args.config or args.scheduler_name)
        queues = self.queues.config(found := manifests.of(ConfigMap), manifests.unreadable)
        wants_history = wants_history or bool(queues and queues.orders_by_past_use)
        return Setup(
            with_policy(
                default_settings_for(manifests) if guess else self._settings, preset_flags.policy(args)
            ),
            queues,
            queue_flags.exempt_namespaces(args),
            args.seed,
            time.time() if manifests.is_live else 0,
            args.reserve_after,
            self._features(manifests.server_minor),
            self._formats,
            self.queues.history(found, manifests.unreadable, wants_history),
        )

    def _features(self, server_minor: int | None) -> Features:
        """What there is to say about them is said once, though the dashboard asks again and again."""
        features = self._emulation.features(server_minor)
        if features != self._noted:
            self._noted = features
            if self.target and not (server_minor or self._emulation.minor):
                note(f"the cluster did not tell its version; deciding as {features.release}")
            if caveat := self._emulation.caveat(server_minor):
                note(caveat)
            for setting in self._settings.no_effect_under(features):
                note(f"{self._args.config}: no effect: {setting}")
        return features

    def _snapshot(self) -> Snapshot | None:
        if self.target is None:
            return None
        from berth.live.client.snapshot import read_cluster

        return read_cluster(self.target, self.kinds)
