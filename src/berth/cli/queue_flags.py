"""The flags that say where the quota queues come from."""

import argparse
import re
from pathlib import Path

from berth.cli import flags

_HISTORY = "kube-system/berth-queues-history"


def add_source(parser: argparse.ArgumentParser, live: bool) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--queues", type=Path, metavar="FILE", help="quota queues, as YuniKorn's queues.yaml")
    if live:
        source.add_argument(
            "--queues-configmap",
            type=_namespaced_name,
            metavar="NAMESPACE/NAME",
            help="the same, from a ConfigMap",
        )


def add_arguments(parser: argparse.ArgumentParser, live: bool) -> None:
    add_source(parser, live)
    parser.add_argument(
        "--queues-exempt-namespaces",
        type=flags.strings,
        action="extend",
        metavar="NAMES",
        help="whose pods need no queue (default kube-system)",
    )


def add_history(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--queues-history",
        type=_namespaced_name,
        metavar="NAMESPACE/NAME",
        help=f"the ConfigMap of past use (default that of the queues plus -history, or else {_HISTORY})",
    )


def history(given: str | None, queues_config_map: str | None) -> str:
    return given or (f"{queues_config_map}-history" if queues_config_map else _HISTORY)


def exempt_namespaces(args: argparse.Namespace) -> tuple[str, ...]:
    given = args.queues_exempt_namespaces
    return ("kube-system",) if given is None else tuple(given)


def _namespaced_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]*/[a-z0-9][a-z0-9.-]*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAMESPACE/NAME")
    return text
