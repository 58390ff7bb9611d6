"""`--preset`, and a flag for each of its parts."""

import argparse
from dataclasses import fields, replace

from berth.config.preset import PRESETS
from berth.framework.policy import Policy
from berth.model.base import InputError
from berth.model.quantity import parse_duration

_SWITCHES = {
    "packing": "place pods where they leave the most GPU capacity usable",
    "backfill": "keep room for large pods, and let work that ends in time go first",
    "moves": "move pods annotated berth/movable, when that makes room",
    "device-preemption": "let priority preemption free DRA devices",
    "reclaim-straddling": "let a queue take back its guarantee from a gang that is partly borrowing",
}
_DURATIONS = {
    "min-runtime": "protect a pod or gang from eviction for this long after it starts (default 0)",
    "lost-member-hold": "keep a running gang's lost member's room for its replacement (default 30s)",
    "broken-gang-timeout": "evict a gang that has run below its minimum for this long (default 0: never)",
    "max-placeholder-hold": "keep room for a task group's missing members no longer than this (default 1h)",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "GPU fleets", "Turn one part of a preset off with =false: --moves=false."
    )
    group.add_argument("--preset", choices=PRESETS, help="turn on the five switches below")
    for name, about in _SWITCHES.items():
        part = name.replace("-", "_")
        # Spelled out, because a switch with an optional value would take the path that follows it.
        for spelling, value in (("", True), ("=true", True), ("=false", False)):
            text = argparse.SUPPRESS if spelling else about
            group.add_argument(f"--{name}{spelling}", dest=part, action="store_const", const=value, help=text)
    for name, about in _DURATIONS.items():
        group.add_argument(f"--{name}", type=_seconds, metavar="DURATION", help=about)
    group.add_argument(
        "--max-placeholders",
        type=_count,
        metavar="N",
        help="for how many missing members one queue's task groups may keep room (default 1000)",
    )


def policy(args: argparse.Namespace) -> Policy:
    """A part's own flag wins over the preset, whichever comes first."""
    parts = {part.name: getattr(args, part.name) for part in fields(Policy)}
    given = {name: value for name, value in parts.items() if value is not None}
    return replace(PRESETS[args.preset] if args.preset else Policy(), **given)


def flags_for(policy: Policy) -> list[str]:
    """The flags that give another process this policy."""
    switches = [f"--{name}" for name in _SWITCHES if getattr(policy, name.replace("-", "_"))]
    durations = [f"--{name}={getattr(policy, name.replace('-', '_')):f}s" for name in _DURATIONS]
    return [*switches, *durations, f"--max-placeholders={policy.max_placeholders}"]


def _count(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _seconds(text: str) -> float:
    try:
        seconds = parse_duration(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if seconds < 0:
        raise argparse.ArgumentTypeError(f"{text} is less than 0")
    return seconds
