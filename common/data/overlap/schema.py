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
    validation_rows: tuple[NonNegativeInt, ...] = ()
    """Which examples of the validation set they are."""
