"""A page that carries the coordinator's signature, in a comment on its last line.

A statement can so be checked away from its run's folder.
"""

import re
from typing import Final

from fedtally.common.util.signing import PublicKey, Signature, SigningKey

_LAST_LINE: Final = re.compile(
    rb"<!-- fedtally signature (?P<value>[A-Za-z0-9+/=]+) by "
    rb"(?P<key>ecdsa-sha2-nistp384 [A-Za-z0-9+/]{182}==) -->\s*\Z"
)


def sign_page(page: bytes, key: SigningKey) -> bytes:
    """Return a page with a signature on all of it."""
    signature = key.sign("page", _with_plain_line_ends(page))
    return page + f"<!-- fedtally signature {signature.value} by {signature.key} -->\n".encode()


def without_signature(page: bytes) -> bytes:
    """Return a page as it was before any signing."""
    return _LAST_LINE.sub(b"", page, count=1)


def signer_of(page: bytes) -> PublicKey | None:
    """Return the key that signed a page, or None if the page ends in no signature.

    Raises ValueError if the signature doesn't fit the page.
    """
    found = _LAST_LINE.search(page)
    if not found:
        return None
    signature = Signature(key=found["key"].decode(), value=found["value"].decode())
    if not signature.fits("page", _with_plain_line_ends(page[: found.start()])):
        raise ValueError("the signature doesn't fit")
    return signature.key


def _with_plain_line_ends(page: bytes) -> bytes:
    """Undo what mail and Windows do to a text file, which no browser shows."""
    return page.replace(b"\r\n", b"\n")
