"""The one or two setups that a simulation tries, by name, and how a report describes them."""

import argparse
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from berth.cli import format_flags, inputs, preset_flags
from berth.config.preset import PRESETS, with_policy
from berth.config.schema import KIND
from berth.framework.policy import Policy
from berth.model.base import InputError
from berth.model.documents import read_file, suggestion
from berth.model.words import duration, listed
from berth.simulate.simulation import Setup

_POLICIES = {"default": Policy(), **PRESETS}
_MAX_BYTES = 16 << 20


def variants(setup: Setup, args: argparse.Namespace) -> dict[str, Setup]:
    """Each is named after what sets it apart."""
    policy, compared = setup.settings.policy, str(args.compare)
    if args.compare is None:
        return {str(args.config) if args.config and policy == Policy() else _name_of(policy): setup}
    if not args.compare.is_file() and compared in _POLICIES:
        second = replace(policy, **_switches(_POLICIES[compared]))
        name, compared = _name_of(policy), _name_of(second)
        other = replace(setup, settings=with_policy(setup.settings, second))
    else:
        name, other = _by_file(args.compare, setup, args)
    return {name: setup, f"{compared}{' again' * (name == compared)}": other}


def described(setup: Setup) -> str:
    return "; ".join(_settings(setup))


def _by_file(path: Path, setup: Setup, args: argparse.Namespace) -> tuple[str, Setup]:
    """The name of the first setup, and the second."""
    if not path.exists():
        known = listed(_POLICIES, last="or")
        raise InputError(f"--compare: {path} is neither a file nor {known}{suggestion(str(path), _POLICIES)}")
    kinds = [each.decode(dict[str, object]).get("kind") for each in read_file(path, _MAX_BYTES)]
    if kinds in ([None], ["ConfigMap"]):
        name = (
            args.queues
            or args.queues_configmap
            or ("the cluster's queues" if setup.queues or setup.formats.queues_from else "no queues")
        )
        formats = replace(setup.formats, queues_from="")
        return str(name), replace(setup, queues=inputs.queues_at(path), formats=formats)
    if kinds == [KIND]:
        settings = with_policy(inputs.settings_in(path, args.scheduler_name), setup.settings.policy)
        formats = format_flags.formats(args, settings)
        return str(args.config or "default"), replace(setup, settings=settings, formats=formats)
    raise InputError(f"{path}: expected one {KIND}, or a queue file")


def _switches(policy: Policy) -> dict[str, Any]:
    """What a preset sets, as against durations and limits."""
    return {name: value for name, value in asdict(policy).items() if isinstance(value, bool)}


def _name_of(policy: Policy) -> str:
    switched = Policy(**_switches(policy))
    presets = (f"preset {name}" for name, each in PRESETS.items() if each == switched)
    return next(presets, _flags(switched)) or "default"


def _flags(policy: Policy) -> str:
    by_default = preset_flags.flags_for(Policy())
    return " ".join(each for each in preset_flags.flags_for(policy) if each not in by_default)


def _settings(setup: Setup) -> Iterator[str]:
    yield _flags(setup.settings.policy) or "no preset"
    yield f"serving {', '.join(each.name for each in setup.settings.profiles)}"
    yield f"the rules of Kubernetes {setup.features.release}"
    if setup.queues:
        yield f"{len(setup.queues.queues):,} configured queues"
    if setup.formats.queues_from:
        yield f"queues from {setup.formats.queues_from}"
    if setup.formats.infer_gangs:
        yield "inferring gangs"
    if setup.reserve_after is not None:
        yield f"reserving after {duration(setup.reserve_after)}"
    yield f"seed {setup.seed}"
