"""The TLS context of the HTTPS endpoint."""

import ipaddress
import re
import ssl
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from berth.model.base import InputError

TLS_VERSIONS = {
    "VersionTLS10": ssl.TLSVersion.TLSv1_2,
    "VersionTLS11": ssl.TLSVersion.TLSv1_2,
    "VersionTLS12": ssl.TLSVersion.TLSv1_2,
    "VersionTLS13": ssl.TLSVersion.TLSv1_3,
}


@dataclass(frozen=True)
class TlsOptions:
    cert_file: str = ""
    key_file: str = ""
    #: Where a self-signed certificate is kept. Without one, it lasts as long as the process.
    cert_dir: str = ""
    min_version: str = ""
    cipher_suites: tuple[str, ...] = ()


def server_context(options: TlsOptions) -> ssl.SSLContext:
    if bool(options.cert_file) != bool(options.key_file):
        raise InputError("--tls-cert-file and --tls-private-key-file must be given together")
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
    try:
        if options.cert_file:
            context.load_cert_chain(options.cert_file, options.key_file)
        else:
            with tempfile.TemporaryDirectory() as scratch:
                context.load_cert_chain(*_self_signed(Path(options.cert_dir or scratch)))
    except OSError as error:
        files = f"{options.cert_file} and {options.key_file}" if options.cert_file else options.cert_dir
        raise InputError(f"cannot load the serving certificate from {files}: {error.strerror}") from None
    return context


def _openssl_name(suite: str) -> str:
    name = suite.removeprefix("TLS_").removeprefix("RSA_").replace("WITH_", "").replace("_CBC", "")
    return name.replace("AES_", "AES").replace("POLY1305_SHA256", "POLY1305").replace("_", "-")


def _self_signed(folder: Path) -> tuple[Path, Path]:
    cert_file, key_file = folder / "kube-scheduler.crt", folder / "kube-scheduler.key"
    if cert_file.exists() and key_file.exists():
        return cert_file, key_file
    # Imported here, since it costs memory that a given certificate does not need.
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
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
    folder.mkdir(parents=True, exist_ok=True)
    key_file.touch(0o600)
    key_file.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    cert_file.write_bytes(certificate.public_bytes(pem))
    return cert_file, key_file
