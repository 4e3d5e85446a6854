"""The errors that end a command, and help with wording them."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import Final

_FAULTS_SHOWN: Final = 30


class InputError(Exception):
    """The user's files or settings are wrong. Each fault names the file, the cause and the fix."""

    @property
    def faults(self) -> list[str]:
        """Every fault, although the error's text shows only the first few."""
        return list(self.args)

    def __str__(self) -> str:
        lines = self.faults[:_FAULTS_SHOWN]
        if hidden := self.faults[_FAULTS_SHOWN:]:
            lines.append(f"And {len(hidden):,} more. `fedtally check` lists all of a site's.")
        return "\n".join(lines)


class NewerFormatError(InputError):
    """A file may be sound, but it takes a newer fedtally to read it."""


class RunError(Exception):
    """The input was sound, and the run could not finish."""


def suggest(word: str, known: Iterable[str], key: Callable[[str], str] = str) -> str:
    """Return a sentence to append that offers the nearest known word, or "" if none is near."""
    by_key = {key(each): each for each in known}
    nearest = get_close_matches(key(word), by_key, n=1)
    return f" Did you mean {by_key[nearest[0]]!r}?" if nearest else ""
