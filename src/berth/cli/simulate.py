"""Schedule manifests, with no cluster.

Reads nodes, pods and workloads from YAML or JSON, and shows where each pod would
go and why any would wait.

examples:
  berth simulate cluster/
  kubectl get nodes,pods -A -o json | berth simulate - new-job.yaml
"""

import argparse
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from berth.cli import flags, queue_flags
from berth.cli.terminal import note
from berth.config.settings import load_settings
from berth.dialects.yunikorn.config import load_queues
from berth.model.documents import Document, read_stream
from berth.quota.survey import survey, unsigned_warning
from berth.simulate.manifests import Manifests, documents_at
from berth.simulate.simulation import Simulation

# Fewer pods than this are done before a progress bar could be read.
_LONG_RUN = 5000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a file, a folder, or - for standard input")
    parser.add_argument("--config", type=Path, metavar="FILE", help="a KubeSchedulerConfiguration")
    parser.add_argument(
        "--scheduler-name",
        type=flags.strings,
        action="extend",
        default=[],
        metavar="NAME",
        help="schedule the pods with this schedulerName; may be repeated (default default-scheduler)",
    )
    queue_flags.add_arguments(parser, live=False)
    parser.add_argument(
        "--seed", type=int, default=0, help="breaks ties between equally good nodes (default 0)"
    )
    parser.add_argument("-o", "--output", choices=("table", "json"), default="table")


def execute(args: argparse.Namespace) -> int:
    # Imported here, since rich is slow to load and `berth run` has no use for it.
    from berth.cli.outcomes import as_json, print_table
    from berth.cli.queue_table import as_objects, print_queues

    # Nearly everything that a simulation makes lives to its end.
    gc.set_threshold(100_000, 50, 100)
    settings = load_settings(args.config, args.scheduler_name)
    for setting in settings.no_effect:
        note(f"{args.config}: no effect: {setting}")
    if settings.config.extenders:
        note(f"{args.config}: no effect: extenders (a simulation calls none)")
    queues = load_queues(args.queues) if args.queues else None
    for setting in queues.no_effect if queues else ():
        note(f"{args.queues}: no effect: {setting}")
    manifests = Manifests(documents_in(args.paths))
    if manifests.ignored:
        note(f"ignored: {', '.join(f'{count} {kind}' for kind, count in sorted(manifests.ignored.items()))}")
    simulation = Simulation(manifests, settings, args.seed, queues, queue_flags.exempt_namespaces(args))
    with _progress(len(simulation.scheduler.pending.entries)) as advance:
        simulation.run(advance)
    outcomes = list(simulation.outcomes.values())
    states = survey(simulation.ledger) if simulation.ledger else []
    if simulation.ledger and (warning := unsigned_warning(simulation.ledger)):
        note(warning)
    if args.output == "json":
        sys.stdout.buffer.write(as_json(outcomes, {"queues": as_objects(states)} if states else {}))
    else:
        if states:
            print_queues(states)
            print()
        print_table(outcomes, simulation.scheduler.cluster.nodes.count)
    return 0


def documents_in(paths: list[str]) -> Iterator[Document]:
    for path in paths:
        yield from read_stream("<stdin>", sys.stdin.buffer) if path == "-" else documents_at(Path(path))


@contextmanager
def _progress(pods: int) -> Iterator[Callable[[], None]]:
    """A line on standard error, rewritten in place on a terminal and printed ten times elsewhere."""
    on_terminal, tried = sys.stderr.isatty(), 0
    every = pods // (100 if on_terminal else 10) if pods >= _LONG_RUN else 0

    def advance() -> None:
        nonlocal tried
        tried += 1
        if every and tried % every == 0 and tried <= pods:
            print(
                f"Scheduling: {tried:,} of {pods:,} pods",
                end="\r" if on_terminal else "\n",
                file=sys.stderr,
                flush=True,
            )

    try:
        yield advance
    finally:
        if every and on_terminal:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
