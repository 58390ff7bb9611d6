"""kube-scheduler's flags, in the spellings that Go accepts."""

import argparse
import ipaddress
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from berth.model.base import InputError
from berth.model.features import Emulation
from berth.model.provisioning import ATOMIC_SCALE_UP
from berth.model.quantity import parse_duration, parse_quantity


def boolean(text: str) -> bool:
    if text not in ("1", "t", "T", "true", "True", "TRUE", "0", "f", "F", "false", "False", "FALSE"):
        raise InputError(f"{text!r} is not true or false")
    return text[0] in "1tT"


def strings(text: str) -> list[str]:
    """Also in the brackets with which kube-scheduler logs a list."""
    return [each.strip() for each in text.removeprefix("[").removesuffix("]").split(",") if each.strip()]


def repeated(text: str) -> list[str]:
    return [each for each in text.removeprefix("[").removesuffix("]").split(";") if each]


def duration(text: str) -> str:
    parse_duration(text)
    return text


def port(text: str) -> int:
    if not 0 <= int(text) <= 65535:
        raise InputError(f"{text} is not between 0 and 65535")
    return int(text)


def count(text: str) -> int:
    if int(text) < 0:
        raise InputError(f"{text} is less than 0")
    return int(text)


def address(text: str) -> str:
    return str(ipaddress.ip_address(text))


def log_format(text: str) -> str:
    if text not in ("text", "json"):
        raise InputError(f"{text!r} is not text or json")
    return text


def feature_gates(text: str) -> list[tuple[str, bool]]:
    pairs = [each.removeprefix("kube:").partition("=") for each in strings(text)]
    return [(name.strip(), boolean(value.strip())) for name, _, value in pairs]


def emulated_versions(text: str) -> list[int]:
    """Minor versions. kube-scheduler has one component, `kube`, which may be named."""
    found = [
        re.fullmatch(r"(?:kube *= *)?v?1\.([1-9][0-9]{0,3})(?:\.[0-9]+)?", each) for each in strings(text)
    ]
    if not all(found):
        raise InputError(f"{text!r} is not a Kubernetes version, such as 1.36")
    return [int(each[1]) for each in found if each]


@dataclass(frozen=True)
class Flag:
    name: str
    parse: Callable[[str], object]
    #: What it does, or for a flag without effect, why it has none.
    about: str


#: The commands that only look take these too.
SHARED = (
    Flag(
        "reserve-after",
        parse_duration,
        "keep room for a gang, or with --backfill any pod, that has waited this long (default 5m; 0 never)",
    ),
    Flag(
        "emulated-version",
        emulated_versions,
        "decide as this release does, 1.34 to 1.37 (default: the server's, or 1.34 without one)",
    ),
    Flag("feature-gates", feature_gates, "NAME=true|false,...; a gate that Berth cannot follow is reported"),
)

