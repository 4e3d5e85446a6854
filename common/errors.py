"""The two ways in which a command ends badly, and help with wording them."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """The user's files or settings are wrong. The text names the file, the cause and the fix."""


class RunError(Exception):
    """The input was sound, and the run could not finish."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence to append that offers the nearest known word, or nothing if none is near."""
    nearest = get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
