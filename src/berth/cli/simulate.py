"""Schedule manifests, with no cluster, and try what-ifs.

Reads nodes, pods and workloads from YAML or JSON, and shows where each pod would
go and why any would wait. With the annotations berth/arrives-after and
berth/runs-for, such as 90s or 2h, it replays them over virtual time.

examples:
  berth simulate cluster/
  berth simulate trace.json --report out.html
  berth simulate --from-cluster new-job.yaml --add-nodes gpu-1=4
  berth simulate --from-cluster --drain node-7 --fail-on-pending
  berth simulate cluster/ --compare most-allocated.yaml
"""

import argparse
import contextlib
import dataclasses
import gc
import os
import re
import sys
from pathlib import Path

import msgspec

from berth.cli import format_flags, inputs
from berth.cli.progress import progress
from berth.cli.terminal import note
from berth.config.preset import with_policy
from berth.config.schema import KIND
from berth.model import api
from berth.model.base import InputError, at
from berth.model.documents import read_file, suggestion
from berth.model.gangs import GANG, SUBGROUP_REQUIRED, SUBGROUP_SIZE, TOPOLOGY_PREFERRED, TOPOLOGY_REQUIRED
from berth.model.lifetime import BOUND_ESTIMATE, EXPECTED_RUNTIME, MOVABLE
from berth.model.words import listed
from berth.quota.survey import warnings
from berth.simulate import nodes
from berth.simulate.manifests import Manifests, files_at
from berth.simulate.replay import Replay, comes_back
from berth.simulate.simulation import Outcome, Setup
from berth.simulate.times import ARRIVES_AFTER, RUNS_FOR, times_in
from berth.simulate.workloads.base import Workload

_PODS_WAIT = 1
_ANNOTATIONS = (
    ARRIVES_AFTER,
    RUNS_FOR,
    EXPECTED_RUNTIME,
    MOVABLE,
    BOUND_ESTIMATE,
    TOPOLOGY_REQUIRED,
    TOPOLOGY_PREFERRED,
    GANG,
    SUBGROUP_SIZE,
    SUBGROUP_REQUIRED,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="a file, a folder, or - for standard input")
    parser.add_argument("--from-cluster", action="store_true", help="start from a live cluster, read-only")
    parser.add_argument(
        "--add-nodes", type=_node_count, action="append", default=[], metavar="NODE=N", help="add N like NODE"
    )
    parser.add_argument(
        "--drain", action="append", default=[], metavar="NODE", help="cordon NODE, and move its pods"
    )
    parser.add_argument(
        "--compare", type=Path, metavar="CONFIG", help="run again with this configuration or queue file"
    )
    parser.add_argument(
        "--fail-on-pending", action="store_true", help="exit 1 if any pod gets no node, or is not simulated"
    )
    parser.add_argument("--report", type=Path, metavar="FILE", help="write a page with charts")
    parser.add_argument("-o", "--output", choices=("table", "json"), default="table")
    inputs.add_arguments(parser)


def execute(args: argparse.Namespace) -> int:
    # Imported here, since rich is slow to load and `berth run` has no use for it.
    from berth.cli.replays import as_object, print_comparison, print_replay

    if not (args.paths or args.from_cluster):
        raise InputError("give some manifests, or --from-cluster")
    if sum(number for _, number in args.add_nodes) > nodes.MAX_ADDED_NODES:
        raise InputError(f"--add-nodes: more than the limit of {nodes.MAX_ADDED_NODES:,} nodes")
    if args.report:
        _check_report(args)
    # Nearly everything that a simulation makes lives to its end.
    gc.disable()
    try:
        given = inputs.Inputs(args, live=args.from_cluster)
        manifests = given.read(args.paths)
        replays = _replays(given, manifests, args)
    finally:
        gc.freeze()
        gc.enable()
    first, *others = replays.values()
    if args.output == "json":
        compared = {"compared": as_object(others[0])} if others else {}
        sys.stdout.buffer.write(msgspec.json.encode(as_object(first) | compared) + b"\n")
    elif others:
        print_comparison(replays)
    else:
        print_replay(first)
    if args.report:
        _write_report(args.report, replays)
    if not args.fail_on_pending:
        return 0
    if manifests.not_simulated:
        note("--fail-on-pending: failing, since some pods were not simulated")
        return _PODS_WAIT
    outcomes = (each for replay in replays.values() for each in replay.simulation.outcomes.values())
    return _PODS_WAIT if any(map(_wants_a_node, outcomes)) else 0


