"""The versions of the protocol, and which of them a study is run by."""

from typing import Final

from fedtally.common.study.rules import Rules

FIRST_PROTOCOL: Final = 1
"""Release 0.1.0's, whose answers need no signature."""
PROTOCOL_VERSION: Final = 2
"""The latest. A deployed member signs every answer, and takes proposals."""
PROTOCOLS: Final = range(FIRST_PROTOCOL, PROTOCOL_VERSION + 1)
"""Those that this release speaks."""


def protocol_for(agreed: Rules) -> int:
    """Return the oldest protocol that serves a study, so that no member need upgrade for nothing.

    Release 0.1.0 can't read a study that has versions of its formulas.
    """
    has_versions = any(key.startswith("versions.") for key in agreed)
    return PROTOCOL_VERSION if has_versions else FIRST_PROTOCOL
