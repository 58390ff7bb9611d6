"""Show the quota queues, with their usage, limits, past use and waiting pods.

Looks at a live cluster, with read rights only, or with -f at manifests. Nothing
is scheduled; for that, use berth simulate --queues.

examples:
  berth queues                          by the ConfigMap yunikorn/yunikorn-configs
  berth queues --queues queues.yaml -f cluster/
  berth queues --check queues.yaml      is it valid, and what would it change?
  berth queues --convert > queues.yaml  from Kueue's, KAI's or Volcano's objects
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import msgspec

from berth.cli import format_flags, inputs
from berth.cli.queue_check import consequences
from berth.cli.terminal import note, printable
from berth.config.settings import load_settings
from berth.dialects.catalog import DIALECT_KINDS
from berth.dialects.yunikorn.config import load_queues
from berth.model import api
from berth.model.base import InputError
from berth.model.devices import DeviceClass, ResourceClaim, ResourceSlice
from berth.model.shape import DEFAULT_SCHEDULER
from berth.model.words import counted
from berth.quota.survey import survey, warnings
from berth.simulate.loading import Loader
from berth.simulate.simulation import Simulation

_CONFIG_MAP = "yunikorn/yunikorn-configs"
_SCHEDULERS = [DEFAULT_SCHEDULER, "yunikorn", "volcano", "berth"]
#: Without the rights to the second lot, there is still something to show.
_NEEDED = {api.Namespace, api.Pod, api.ConfigMap, *[each.type for each in DIALECT_KINDS]}
_PRICED_BY = {api.Node, DeviceClass, ResourceSlice, ResourceClaim}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument(
        "--check",
        type=Path,
        metavar="FILE",
        help="check a queue file, and say what it would change in the cluster",
    )
    instead.add_argument(
        "--convert", action="store_true", help="print other schedulers' queues as a queue file"
    )
    inputs.add_files(parser)
    inputs.add_arguments(parser)
    parser.add_argument("-o", "--output", choices=("table", "json"), default="table")


def execute(args: argparse.Namespace) -> int:
    # Imported here, since rich and PyYAML are slow to load and `berth run` has no use for them.
    from berth.cli import convert
    from berth.cli.queue_table import print_queues, print_shares, queues_as_objects

    if args.output != "table" and (args.check or args.convert):
        note(f"no effect: -o {args.output} (--{'check' if args.check else 'convert'} has one form of output)")
    if args.check or args.convert:
        return _check(args) if args.check else convert.execute(args)
    simulation, trouble = _load(args)
    assert simulation.ledger
    for warning in warnings(simulation.ledger):
        note(warning)
    states = survey(simulation.ledger, simulation.view.line(), simulation.history_until)
    if args.output == "json":
        shown = {"queues": queues_as_objects(states), "configurationError": trouble or None}
        sys.stdout.buffer.write(msgspec.json.encode(shown) + b"\n")
    else:
        print_queues(states)
        print_shares(states)
    return 0


def _check(args: argparse.Namespace) -> int:
    """The file's validity alone decides the status, so that a pipeline needs no cluster."""
    config = load_queues(args.check)
    for setting in config.no_effect:
        note(f"no effect: {setting}")
    queues, rules = counted(len(config.queues), "queue"), counted(len(config.rules), "placement rule")
    print(printable(f"{args.check}: valid, with {queues} and {rules}"), flush=True)
    try:
        simulation, _ = _load(args, wants_history=False)
    except InputError as error:
        note(f"not compared with a cluster: {error}")
        return 0
    found = list(consequences(simulation, config))
    for line in found or ["No queue would be over its limits, and no pod would change its queue."]:
        print(printable(line))
    assert simulation.ledger
    for warning in warnings(simulation.ledger, of_use=False):
        note(warning)
    return 0


def _load(args: argparse.Namespace, wants_history: bool = True) -> tuple[Simulation, str]:
    """Also returns why the queues' ConfigMap is not the one in force, if it is not."""
    args.scheduler_name = args.scheduler_name or ([] if args.config else _SCHEDULERS)
    other_source = format_flags.formats(args, load_settings(args.config, args.scheduler_name)).queues_from
    if not (args.queues or args.queues_configmap or other_source):
        if args.filename:
            raise InputError("-f needs --queues FILE")
        args.queues_configmap = _CONFIG_MAP
    given = inputs.Inputs(args, live=not args.filename)
    given.kinds = tuple(
        replace(each, needs_extra_rights=True) if each.type in _PRICED_BY else each
        for each in given.kinds
        if each.type in _NEEDED | _PRICED_BY
    )
    manifests = given.read(args.filename)
    simulation = Simulation(manifests, given.setup(manifests, wants_history=wants_history))
    Loader(manifests, simulation).load()
    for caveat in manifests.caveats:
        note(caveat)
    return simulation, given.queues.trouble
