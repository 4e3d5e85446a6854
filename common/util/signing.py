"""Signing bytes and checking signatures, by ECDSA with P-384 keys and SHA-384."""

import base64
import hashlib
from dataclasses import dataclass, field
from typing import Annotated, Final, Literal, cast

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import BaseModel, Field

CURVE: Final = ec.SECP384R1()

Purpose = Literal["answer", "report", "page", "proposal"]
"""What a signature is for. One that was made for one purpose is worthless for any other."""
PublicKey = Annotated[str, Field(pattern=r"^ecdsa-sha2-nistp384 [A-Za-z0-9+/]{182}==$")]
"""A public key as a line of OpenSSH's, without a comment."""


class Signature(BaseModel, frozen=True):
    """A signature, with the key that is said to have made it."""

    key: PublicKey
    value: str
    """DER, in base64."""

    def fits(self, purpose: Purpose, content: bytes) -> bool:
        """Tell whether its key signed this content for this purpose."""
        key = parse_public_key(self.key)
        if key is None:
            return False
        try:
            value = base64.b64decode(self.value, validate=True)
            key.verify(value, _prefixed(purpose, content), ec.ECDSA(hashes.SHA384()))
        except (InvalidSignature, ValueError):
            return False
        return True


@dataclass(frozen=True)
class SigningKey:
    """A member's or the coordinator's private key."""

    _key: ec.EllipticCurvePrivateKey = field(repr=False)

    @property
    def public(self) -> PublicKey:
        """Its public half."""
        return as_openssh(self._key.public_key())

    def sign(self, purpose: Purpose, content: bytes) -> Signature:
        """Sign some content. The same content always gets the same signature, by RFC 6979."""
        algorithm = ec.ECDSA(hashes.SHA384(), deterministic_signing=True)
        value = self._key.sign(_prefixed(purpose, content), algorithm)
        return Signature(key=self.public, value=base64.b64encode(value).decode())


def parse_public_key(line: str) -> ec.EllipticCurvePublicKey | None:
    """Return the P-384 key in a line of a `.pub` file, or None if it holds anything else."""
    try:
        key = serialization.load_ssh_public_key(line.strip().encode())
    except (ValueError, UnsupportedAlgorithm):
        return None
    is_p384 = isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == CURVE.name
    return cast(ec.EllipticCurvePublicKey, key) if is_p384 else None


def as_openssh(key: ec.EllipticCurvePublicKey) -> PublicKey:
    """Return a public key as text."""
    return key.public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    ).decode()


def key_fingerprint(key: PublicKey) -> str:
    """Return a key's fingerprint as `ssh-keygen -l` shows it, for two people to compare."""
    digest = hashlib.sha256(base64.b64decode(key.split()[1])).digest()
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


def _prefixed(purpose: Purpose, content: bytes) -> bytes:
    # Flower signs a bare timestamp with a member's key, under SHA-256. None starts like this.
    return f"fedtally {purpose} 1\n".encode() + content
