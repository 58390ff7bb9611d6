"""The flags that say where the quota queues come from."""

import argparse
import re
from pathlib import Path

from berth.cli import flags


def add_arguments(parser: argparse.ArgumentParser, live: bool) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--queues", type=Path, metavar="FILE", help="quota queues, as YuniKorn's queues.yaml")
    if live:
        source.add_argument(
            "--queues-configmap",
            type=_namespaced_name,
            metavar="NAMESPACE/NAME",
            help="the same, from a ConfigMap",
        )
    parser.add_argument(
        "--queues-exempt-namespaces",
        type=flags.strings,
        action="extend",
        metavar="NAMES",
        help="whose pods need no queue (default kube-system)",
    )


def exempt_namespaces(args: argparse.Namespace) -> tuple[str, ...]:
    given = args.queues_exempt_namespaces
    return ("kube-system",) if given is None else tuple(given)


def _namespaced_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]*/[a-z0-9][a-z0-9.-]*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAMESPACE/NAME")
    return text
