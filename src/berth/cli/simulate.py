"""Schedule manifests or replay a recording, and try what-ifs.

Reads nodes, pods and workloads from YAML or JSON, and shows where each pod would
go and why any would wait. With the annotations berth/arrives-after and
berth/runs-for, such as 90s or 2h, it replays them over virtual time. Given a file
from berth record, it compares its replay with what really happened.

examples:
  berth simulate cluster/
  berth simulate week.berth --preset gpu --report week.html
  berth simulate trace.json --compare gpu
  berth simulate --from-cluster new-job.yaml --add-nodes gpu-1=4
  berth simulate --from-cluster --drain node-7 --fail-on-pending
  berth simulate cluster/ --compare most-allocated.yaml
"""

import argparse
import contextlib
import gc
import os
import re
from collections.abc import Iterator
from pathlib import Path

from berth.cli import inputs, recordings
from berth.cli.terminal import note
from berth.model import api
from berth.model.base import InputError, at
from berth.model.documents import suggestion
from berth.model.gangs import GANG, SUBGROUP_REQUIRED, SUBGROUP_SIZE, TOPOLOGY_PREFERRED, TOPOLOGY_REQUIRED
from berth.model.lifetime import BOUND_ESTIMATE, EXPECTED_RUNTIME, MOVABLE
from berth.model.words import listed
from berth.simulate import nodes
from berth.simulate.manifests import Manifests, files_at
from berth.simulate.replay import Replay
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
    parser.add_argument(
        "paths", nargs="*", metavar="PATH", help="a file, a recording, a folder, or - for stdin"
    )
    parser.add_argument("--from-cluster", action="store_true", help="start from a live cluster, read-only")
    parser.add_argument(
        "--add-nodes", type=_node_count, action="append", default=[], metavar="NODE=N", help="add N like NODE"
    )
    parser.add_argument(
        "--drain", action="append", default=[], metavar="NODE", help="cordon NODE, and move its pods"
    )
    parser.add_argument(
        "--compare",
        type=Path,
        metavar="OTHER",
        help="run again with a preset (gpu or default), a configuration or a queue file",
    )
    parser.add_argument(
        "--fail-on-pending", action="store_true", help="exit 1 if any pod gets no node, or is not simulated"
    )
    parser.add_argument("--report", type=Path, metavar="FILE", help="write a page with charts")
    parser.add_argument("-o", "--output", choices=("table", "json"), default="table")
    inputs.add_arguments(parser)


def execute(args: argparse.Namespace) -> int:
    # Imported here, since rich is slow to load and `berth run` has no use for it.
    from berth.cli.runs import Runs

    if not (args.paths or args.from_cluster):
        raise InputError("give some manifests, a recording, or --from-cluster")
    if sum(number for _, number in args.add_nodes) > nodes.MAX_ADDED_NODES:
        raise InputError(f"--add-nodes: more than the limit of {nodes.MAX_ADDED_NODES:,} nodes")
    recorded, paths = recordings.find_recording(args.paths)
    if args.report:
        _check_report(args, recorded)
    given = inputs.Inputs(args, live=args.from_cluster)
    with contextlib.ExitStack() as stack:
        recording = recordings.read_recording(recorded, stack) if recorded else None
        if recording is None:
            # Nearly everything that a simulation of manifests makes lives to its end.
            gc.disable()
            stack.callback(gc.enable)
            stack.callback(gc.freeze)
        manifests = given.read(paths, recordings.start_of(recording, given) if recording else None)
        _change_nodes(manifests, args)
        runs = Runs(manifests, recording, given.setup(manifests, guesses_schedulers=args.from_cluster), args)
        remarks = list(_remarks(manifests, runs.own[0]))
        for remark in remarks:
            note(remark)
        runs.execute(remarks)
    if not args.fail_on_pending:
        return 0
    if manifests.not_simulated:
        note("--fail-on-pending: failing, since some pods were not simulated")
        return _PODS_WAIT
    return _PODS_WAIT if any(each.leaves_pods_pending() for each in runs.own) else 0


def _check_report(args: argparse.Namespace, recorded: Path | None) -> None:
    if not args.report.parent.is_dir():
        raise InputError(f"--report: there is no folder {args.report.parent}")
    if not args.report.is_file():
        return
    named = filter(None, (*args.paths, recorded, args.config, args.queues, args.compare, args.kubeconfig))
    for file in (file for each in named for file in files_at(Path(each))):
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(0) if file == Path("-") else file.stat(), args.report.stat()):
                raise InputError(f"--report: {args.report} is also an input, and would be overwritten")


def _change_nodes(manifests: Manifests, args: argparse.Namespace) -> None:
    for name, number in args.add_nodes:
        with at("--add-nodes"):
            nodes.add_nodes(manifests, name, number)
    for name in args.drain:
        with at("--drain"):
            moved = nodes.drain(manifests, name)
        if bare := [pod.metadata.key for pod in moved if not pod.metadata.controller]:
            note(f"a real drain of {name} would lose {listed(bare)}, which no controller makes again")


def _remarks(manifests: Manifests, replay: Replay) -> Iterator[str]:
    """On what in the input was left out, or has no effect."""
    yield from manifests.caveats
    for fault in replay.loader.skipped:
        yield f"left out: {fault}"
    given = [each.object for each in manifests.all if not each.stored]
    if kinds := {
        type(e).__name__ for e in given if not isinstance(e, api.Pod | Workload) and times_in(e.metadata)
    }:
        yield f"no effect: {ARRIVES_AFTER} and {RUNS_FOR} on a {listed(sorted(kinds), last='or')}"
    templates = [pods.template.metadata for each in manifests.all for pods in each.pod_sets]
    used = {key for each in (*[e.metadata for e in given], *templates) for key in each.annotations}
    for key in sorted(each for each in used - set(_ANNOTATIONS) if each.startswith("berth/")):
        yield f"no effect: the annotation {key}{suggestion(key, _ANNOTATIONS)}"


def _node_count(text: str) -> tuple[str, int]:
    if not (parts := re.fullmatch(r"(.+)=([0-9]{1,9})", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not NODE=N, such as gpu-1=4")
    return parts[1], int(parts[2])
