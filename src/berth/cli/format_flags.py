"""The flags for other schedulers' and operators' formats."""

import argparse
from typing import Literal

from berth.config.settings import Settings
from berth.dialects.formats import Formats
from berth.model.base import InputError

_VOLCANO = "volcano"


def add_arguments(parser: argparse.ArgumentParser, schedules: bool = False) -> None:
    group = parser.add_argument_group("other formats")
    group.add_argument("--queues-from", choices=[_VOLCANO], help="take Volcano's Queues as the quota queues")
    _add_switch(group, "infer-gangs", "make gangs of the pods of JobSets, Ray, Kubeflow and LeaderWorkerSets")
    if schedules:
        about = f"admit Volcano's groups and write their status (default: if the name {_VOLCANO} is served)"
        _add_switch(group, "volcano-status", about)


def formats(args: argparse.Namespace, settings: Settings) -> Formats:
    queues_from: Literal["", "volcano", "elastic-quota"] = "volcano" if args.queues_from else ""
    given = {
        "--queues": args.queues,
        "--queues-configmap": args.queues_configmap,
        "--queues-from": queues_from,
    }
    sources = [flag for flag, value in given.items() if value]
    if any(profile.elastic_quota for profile in settings.profiles):
        queues_from, sources = "elastic-quota", [*sources, "a profile that enables CapacityScheduling"]
    if len(sources) > 1:
        raise InputError(f"the quota queues can come from {sources[0]} or from {sources[1]}, but not both")
    schedules, serves = "volcano_status" in args, any(each.name == _VOLCANO for each in settings.profiles)
    writes = schedules and (serves if args.volcano_status is None else args.volcano_status)
    return Formats(bool(args.infer_gangs), queues_from, writes, is_watching=schedules)


def _add_switch(group: argparse._ArgumentGroup, name: str, about: str) -> None:
    """Spelled out, because a switch with an optional value would take the path that follows it."""
    for spelling, value in (("", True), ("=true", True), ("=false", False)):
        text, dest = argparse.SUPPRESS if spelling else about, name.replace("-", "_")
        group.add_argument(f"--{name}{spelling}", dest=dest, action="store_const", const=value, help=text)
