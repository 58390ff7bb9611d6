"""A throwaway certificate authority for client certificates."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


def _name(user, groups=()):
    organisations = [x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, group) for group in groups]
    return x509.Name([*organisations, x509.NameAttribute(x509.NameOID.COMMON_NAME, user)])


class Authority:
    def __init__(self, path):
        self.path = path
        self._key = ec.generate_private_key(ec.SECP256R1())
        path.write_text(self._sign(_name(path.stem), self._key, is_authority=True))

    def issue(self, user, *groups):
        """A certificate and its key."""
        key = ec.generate_private_key(ec.SECP256R1())
        secret = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return self._sign(_name(user, groups), key, is_authority=False), secret.decode()

    def _sign(self, subject, key, is_authority):
        now = datetime.now(UTC)
        builder = (
            x509.CertificateBuilder(
                _name(self.path.stem), subject, key.public_key(), x509.random_serial_number()
            )
            .not_valid_before(now - timedelta(hours=1))
            .not_valid_after(now + timedelta(days=1))
            .add_extension(x509.BasicConstraints(is_authority, None), critical=True)
        )
        return builder.sign(self._key, hashes.SHA256()).public_bytes(PEM).decode()
