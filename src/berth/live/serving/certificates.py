"""The TLS context of the HTTPS endpoint, renewed when its certificates or its clients' authority change."""

import fnmatch
import ipaddress
import re
import ssl
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Self

from berth.engine.changes import Change, Deleted, Listed, Updated
from berth.live import logs
from berth.live.client.requests import Client
from berth.live.client.watches import Watcher
from berth.live.files import changes
from berth.model.api import ConfigMap
from berth.model.base import InputError
from berth.model.kinds import config_map_kind

_CLUSTER_AUTHORITY = "kube-system/extension-apiserver-authentication"
TLS_VERSIONS = {
    "VersionTLS10": ssl.TLSVersion.TLSv1_2,
    "VersionTLS11": ssl.TLSVersion.TLSv1_2,
    "VersionTLS12": ssl.TLSVersion.TLSv1_2,
    "VersionTLS13": ssl.TLSVersion.TLSv1_3,
}


@dataclass(frozen=True)
class NamedCertificate:
    cert_file: str
    key_file: str
    #: Without any, the certificate's own are used.
    names: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        files, _, names = text.partition(":")
        if files.count(",") != 1:
            raise InputError(f"--tls-sni-cert-key: {text!r} is not CERT,KEY or CERT,KEY:NAME,NAME")
        cert_file, key_file = map(str.strip, files.split(","))
        return cls(cert_file, key_file, tuple(filter(None, map(str.strip, names.split(",")))))


@dataclass(frozen=True)
class TlsOptions:
    cert_file: str = ""
    key_file: str = ""
    #: Where a self-signed certificate is kept. Without one, it lasts as long as the process.
    cert_dir: str = ""
    min_version: str = ""
    cipher_suites: tuple[str, ...] = ()
    client_ca_file: str = ""
    named: tuple[NamedCertificate, ...] = ()


class Certificates:
    """New connections get the latest that could be loaded."""

    def __init__(self, options: TlsOptions, expects_authority: bool) -> None:
        if bool(options.cert_file) != bool(options.key_file):
            raise InputError("--tls-cert-file and --tls-private-key-file must be given together")
        self._options = options
        self._cluster_authority = ""
        self._asks_for_certificates = expects_authority or bool(options.client_ca_file)
        self._default, self._named = self._load()
        #: The one to listen with. It hands each connection over to the current one.
        self.context = self._default
        self.context.sni_callback = self._choose

    async def follow_files(self) -> None:
        options = self._options
        files = [options.cert_file, options.key_file, options.client_ca_file]
        files += [file for each in options.named for file in (each.cert_file, each.key_file)]
        async for _ in changes([Path(each) for each in files if each]):
            self._reload()

    async def follow_cluster(self, client: Client, required: bool) -> None:
        def take(change: Change) -> None:
            match change:
                case Updated(ConfigMap() as found):
                    self._cluster_authority = found.data.get("client-ca-file", "")
                case Listed(unreadable=why) if why and required:
                    raise InputError(f"cannot read ConfigMap {_CLUSTER_AUTHORITY}: {why}")
                case Deleted():
                    self._cluster_authority = ""
                case _:
                    return
            self._reload()

        await Watcher(client, config_map_kind(_CLUSTER_AUTHORITY)).follow(take)

    def _choose(self, connection: ssl.SSLObject | ssl.SSLSocket, name: str | None, _: object) -> None:
        wanted = (name or "").lower()
        matching = (
            context
            for pattern, context in self._named
            if pattern.count(".") == wanted.count(".") and fnmatch.fnmatchcase(wanted, pattern)
        )
        connection.context = next(matching, self._default)

    def _reload(self) -> None:
        try:
            self._default, self._named = self._load()
        except InputError as error:
            logs.warning("Keeping the certificates that were last loaded", err=str(error))

    def _load(self) -> tuple[ssl.SSLContext, list[tuple[str, ssl.SSLContext]]]:
        options, named = self._options, []
        for each in options.named:
            context = self._context(each.cert_file, each.key_file)
            named += [(name.lower(), context) for name in each.names or _names_in(each.cert_file)]
        named.sort(key=lambda each: "*" in each[0])
        if options.cert_file:
            return self._context(options.cert_file, options.key_file), named
        try:
            with tempfile.TemporaryDirectory() as scratch:
                files = [
                    Path(options.cert_dir or scratch) / f"kube-scheduler.{end}" for end in ("crt", "key")
                ]
                if not all(map(Path.exists, files)):
                    files[0].parent.mkdir(parents=True, exist_ok=True)
                    files[1].touch(0o600)
                    for file, content in zip(files, _self_signed(), strict=True):
                        file.write_bytes(content)
                return self._context(*map(str, files)), named
        except OSError as error:
            raise InputError(f"cannot keep a self-signed certificate: {error}") from None

    def _context(self, cert_file: str, key_file: str) -> ssl.SSLContext:
        context, authority = _plain_context(self._options), self._options.client_ca_file
        try:
            context.load_cert_chain(cert_file, key_file)
        except OSError as error:
            cause = f"{cert_file} and {key_file}: {error.strerror}"
            raise InputError(f"cannot load the serving certificate from {cause}") from None
        try:
            if authority or self._cluster_authority:
                context.load_verify_locations(authority or None, cadata=self._cluster_authority or None)
        except OSError as error:
            cause = f"{authority or _CLUSTER_AUTHORITY}: {error.strerror}"
            raise InputError(f"cannot load the authority for client certificates from {cause}") from None
        if self._asks_for_certificates:
            context.verify_mode = ssl.CERT_OPTIONAL
            # As in Go, an authority that is listed need not be a root.
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return context


def _plain_context(options: TlsOptions) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if (options.min_version or "VersionTLS12") not in TLS_VERSIONS:
        raise InputError(f"--tls-min-version: must be one of {', '.join(TLS_VERSIONS)}")
    context.minimum_version = TLS_VERSIONS[options.min_version or "VersionTLS12"]
    # As in Go, the suites of TLS 1.3 cannot be chosen.
    if suites := [
        _openssl_name(name) for name in options.cipher_suites if not re.match("TLS_(AES|CHACHA)", name)
    ]:
        try:
            context.set_ciphers(":".join(suites))
        except ssl.SSLError:
            raise InputError("--tls-cipher-suites: none of these is available") from None
    # A resumed session would outlive the authority that let its client in.
    context.options |= ssl.OP_NO_TICKET
    context.num_tickets = 0
    return context


def _openssl_name(suite: str) -> str:
    name = suite.removeprefix("TLS_").removeprefix("RSA_").replace("WITH_", "").replace("_CBC", "")
    return name.replace("AES_", "AES").replace("POLY1305_SHA256", "POLY1305").replace("_", "-")


def _names_in(cert_file: str) -> list[str]:
    from cryptography import x509

    certificate = x509.load_pem_x509_certificate(Path(cert_file).read_bytes())
    names = [str(each.value) for each in certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)]
    for extension in certificate.extensions:
        if isinstance(extension.value, x509.SubjectAlternativeName):
            names += extension.value.get_values_for_type(x509.DNSName)
    return names


@cache
def _self_signed() -> tuple[bytes, bytes]:
    """A certificate and its key."""
    # Imported here, since it costs memory that a given certificate does not need.
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    # RSA, as kube-scheduler's is, since --tls-cipher-suites often allows nothing else.
    key, now = rsa.generate_private_key(65537, 2048), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "berth")])
    hosts = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=365))
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem), secret
