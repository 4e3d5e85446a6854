"""The two ways in which a command ends badly, and help with wording them."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import Final

_FAULTS_SHOWN: Final = 30


class InputError(Exception):
    """The user's files or settings are wrong. Each fault names the file, the cause and the fix."""

    @property
    def faults(self) -> list[str]:
        return list(self.args)

    def __str__(self) -> str:
        more = len(self.faults[_FAULTS_SHOWN:])
        rest = [f"And {more:,} more. `fedtally check` lists all of a site's."] * bool(more)
        return "\n".join(self.faults[:_FAULTS_SHOWN] + rest)


class RunError(Exception):
    """The input was sound, and the run could not finish."""


def suggest(word: str, known: Iterable[str], key: Callable[[str], str] = str) -> str:
    """A sentence to append that offers the nearest known word, or nothing if none is near."""
    by_key = {key(each): each for each in known}
    nearest = get_close_matches(key(word), by_key, n=1)
    return f" Did you mean {by_key[nearest[0]]!r}?" if nearest else ""
