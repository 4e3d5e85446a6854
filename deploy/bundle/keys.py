"""The deployment's certificate authority, its server certificate, and members' keys."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import Final, cast

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedtally.common.errors import InputError
from fedtally.common.util.files import write_atomically
from fedtally.common.util.signing import CURVE, as_openssh, parse_public_key

AUTHORITY_NAME: Final = "fedtally consortium CA"
CA_LIFETIME: Final = timedelta(days=3650)
_SERVER_LIFETIME: Final = timedelta(days=365)
# The proxy makes a TLS handshake for every call, and this curve is many times as fast as P-384.
_TLS_CURVE: Final = ec.SECP256R1()
# Other containers reach the SuperLink by the first name, and its own container by the second.
_INTERNAL_HOST_NAMES: Final = ("superlink", "localhost")


def create_authority(key_path: Path, certificate_path: Path) -> None:
    """Write the key and the self-signed certificate of a new certificate authority."""
    key = _write_new_key(key_path, _TLS_CURVE)
    name = _name(AUTHORITY_NAME)
    signs_certificates = x509.KeyUsage(
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=True,
        encipher_only=False,
        decipher_only=False,
    )
    certificate = (
        _certificate_builder(name, key, name, CA_LIFETIME)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True)
        .sign(key, hashes.SHA256())
    )
    write_atomically(certificate_path, certificate.public_bytes(Encoding.PEM))


def issue_server_certificate(
    ca_key: Path, ca_certificate: Path, host: str, tls: Path, lifetime: timedelta = _SERVER_LIFETIME
) -> None:
    """Write a new server.key and server.crt into the folder `tls`."""
    signer = cast(
        ec.EllipticCurvePrivateKey, serialization.load_pem_private_key(ca_key.read_bytes(), None)
    )
    issuer = x509.load_pem_x509_certificate(ca_certificate.read_bytes()).subject
    key = _write_new_key(tls / "server.key", _TLS_CURVE)
    hosts = x509.SubjectAlternativeName(
        map(_host_name, dict.fromkeys([host, *_INTERNAL_HOST_NAMES]))
    )
    certificate = (
        _certificate_builder(_name("fedtally coordinator"), key, issuer, lifetime)
        .add_extension(hosts, critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
        .sign(signer, hashes.SHA256())
    )
    write_atomically(tls / "server.crt", certificate.public_bytes(Encoding.PEM))


def expiry(certificate: Path) -> datetime:
    """Return when a certificate expires, in UTC."""
    return x509.load_pem_x509_certificate(certificate.read_bytes()).not_valid_after_utc


def create_member_key(path: Path) -> str:
    """Write a key for signing and its `.pub` as ssh-keygen would, and return the public half."""
    key = _write_new_key(path, CURVE, PrivateFormat.OpenSSH)
    public = as_openssh(key.public_key())
    write_atomically(path.with_name(f"{path.name}.pub"), f"{public}\n")
    return public


def read_member_key(path: Path) -> ec.EllipticCurvePrivateKey:
    """Return the private key in a kit's member.key."""
    remedy = (
        "Restore it, or delete keys/, start again, and send the new keys/member.key.pub to the "
        "coordinator."
    )
    return read_private_key(path, remedy, "there is no key yet. The first start makes one.")


def read_private_key(path: Path, remedy: str, if_missing: str = "") -> ec.EllipticCurvePrivateKey:
    """Return a key that `create_member_key` or ssh-keygen wrote."""
    try:
        key = serialization.load_ssh_private_key(path.read_bytes(), None)
    except FileNotFoundError as error:
        raise InputError(f"{path}: {if_missing or f'this is missing. {remedy}'}") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Let this user read it.") from error
    except (TypeError, ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise InputError(f"{path}: this is damaged, or has a passphrase. {remedy}")
    return key


def read_public_key(path: Path) -> str:
    """Return the member's public key in a `.pub` file, or refuse any other kind of file."""
    try:
        key = parse_public_key(path.read_text("utf-8-sig", "replace"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    if key is None:
        raise InputError(
            f"{path}: this is not the public half of an ECDSA P-384 key. Ask the member for its "
            "keys/member.key.pub, never for member.key."
        )
    return as_openssh(key)


def as_pem(public_key: str) -> bytes:
    """Convert an OpenSSH public key to PEM, the form in which Flower registers it."""
    key = serialization.load_ssh_public_key(public_key.encode())
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


def _write_new_key(
    path: Path, curve: ec.EllipticCurve, key_format: PrivateFormat = PrivateFormat.PKCS8
) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(curve)
    write_atomically(
        path, key.private_bytes(Encoding.PEM, key_format, serialization.NoEncryption()), 0o600
    )
    return key


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _certificate_builder(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, issuer: x509.Name, lifetime: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer_name=issuer,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),  # members' clocks may be behind
        not_valid_after=now + lifetime,
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
