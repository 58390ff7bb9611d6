"""Say why a pod waits, and what would get it a node.

Looks at a live cluster, with read rights only and whichever scheduler runs there,
or with -f at manifests. Every fix that it offers has been tried on a copy of the
cluster. For a bound pod it shows the scores, and with no pod it groups all
waiting pods by cause. For an evicted pod, its gang or its Job, it says why and
for whom.

examples:
  berth explain
  berth explain train-0 -n research
  berth explain train-0 --queues-configmap yunikorn/yunikorn-configs
  berth explain job/train -n research
  berth explain db-3 -f cluster/ -o json
"""

import argparse
import gc
import sys
from pathlib import Path

import msgspec

from berth.cli import inputs
from berth.cli.terminal import note
from berth.explain.explainer import Explainer
from berth.model import api
from berth.model.base import InputError
from berth.model.documents import suggestion
from berth.model.words import listed
from berth.simulate.manifests import Manifests


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pod", nargs="?", metavar="POD", help="NAME, or NAMESPACE/NAME")
    parser.add_argument(
        "-n", "--namespace", default="", help="default: the context's for one pod, and all with no pod"
    )
    parser.add_argument("-o", "--output", choices=("text", "json"), default="text")
    inputs.add_files(parser)
    inputs.add_arguments(parser)


def execute(args: argparse.Namespace) -> int:
    # Imported here, since rich is slow to load and `berth run` has no use for it.
    from berth.cli.explanations import print_explanation, print_groups

    gc.set_threshold(100_000, 50, 100)
    if (
        args.pod is None
        and len(args.filename) > 1
        and args.filename[-1] != "-"
        and not Path(args.filename[-1]).exists()
    ):
        # -f takes several paths, and so has taken the pod's name too.
        args.pod = args.filename.pop()
    given = inputs.Inputs(args, live=not args.filename)
    manifests = given.read(args.filename)
    explainer = Explainer(manifests, given.setup(manifests))
    for caveat in explainer.caveats:
        note(caveat)
    if args.pod is None:
        namespaces = explainer.simulation.cluster.namespaces
        if args.namespace and args.namespace not in namespaces:
            raise InputError(
                f"there is no namespace {args.namespace}{suggestion(args.namespace, namespaces)}"
            )
        groups = explainer.groups(args.namespace)
        if args.output == "json":
            sys.stdout.buffer.write(msgspec.json.encode({"groups": groups}) + b"\n")
        else:
            print_groups(groups, explainer.simulation.outcomes)
        return 0
    namespace = args.namespace or (given.target.namespace if given.target else "default")
    try:
        key = _key(args.pod, namespace, explainer, manifests)
    except InputError:
        if (explanation := explainer.history.explain(args.pod, namespace)) is None:
            raise
    else:
        explanation = explainer.explain(key)
    if args.output == "json":
        sys.stdout.buffer.write(msgspec.json.encode(explanation) + b"\n")
    else:
        print_explanation(explanation)
    return 0


def _key(given: str, namespace: str, explainer: Explainer, manifests: Manifests) -> str:
    outcomes = explainer.simulation.outcomes
    keys = [
        given,
        f"{namespace}/{given}",
        *[f"{namespace}/{given.removeprefix(e)}" for e in ("pod/", "pods/")],
    ]
    if key := next((each for each in keys if each in outcomes), None):
        return key
    if any(manifests.find(api.Pod, each) for each in keys):
        raise InputError(f"pod {given} has finished, or is never scheduled")
    name = given.rpartition("/")[2]
    where = "" if "/" in given else f" in namespace {namespace}"
    alike = [each for each in outcomes if each.partition("/")[2] == name or f"/{name}-" in each]
    hint = (
        f"; did you mean {listed(alike, last='or')}?"
        if alike
        else suggestion(f"{namespace}/{name}", outcomes)
    )
    raise InputError(f"there is no unfinished pod {given}{where}{hint}")
