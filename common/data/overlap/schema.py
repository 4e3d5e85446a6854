"""What the evidence keeps of an overlap: counts, and nothing of any member's record."""

from typing import Literal

from pydantic import BaseModel, NonNegativeInt, PositiveInt

SharedWith = Literal["validation", "test", "holdout", "member"]


class Overlap(BaseModel, frozen=True):
    """Records that a member trains on, and that are somewhere else too."""

    member: str
    shared_with: SharedWith
    other_member: str | None = None
    """Whose training data or holdout they are in. A holdout may be the member's own."""
    count: PositiveInt
    """How many of the other data's examples the member has."""
    other_size: PositiveInt
    by_chance: NonNegativeInt
    unnamed: NonNegativeInt = 0
    """About how many more it has, which can't be told from records that repeat by nature."""
    validation_rows: tuple[NonNegativeInt, ...] = ()
    """Which examples of the validation set they are."""


def unnamed_in_words(unnamed: int) -> str:
    """Return a sentence, with a space before it, on the copies that can't be named, if any."""
    if not unnamed:
        return ""
    return f" About {unnamed:,} more are probably copies too, but look like natural repeats."
