"""The fingerprint of a member's data, which comes with each of its answers.

It is an HMAC of the examples as they are read, under a salt that never leaves the member. Whoever
holds two can tell whether the data is the same, and can't test a guess at what it is.
"""

import hmac
from typing import Final, Literal

PATTERN: Final = r"[0-9a-f]{8}-[0-9a-f]{32}(-targets)?"
"""A name for the salt, the HMAC, and a mark if that covers the targets and not the inputs."""
NO_SALT: Final = b""
"""A simulated member's, whose coordinator has the data anyway."""

_ONLY_TARGETS: Final = "-targets"

Sameness = Literal["same", "changed", "unknown"]


def fingerprint_of(salt: bytes, member: str, digest: str, covers_inputs: bool) -> str:
    """Return the fingerprint of a member's data that has this hash."""
    salt_name = hmac.digest(salt, f"salt of {member}".encode(), "sha256").hex()[:8]
    mac = hmac.digest(salt, f"data {digest} of {member}".encode(), "sha256").hex()[:32]
    return f"{salt_name}-{mac}{'' if covers_inputs else _ONLY_TARGETS}"


def sameness(before: str | None, now: str | None) -> Sameness:
    """Tell what two fingerprints show of a member's data. Release 0.1.0 sent none."""
    if before is None or now is None or before.partition("-")[0] != now.partition("-")[0]:
        return "unknown"
    if before != now:
        return "changed"
    return "unknown" if now.endswith(_ONLY_TARGETS) else "same"


def why_unknown(before: str | None, now: str | None) -> str:
    """Say why two fingerprints can't show that the data is the same."""
    if before is None or now is None:
        return "release 0.1.0 gives no fingerprint of its data"
    if before == now:
        return "its loader gives other inputs at each reading"
    return "its fingerprints have different salts"
