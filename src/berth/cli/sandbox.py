"""Start a local cluster to try Berth on.

Runs a real Kubernetes control plane on loopback, with simulated nodes and Berth
as its scheduler, until Ctrl-C. No container runs: a pod only says that it does.
A Job's pods succeed after 5s, or after their annotation berth/runs-for. The
first use downloads Kubernetes from conda-forge.

examples:
  berth sandbox
  berth sandbox --nodes 100 --queues queues.yaml
  berth sandbox --gpus shared,partitioned --preset gpu
  berth sandbox -f cluster/                        with your own nodes and workloads
"""

import argparse
import contextlib
import os
import shlex
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from berth.cli import flags, preset_flags
from berth.cli.inputs import documents_in
from berth.cli.terminal import note, printable
from berth.config.settings import load_settings
from berth.dialects.yunikorn.config import load_queues
from berth.model.api import Node
from berth.model.shape import DEFAULT_SCHEDULER
from berth.sandbox import binaries, gpus
from berth.simulate.manifests import Manifests

if TYPE_CHECKING:
    from berth.sandbox.process import Paths

_SCHEDULERS = [DEFAULT_SCHEDULER, "berth", "yunikorn"]
_PROGRAMS = ("kube-apiserver", "kube-controller-manager", "etcd", "kubectl")
_DEFAULT_NODES = 6
_MAX_NODES = 5000
_WELCOME = """
The sandbox is ready. Kubernetes {version}. Nodes: {nodes:,}. Scheduler names: {names}.
In another terminal, paste:

  export KUBECONFIG={kubeconfig} KUBECACHEDIR={cache}
  export PATH={programs}:"$PATH":{scripts}

Then try:

  kubectl create deployment hello --image=hello --replicas=3
  kubectl get pods -o wide
  kubectl run picky --image=picky --overrides='{{"spec":{{"nodeSelector":{{"disk":"ssd"}}}}}}'
  berth explain picky
  berth ui

Berth's log is {log}
Ctrl-C stops the sandbox, and removes all that is in it."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--nodes",
        type=_node_count,
        metavar="N",
        help=f"how many; a third have GPUs (default {_DEFAULT_NODES}, at most {_MAX_NODES})",
    )
    parser.add_argument(
        "--gpus",
        type=_gpu_kinds,
        metavar="KINDS",
        help="for the GPU nodes in turn: counted (default), or in DRA whole, shared or partitioned",
    )
    parser.add_argument(
        "--binaries",
        metavar="FOLDER",
        help=f"of another Kubernetes release (default ${binaries.FOLDER_VARIABLE})",
    )
    parser.add_argument(
        "-f",
        "--filename",
        nargs="+",
        action="extend",
        default=[],
        metavar="PATH",
        help="manifests to apply at the start; if they have nodes, no others are made",
    )
    parser.add_argument("--config", type=Path, metavar="FILE", help="a KubeSchedulerConfiguration")
    parser.add_argument("--queues", type=Path, metavar="FILE", help="quota queues, as YuniKorn's queues.yaml")
    preset_flags.add_arguments(parser)


def execute(args: argparse.Namespace) -> int:
    # Until the sandbox takes the signals over there is nothing to clean up, so even a download ends at once.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Imported here, so that the other commands start without the network stack.
    from berth.live import logs
    from berth.sandbox import process

    settings = load_settings(args.config, () if args.config else _SCHEDULERS)
    names = [profile.name for profile in settings.profiles]
    if DEFAULT_SCHEDULER not in names:
        note(f"{args.config} has no profile for {DEFAULT_SCHEDULER}, so pods must set schedulerName")
    if args.queues:
        load_queues(args.queues)
    documents = list(documents_in(args.filename))
    given = len(Manifests(documents).of(Node))
    for flag in ("nodes", "gpus"):
        if given and getattr(args, flag) is not None:
            note(f"no effect: --{flag} (the manifests have nodes)")
    made = 0 if given else _DEFAULT_NODES if args.nodes is None else args.nodes
    if args.gpus and not given and made // 3 < len(args.gpus):
        note(f"no effect: --gpus {','.join(args.gpus[made // 3 :])} (it needs --nodes {3 * len(args.gpus)})")
    if args.binaries:
        os.environ[binaries.FOLDER_VARIABLE] = args.binaries
    programs = {name: binaries.binary(name, note) for name in _PROGRAMS}
    logs.configure("text", 0)
    passed_on = preset_flags.flags_for(preset_flags.policy(args))
    passed_on += [f"--queues={args.queues}"] if args.queues else []
    release = binaries.release()
    options = process.SandboxOptions(
        made, args.gpus or [gpus.COUNTED], release, documents, settings.config, passed_on
    )
    try:
        process.run(
            options,
            note,
            lambda paths: _welcome(paths, programs["kubectl"].parent, release, given + made, names),
        )
    except process.ChildError as error:
        note(f"{error}, so the sandbox has stopped. Its log ends:")
        for line in error.end_of_log:
            print(f"  {printable(line)}", file=sys.stderr)
        return 1
    # After SIGHUP there may be no terminal to write to.
    with contextlib.suppress(OSError):
        note("the sandbox is stopped and removed")
    return 0


def _welcome(paths: "Paths", programs: Path, release: binaries.Release, nodes: int, names: list[str]) -> None:
    def quoted(path: Path) -> str:
        return printable(shlex.quote(str(path.absolute())))

    text = _WELCOME.format(
        version=release.version,
        nodes=nodes,
        names=printable(", ".join(names)),
        kubeconfig=quoted(paths.kubeconfig),
        cache=quoted(paths.kubectl_cache),
        programs=quoted(programs),
        scripts=quoted(Path(sys.executable).parent),
        log=quoted(paths.berth_log),
    )
    print(text, flush=True)


def _node_count(text: str) -> int:
    if not (text.isdecimal() and int(text) <= _MAX_NODES):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to {_MAX_NODES}")
    return int(text)


def _gpu_kinds(text: str) -> list[str]:
    kinds = flags.strings(text)
    if not kinds or not set(kinds) <= set(gpus.KINDS):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of {', '.join(gpus.KINDS)}")
    return kinds
