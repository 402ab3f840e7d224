"""The certificate by which the processes of one cluster know each other across machines."""

from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from setpoint.storage.atomic import atomic_write


def kept_identity(path: Path) -> Path:
    """Its dates are wide open, so that no node's clock can lock it out. Delete the file to replace it."""
    if not path.exists():
        key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=setpoint")
        since, until = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
        unsigned = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), since, until)
        certificate = unsigned.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
        with atomic_write(path, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()) + certificate):
            pass
    return path