def _check_report(args: argparse.Namespace) -> None:
    if not args.report.parent.is_dir():
        raise InputError(f"--report: there is no folder {args.report.parent}")
    if not args.report.is_file():
        return
    named = [each for each in (*args.paths, args.config, args.queues, args.compare, args.kubeconfig) if each]
    for file in (file for each in named for file in files_at(Path(each))):
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(0) if file == Path("-") else file.stat(), args.report.stat()):
                raise InputError(f"--report: {args.report} is also an input, and would be overwritten")


def _wants_a_node(outcome: Outcome) -> bool:
    return (outcome.status in ("waiting", "failed") and not outcome.node) or (
        outcome.status == "preempted" and comes_back(outcome.pod)
    )


def _replays(given: inputs.Inputs, manifests: Manifests, args: argparse.Namespace) -> dict[str, Replay]:
    """By the names of their configurations."""
    _change_nodes(manifests, args)
    setup = given.setup(manifests, guesses_schedulers=args.from_cluster)
    setups = _compared(setup, args) if args.compare else {"": setup}
    replays = {name: Replay(manifests, each) for name, each in setups.items()}
    _note_idle(manifests, next(iter(replays.values())))
    for replay in replays.values():
        _run(replay)
    return replays


def _compared(setup: Setup, args: argparse.Namespace) -> dict[str, Setup]:
    kinds = [each.decode(dict[str, object]).get("kind") for each in read_file(args.compare, 16 << 20)]
    if kinds in ([None], ["ConfigMap"]):
        name = args.queues or args.queues_configmap or "no queues"
        formats = dataclasses.replace(setup.formats, queues_from="")
        other = dataclasses.replace(setup, queues=inputs.queues_at(args.compare), formats=formats)
    elif kinds == [KIND]:
        name = args.config or "default"
        settings = with_policy(inputs.settings_in(args.compare, args.scheduler_name), setup.settings.policy)
        other = dataclasses.replace(setup, settings=settings, formats=format_flags.formats(args, settings))
    else:
        raise InputError(f"{args.compare}: expected one {KIND}, or a queue file")
    return {str(name): setup, f"{args.compare}{' again' * (name == args.compare)}": other}


def _change_nodes(manifests: Manifests, args: argparse.Namespace) -> None:
    for name, number in args.add_nodes:
        with at("--add-nodes"):
            nodes.add_nodes(manifests, name, number)
    for name in args.drain:
        with at("--drain"):
            moved = nodes.drain(manifests, name)
        if bare := [pod.metadata.key for pod in moved if not pod.metadata.controller]:
            note(f"a real drain of {name} would lose {listed(bare)}, which no controller makes again")


def _note_idle(manifests: Manifests, replay: Replay) -> None:
    for caveat in manifests.caveats:
        note(caveat)
    for fault in replay.loader.skipped:
        note(f"left out: {fault}")
    given = [each.object for each in manifests.all if not each.stored]
    if kinds := {
        type(e).__name__ for e in given if not isinstance(e, api.Pod | Workload) and times_in(e.metadata)
    }:
        note(f"no effect: {ARRIVES_AFTER} and {RUNS_FOR} on a {listed(sorted(kinds), last='or')}")
    templates = [pods.template.metadata for each in manifests.all for pods in each.pod_sets]
    used = {key for each in (*[e.metadata for e in given], *templates) for key in each.annotations}
    for key in sorted(each for each in used - set(_ANNOTATIONS) if each.startswith("berth/")):
        note(f"no effect: the annotation {key}{suggestion(key, _ANNOTATIONS)}")


def _run(replay: Replay) -> None:
    simulation = replay.simulation
    if replay.timed:
        with progress("Replaying", replay.pods) as advance:
            replay.run(lambda: advance(replay.arrived))
    else:
        with progress("Scheduling", simulation.view.unbound) as advance:
            simulation.on_decision = lambda: advance(simulation.decisions)
            replay.run()
    for caveat in simulation.take_caveats():
        note(caveat)
    for warning in warnings(simulation.ledger) if simulation.ledger else ():
        note(warning)


def _write_report(path: Path, replays: dict[str, Replay]) -> None:
    from berth.web.report import report

    try:
        path.write_text(report(replays), encoding="utf-8")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    note(f"wrote {path}")


def _node_count(text: str) -> tuple[str, int]:
    if not (parts := re.fullmatch(r"(.+)=([0-9]{1,9})", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not NODE=N, such as gpu-1=4")
    return parts[1], int(parts[2])