WORKING = (
    Flag("config", str, "a KubeSchedulerConfiguration file"),
    Flag("kubeconfig", str, "default: $KUBECONFIG, ~/.kube/config, then the pod's service account"),
    Flag("master", str, "the API server's address, overriding the kubeconfig's"),
    Flag("kube-api-qps", float, "requests a second to the API server (default 5000; -1 for no limit)"),
    Flag("kube-api-burst", count, "requests allowed in a burst (default 5000)"),
    Flag("leader-elect", boolean, "schedule only while holding a lease (default true)"),
    Flag(
        "leader-elect-lease-duration", duration, "how long a standby waits for a silent leader (default 15s)"
    ),
    Flag(
        "leader-elect-renew-deadline", duration, "how long a leader goes on without a renewal (default 10s)"
    ),
    Flag("leader-elect-retry-period", duration, "the time between tries (default 2s)"),
    Flag("leader-elect-resource-lock", str, "must be leases"),
    Flag("leader-elect-resource-name", str, "the lease (default kube-scheduler, or the --scheduler-name)"),
    Flag("leader-elect-resource-namespace", str, "its namespace (default kube-system)"),
    *SHARED,
    Flag(
        "pod-max-in-unschedulable-pods-duration", parse_duration, "retry a pod after this long (default 5m)"
    ),
    Flag(
        "provisioning-requests", boolean, "ask Cluster Autoscaler for all of a waiting gang's nodes at once"
    ),
    Flag("provisioning-class", str, f"the class of those requests (default {ATOMIC_SCALE_UP})"),
    Flag("bind-address", address, "where to serve HTTPS (default 0.0.0.0)"),
    Flag("secure-port", port, "the HTTPS port, or 0 for none (default 10259)"),
    Flag("permit-port-sharing", boolean, "let other processes listen on the same port"),
    Flag("permit-address-sharing", boolean, "listen while old connections linger (always on)"),
    Flag("disable-http2-serving", boolean, "serve HTTP/1.1 only (always on)"),
    Flag("tls-cert-file", str, "the serving certificate (default: self-signed)"),
    Flag("tls-private-key-file", str, "its key"),
    Flag("cert-dir", str, "where to keep a self-signed certificate"),
    Flag("tls-min-version", str, "VersionTLS12 (default) or VersionTLS13"),
    Flag("tls-cipher-suites", strings, "the TLS 1.2 suites to allow, by their IANA names"),
    Flag("tls-sni-cert-key", repeated, "CERT,KEY[:NAME,...]: a certificate for some names; may be repeated"),
    Flag("client-ca-file", str, "the authority for client certificates (default: the cluster's)"),
    Flag(
        "authentication-kubeconfig", str, "for reviewing callers' tokens (default: the pod's service account)"
    ),
    Flag(
        "authentication-skip-lookup", boolean, "do not take the authority for certificates from the cluster"
    ),
    Flag("authentication-tolerate-lookup-failure", boolean, "go on if that may not be read (default true)"),
    Flag("authentication-token-webhook-cache-ttl", parse_duration, "remember a token for (default 10s)"),
    Flag(
        "authorization-kubeconfig", str, "for reviewing callers' rights (default: the pod's service account)"
    ),
    Flag("authorization-webhook-cache-authorized-ttl", parse_duration, "remember a yes for (default 10s)"),
    Flag("authorization-webhook-cache-unauthorized-ttl", parse_duration, "remember a no for (default 10s)"),
    Flag("authorization-always-allow-paths", strings, "open to anyone (default /healthz,/livez,/readyz)"),
    Flag("v", count, "log level: 2 shows each decision"),
    Flag("logging-format", log_format, "text (default) or json"),
    Flag("write-config-to", str, "write the configuration in force to this file, and exit"),
)


def _without_effect(why: str, **flags: Callable[[str], object]) -> list[Flag]:
    return [Flag(name.replace("_", "-"), parse, why) for name, parse in flags.items()]


WITHOUT_EFFECT = (
    *_without_effect(
        "callers are not taken from a front proxy's headers",
        requestheader_allowed_names=strings,
        requestheader_client_ca_file=str,
        requestheader_extra_headers_prefix=strings,
        requestheader_group_headers=strings,
        requestheader_uid_headers=strings,
        requestheader_username_headers=strings,
    ),
    *_without_effect(
        "every metric is always served",
        allow_metric_labels=strings,
        allow_metric_labels_manifest=str,
        disabled_metrics=strings,
        show_hidden_metrics_for_version=str,
    ),
    *_without_effect(
        "logs go to standard error, unbuffered",
        log_flush_frequency=parse_duration,
        log_json_info_buffer_size=parse_quantity,
        log_json_split_stream=boolean,
        log_text_info_buffer_size=parse_quantity,
        log_text_split_stream=boolean,
    ),
    *_without_effect("there is no pprof endpoint", profiling=boolean, contention_profiling=boolean),
    *_without_effect("set the gates that it would with --feature-gates", min_compatibility_version=strings),
    *_without_effect("Berth serves HTTP/1.1", http2_max_streams_per_connection=count),
    *_without_effect("Berth speaks JSON", kube_api_content_type=str),
    *_without_effect("-v sets one level for all", vmodule=str),
)


def add_flags(parser: argparse.ArgumentParser, flags: Iterable[Flag] = (*WORKING, *WITHOUT_EFFECT)) -> None:
    """A flag that is not given is None."""
    for flag in flags:
        names = ["-v", "--v"] if flag.name == "v" else [f"--{flag.name}"]
        about, parse = flag.about if flag in WORKING else argparse.SUPPRESS, _reporting(flag.parse)
        if flag.parse is boolean:
            parser.add_argument(*names, type=parse, help=about, nargs="?", const=True, metavar="BOOL")
        else:
            action = (
                "extend" if flag.parse in (strings, repeated, feature_gates, emulated_versions) else "store"
            )
            parser.add_argument(*names, type=parse, help=about, action=action, metavar="VALUE")


def emulation(args: argparse.Namespace) -> Emulation:
    return Emulation((args.emulated_version or [None])[-1], dict(args.feature_gates or ()))


def _reporting(parse: Callable[[str], object]) -> Callable[[str], object]:
    def checked(text: str) -> object:
        try:
            return parse(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from None
        except ValueError:
            raise argparse.ArgumentTypeError(f"{text!r} is not a valid value") from None

    return checked
