"""Schedule a cluster.

Takes kube-scheduler's flags and configuration. Those of its flags that are not
listed here are accepted, and logged as having no effect.

examples:
  berth run --scheduler-name berth --secure-port 0    beside the existing scheduler
  berth run --config scheduler.yaml -v 2              in its place
"""

import argparse
from pathlib import Path

import msgspec
import yaml

from berth import __version__
from berth.cli import flags, format_flags, preset_flags, queue_flags
from berth.config.election import Election, election_of, with_defaults
from berth.config.extenders import without_secrets
from berth.config.preset import with_policy
from berth.config.schema import API_VERSION, KIND, ClientConnection, Configuration, LeaderElection
from berth.config.settings import Settings, load_settings
from berth.dialects.yunikorn.config import load_queues
from berth.engine.timing import Timing
from berth.model.base import InputError
from berth.model.provisioning import ATOMIC_SCALE_UP


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "berth run [FLAG ...]"
    parser.add_argument(
        "--scheduler-name",
        type=flags.strings,
        action="extend",
        default=[],
        metavar="NAME",
        help="schedule the pods with this schedulerName; may be repeated (default default-scheduler)",
    )
    queue_flags.add_arguments(parser, live=True)
    queue_flags.add_history(parser)
    format_flags.add_arguments(parser, schedules=True)
    preset_flags.add_arguments(parser)
    parser.add_argument(
        "--pause-image",
        default="pause",
        metavar="IMAGE",
        help="for the pods that show an autoscaler a gang's missing members; they never run",
    )
    flags.add_flags(parser)
    parser.add_argument(
        "--version", nargs="?", const="true", default="false", help="print the version, and exit"
    )
    parser.add_argument("--help=false", action="store_true", help=argparse.SUPPRESS)


def execute(args: argparse.Namespace) -> int:
    if args.version != "false":
        print(f"berth {__version__}")
        return 0
    settings = load_settings(Path(args.config) if args.config else None, args.scheduler_name)
    settings = with_policy(settings, preset_flags.policy(args))
    config = msgspec.structs.replace(
        settings.config,
        client_connection=_connection(args, settings),
        leader_election=_election(args, settings),
    )
    election = election_of(config.leader_election)
    if args.write_config_to:
        _write_config(Path(args.write_config_to), config)
    else:
        _run(args, settings, config, election)
    return 0


def _run(
    args: argparse.Namespace, settings: Settings, config: Configuration, election: Election | None
) -> None:
    # Imported here, so that the other commands start without the network stack.
    import uvloop

    from berth.cli.serving_flags import serving_options
    from berth.live import logs, process
    from berth.live.client.kubeconfig import find_target
    from berth.live.client.requests import RateLimit
    from berth.live.queue_source import QueueOptions

    logs.configure(args.logging_format or "text", args.v or 0)
    for setting in (*settings.no_effect, *_flags_without_effect(args, settings)):
        logs.warning("Setting has no effect", setting=setting)
    connection = config.client_connection
    sweep_after = args.pod_max_in_unschedulable_pods_duration
    queues, formats = None, format_flags.formats(args, settings)
    if args.queues or args.queues_configmap or formats.queues_from:
        first = load_queues(args.queues) if args.queues else None
        queues = QueueOptions(
            args.queues,
            first,
            args.queues_configmap,
            queue_flags.exempt_namespaces(args),
            queue_flags.history(args.queues_history, args.queues_configmap),
        )
    options = process.RunOptions(
        target=find_target(connection.kubeconfig, args.master or ""),
        limit=RateLimit(
            connection.qps or RateLimit.qps, connection.burst or (100 if connection.qps else RateLimit.burst)
        ),
        settings=settings,
        emulation=flags.emulation(args),
        timing=Timing(
            settings.config.pod_initial_backoff_seconds,
            settings.config.pod_max_backoff_seconds,
            Timing.max_unschedulable if sweep_after is None else sweep_after,
            min(Timing.sweep_interval, max(sweep_after or Timing.sweep_interval, 1)),
            Timing.reserve_after if args.reserve_after is None else max(args.reserve_after, 0),
        ),
        serving=serving_options(args),
        queues=queues,
        formats=formats,
        pause_image=args.pause_image,
        provisioning_class=(args.provisioning_class or ATOMIC_SCALE_UP) if args.provisioning_requests else "",
        election=election,
        delays_watching=config.delay_cache_until_active,
        configz=msgspec.json.encode({"componentconfig": _as_document(without_secrets(config))}),
    )
    uvloop.run(process.run(options))


def _connection(args: argparse.Namespace, settings: Settings) -> ClientConnection:
    """As in kube-scheduler, a configuration file replaces the connection flags."""
    if args.config:
        given = settings.config.client_connection
        return msgspec.structs.replace(given, kubeconfig=given.kubeconfig or args.kubeconfig or "")
    return ClientConnection(
        kubeconfig=args.kubeconfig or "", qps=args.kube_api_qps or 0, burst=args.kube_api_burst or 0
    )


def _election(args: argparse.Namespace, settings: Settings) -> LeaderElection:
    """Unlike the connection flags, these override a configuration file."""
    fields = LeaderElection.__struct_fields__
    flagged = {
        name: getattr(args, name if name == "leader_elect" else f"leader_elect_{name}") for name in fields
    }
    given = {name: value for name, value in flagged.items() if value is not None}
    return with_defaults(
        msgspec.structs.replace(settings.config.leader_election, **given), args.scheduler_name
    )


def _flags_without_effect(args: argparse.Namespace, settings: Settings) -> list[str]:
    def given(name: str) -> bool:
        return bool(getattr(args, name.replace("-", "_")))

    found = [f"--{flag.name} ({flag.about})" for flag in flags.WITHOUT_EFFECT if given(flag.name)]
    if args.config:
        replaced = ["kube-api-qps", "kube-api-burst"]
        if settings.config.client_connection.kubeconfig:
            replaced.append("kubeconfig")
        found += [f"--{name} (--config replaces it)" for name in replaced if given(name)]
    has_queues = args.queues or args.queues_configmap or format_flags.formats(args, settings).queues_from
    if args.queues_exempt_namespaces is not None and not has_queues:
        found.append("--queues-exempt-namespaces (there are no queues)")
    if args.queues_history and not has_queues:
        found.append("--queues-history (there are no queues)")
    if args.provisioning_class and not args.provisioning_requests:
        found.append("--provisioning-class (--provisioning-requests is off)")
    return found + flags.emulation(args).unfollowed_gates()


def _as_document(config: Configuration) -> dict[str, object]:
    return {"apiVersion": API_VERSION, "kind": KIND, **msgspec.json.decode(msgspec.json.encode(config))}


def _write_config(path: Path, config: Configuration) -> None:
    try:
        path.write_text(yaml.safe_dump(_as_document(config), sort_keys=False))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
