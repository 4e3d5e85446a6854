"""Certificates that fedtally did not issue: a company's for the coordinator, and its proxy's CA."""

import ssl
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Final, Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, pkcs7

from fedtally.common.errors import InputError
from fedtally.common.util.files import write_atomically

TRUST_FOLDER: Final = "trust"
"""The folder in a kit where the member puts the certificates of further authorities."""


def read_certificates(path: Path) -> list[x509.Certificate]:
    """Return the certificates in a PEM, DER or PKCS #7 file."""
    content = _read(path)
    with suppress(ValueError):
        return x509.load_pem_x509_certificates(content)
    with suppress(ValueError):
        return [x509.load_der_x509_certificate(content)]
    for load in (pkcs7.load_pem_pkcs7_certificates, pkcs7.load_der_pkcs7_certificates):
        with suppress(ValueError, UnsupportedAlgorithm):
            return load(content)
    raise InputError(f"{path}: this holds no certificate. Use a .crt, .cer, .pem or .p7b file.")


def trusted_authorities(kit: Path) -> bytes:
    """Return, as PEM, the authorities that a kit trusts: its own, and any that its member added."""
    paths = [kit / "ca.crt", *sorted((kit / TRUST_FOLDER).glob("[!.]*"))]
    return _as_pem(certificate for path in paths for certificate in read_certificates(path))


@dataclass(frozen=True)
class CertificateFiles:
    """The files that the options --certificate, --key and --ca name."""

    certificate: Path
    key: Path
    authority: Path | None


@dataclass(frozen=True)
class CompanyCertificate:
    """A server certificate that the coordinator's company has issued, in PEM form."""

    chain: bytes
    """The server's certificate, and then any intermediate ones."""
    key: bytes
    authorities: bytes
    """What members must trust to accept it."""

    @classmethod
    def read(cls, certificate: Path, key: Path, authority: Path, host: str) -> Self:
        """Read the three files, and refuse them unless a member that calls `host` would accept."""
        try:
            private_key = serialization.load_pem_private_key(_read(key), None)
        except (TypeError, ValueError, UnsupportedAlgorithm) as error:
            raise InputError(
                f"{key}: this is not a PEM private key without a passphrase. `openssl pkey` takes "
                "a passphrase off, and `openssl pkcs12 -nodes` unpacks a .pfx file."
            ) from error
        chain = read_certificates(certificate)
        own = [each for each in chain if each.public_key() == private_key.public_key()]
        if not own:
            raise InputError(f"{certificate}: this was not issued for the key in {key}.")
        company = cls(
            chain=_as_pem(dict.fromkeys([*own, *chain])),
            key=private_key.private_bytes(
                Encoding.PEM, PrivateFormat.PKCS8, serialization.NoEncryption()
            ),
            authorities=_as_pem(read_certificates(authority)),
        )
        try:
            company._try_handshake(host)
        except ssl.SSLError as error:
            reason = getattr(error, "verify_message", error.reason)
            raise InputError(
                f"{certificate}: members would refuse this ({reason}). It must be valid now for "
                f"{host}, hold any intermediate certificates, and lead to a root in {authority}."
            ) from error
        return company

    def write(self, tls: Path) -> None:
        """Write server.crt and server.key into a folder."""
        write_atomically(tls / "server.key", self.key, 0o600)
        write_atomically(tls / "server.crt", self.chain)

    def _try_handshake(self, host: str) -> None:
        """Go through a TLS handshake in memory, so that the verdict is the members' own."""
        server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.TemporaryDirectory(prefix="fedtally-") as scratch:
            self.write(Path(scratch))
            server_context.load_cert_chain(Path(scratch, "server.crt"), Path(scratch, "server.key"))
        client_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        client_context.load_verify_locations(cadata=self.authorities.decode())
        to_server, to_client = ssl.MemoryBIO(), ssl.MemoryBIO()
        client = client_context.wrap_bio(to_client, to_server, server_hostname=host)
        server = server_context.wrap_bio(to_server, to_client, server_side=True)
        for side in (client, server, client):  # the client's second step checks the certificate
            with suppress(ssl.SSLWantReadError):
                side.do_handshake()


def _as_pem(certificates: Iterable[x509.Certificate]) -> bytes:
    return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in certificates)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
