"""Checks the configuration's extenders."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from berth.config.schema import Configuration, ExtenderConfig
from berth.framework.extender import ClientTls, Extender
from berth.model.base import InputError, at
from berth.model.quantity import parse_duration
from berth.model.resources import is_extended

_DEFAULT_TIMEOUT = 5


def extenders_of(given: Sequence[ExtenderConfig]) -> tuple[Extender, ...]:
    """Ignorable ones come last, as in kube-scheduler."""
    if sum(bool(each.bind_verb) for each in given) > 1:
        raise InputError("extenders: only one may have a bindVerb")
    extenders, managed = [], set()
    for index, each in enumerate(given):
        try:
            for resource in each.managed_resources:
                if not is_extended(resource.name) or resource.name in managed:
                    raise InputError(
                        f"managedResources: {resource.name!r} must be an extended resource, listed once"
                    )
                managed.add(resource.name)
            extenders.append(_extender(each))
        except InputError as error:
            raise InputError(f"extenders[{index}].{error}") from None
    return tuple(sorted(extenders, key=lambda each: each.ignorable))


def without_secrets(config: Configuration) -> Configuration:
    extenders = [
        replace(each, tls_config=replace(each.tls_config, key_data=b"")) for each in config.extenders
    ]
    return replace(config, extenders=tuple(extenders))


def _extender(given: ExtenderConfig) -> Extender:
    try:
        url = urlsplit(given.url_prefix)
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise InputError(f"urlPrefix: {given.url_prefix!r} is not an http or https URL")
    if given.prioritize_verb and given.weight <= 0:
        raise InputError("weight: must be above 0 with a prioritizeVerb")
    with at("httpTimeout"):
        timeout = parse_duration(given.http_timeout or "0")
    return Extender(
        url=given.url_prefix.rstrip("/"),
        filter_verb=given.filter_verb,
        prioritize_verb=given.prioritize_verb,
        preempt_verb=given.preempt_verb,
        bind_verb=given.bind_verb,
        weight=given.weight,
        timeout=timeout if timeout > 0 else _DEFAULT_TIMEOUT,
        knows_nodes=given.node_cache_capable,
        ignorable=given.ignorable,
        managed_resources=frozenset(each.name for each in given.managed_resources),
        ignored_resources=frozenset(
            each.name for each in given.managed_resources if each.ignored_by_scheduler
        ),
        tls=_tls(given),
    )


def _tls(given: ExtenderConfig) -> ClientTls:
    def pem(data: bytes, file: str) -> bytes:
        try:
            return data or (Path(file).read_bytes() if file else b"")
        except OSError as error:
            raise InputError(f"tlsConfig: {file}: {error.strerror}") from None

    tls = given.tls_config
    authority = pem(tls.ca_data, tls.ca_file)
    # As in kube-scheduler, `enableHTTPS` with no authority trusts any server.
    verifies = not (tls.insecure or (given.enable_https and not authority))
    return ClientTls(
        verifies,
        tls.server_name,
        authority,
        pem(tls.cert_data, tls.cert_file),
        pem(tls.key_data, tls.key_file),
    )
