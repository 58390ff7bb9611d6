"""The flags of the HTTPS endpoint, into its options."""

import argparse
import os

from berth.live.client.kubeconfig import SERVICE_ACCOUNT, Target, find_target, from_service_account
from berth.live.serving.access import AccessOptions
from berth.live.serving.certificates import NamedCertificate, TlsOptions
from berth.live.serving.server import ServingOptions


def serving_options(args: argparse.Namespace) -> ServingOptions:
    allowed, port = (
        args.authorization_always_allow_paths,
        10259 if args.secure_port is None else args.secure_port,
    )
    return ServingOptions(
        address=args.bind_address or "0.0.0.0",
        port=port,
        always_allowed=("/healthz", "/livez", "/readyz") if allowed is None else tuple(allowed),
        tls=TlsOptions(
            args.tls_cert_file or "",
            args.tls_private_key_file or "",
            args.cert_dir or "",
            args.tls_min_version or "",
            tuple(args.tls_cipher_suites or ()),
            args.client_ca_file or "",
            tuple([NamedCertificate.parse(each) for each in args.tls_sni_cert_key or ()]),
        ),
        access=_access(args) if port else AccessOptions(),
        share_port=bool(args.permit_port_sharing),
    )


def _access(args: argparse.Namespace) -> AccessOptions:
    def ttl(given: float | None) -> float:
        return AccessOptions.token_ttl if given is None else given

    authenticator = _reviewer(args.authentication_kubeconfig)
    return AccessOptions(
        authenticator=authenticator,
        authorizer=_reviewer(args.authorization_kubeconfig),
        token_ttl=ttl(args.authentication_token_webhook_cache_ttl),
        allowed_ttl=ttl(args.authorization_webhook_cache_authorized_ttl),
        denied_ttl=ttl(args.authorization_webhook_cache_unauthorized_ttl),
        looks_up_authority=bool(
            authenticator and not (args.authentication_skip_lookup or args.client_ca_file)
        ),
        needs_authority=args.authentication_tolerate_lookup_failure is False,
    )


def _reviewer(kubeconfig: str | None) -> Target | None:
    if kubeconfig:
        return find_target(kubeconfig)
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and (SERVICE_ACCOUNT / "token").exists()
    return from_service_account() if in_pod else None
