"""The keys of a deployed run."""

from collections.abc import Callable
from dataclasses import dataclass

from fedtally.common.util.signing import PublicKey, SigningKey


@dataclass(frozen=True)
class Signers:
    """The coordinator's private key, and the way to find members' public ones."""

    coordinator: SigningKey
    key_of: Callable[[str], PublicKey | None]
    """Returns the key that a member has now, since keys can be replaced during a run."""
