"""Show the quota queues, with their usage, limits and waiting pods.

Looks at a live cluster, with read rights only, or with -f at manifests. Nothing
is scheduled; for that, use berth simulate --queues.

examples:
  berth queues                          by the ConfigMap yunikorn/yunikorn-configs
  berth queues --queues queues.yaml -f cluster/
  berth queues --check queues.yaml
"""

import argparse
import sys
from pathlib import Path

import msgspec

from berth.cli import flags, inputs, queue_flags
from berth.cli.terminal import note, printable
from berth.config.settings import load_settings
from berth.dialects.translator import Translator
from berth.dialects.yunikorn.config import load_queues, queues_in
from berth.engine.changes import QueuesConfigured, Updated
from berth.engine.scheduler import Scheduler
from berth.engine.timing import Timing
from berth.model import api
from berth.model.api import ConfigMap
from berth.model.base import InputError
from berth.model.kinds import KIND_OF, PODS, config_map_kind
from berth.model.queues import QueueConfig
from berth.model.shape import DEFAULT_SCHEDULER
from berth.model.words import counted
from berth.quota.ledger import Ledger
from berth.quota.survey import survey, unsigned_warning
from berth.simulate.loading import Loader
from berth.simulate.manifests import Manifests
from berth.simulate.simulation import Setup, Simulation

_CONFIG_MAP = "yunikorn/yunikorn-configs"
_SCHEDULERS = [DEFAULT_SCHEDULER, "yunikorn", "berth"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--check", type=Path, metavar="FILE", help="only check a queue file")
    queue_flags.add_arguments(parser, live=True)
    inputs.add_files(parser)
    inputs.add_connection(parser)
    parser.add_argument(
        "--scheduler-name",
        type=flags.strings,
        action="extend",
        metavar="NAME",
        help=f"count the pods with this schedulerName; may be repeated (default {', '.join(_SCHEDULERS)})",
    )
    parser.add_argument("-o", "--output", choices=("table", "json"), default="table")


def execute(args: argparse.Namespace) -> int:
    # Imported here, since rich is slow to load and `berth run` has no use for it.
    from berth.cli.queue_table import print_queues, queues_as_objects

    if args.check:
        config = load_queues(args.check)
        _note_idle(config)
        if args.output != "table":
            note(f"no effect: -o {args.output} (--check only says whether the file is valid)")
        queues, rules = counted(len(config.queues), "queue"), counted(len(config.rules), "placement rule")
        print(printable(f"{args.check}: valid, with {queues} and {rules}"))
        return 0
    ledger = _from_files(args) if args.filename else _from_cluster(args)
    _note_idle(ledger.tree.config)
    if warning := unsigned_warning(ledger):
        note(warning)
    if args.output == "json":
        sys.stdout.buffer.write(msgspec.json.encode({"queues": queues_as_objects(survey(ledger))}) + b"\n")
    else:
        print_queues(survey(ledger))
    return 0


def _note_idle(config: QueueConfig) -> None:
    for setting in config.no_effect:
        note(f"no effect: {setting}")


def _from_files(args: argparse.Namespace) -> Ledger:
    if not args.queues:
        raise InputError("-f needs --queues FILE")
    settings = load_settings(None, args.scheduler_name or _SCHEDULERS)
    config, exempt = load_queues(args.queues), queue_flags.exempt_namespaces(args)
    manifests = Manifests(inputs.documents_in(args.filename))
    simulation = Simulation(manifests, Setup(settings, config, exempt))
    Loader(manifests, simulation).load()
    assert simulation.ledger
    return simulation.ledger


def _from_cluster(args: argparse.Namespace) -> Ledger:
    # Imported here, so that the other uses start without the network stack.
    from berth.live.client.kubeconfig import find_target
    from berth.live.client.snapshot import read_cluster

    config = load_queues(args.queues) if args.queues else None
    target, key = find_target(args.kubeconfig, "", args.context), args.queues_configmap or _CONFIG_MAP
    snapshot = read_cluster(target, [] if config else [config_map_kind(key)])
    for why in snapshot.unreadable.values():
        raise InputError(f"ConfigMap {key}: {why}")
    for found in snapshot.objects:
        assert isinstance(found, ConfigMap)
        config = queues_in(found, f"ConfigMap {key}")
    if config is None:
        raise InputError(f"ConfigMap {key} does not exist; give --queues or --queues-configmap")
    ledger = Ledger(queue_flags.exempt_namespaces(args))
    profiles = load_settings(None, args.scheduler_name or _SCHEDULERS).profiles
    scheduler = Translator(Scheduler(profiles, Timing(), 0, ledger=ledger))
    scheduler.apply(QueuesConfigured(config), 0)
    for found in read_cluster(target, [KIND_OF[api.Namespace], PODS]).objects:
        try:
            scheduler.apply(Updated(found), 0)
        except InputError as error:
            note(f"{type(found).__name__} {found.metadata.key}: {error}")
    return ledger
