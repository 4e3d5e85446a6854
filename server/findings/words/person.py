"""The words by which a message speaks of a member in the report, or to it in its statement."""

from dataclasses import dataclass
from typing import Final


@dataclass(frozen=True)
class Person:
    """One grammatical person. Each field is named for its words in the report."""

    it: str
    its: str
    it_has: str
    it_does: str
    s: str
    """The ending of a regular verb."""
    names_others: bool
    """Whether the reader may learn another member's name and numbers."""

    def other(self, name: str) -> str:
        """Return what to call another member."""
        return name if self.names_others else "another member"


IT: Final = Person("it", "its", "it has", "it does", "s", names_others=True)
YOU: Final = Person("you", "your", "you have", "you do", "", names_others=False)
