"""Why a member has its share, in report.json. docs/why.md describes each key."""

from typing import Literal

from pydantic import Field

from fedtally.server.results.base import ResultModel

Reason = Literal[
    "wrong-labels",
    "faulty-model",
    "missing-classes",
    "differs",
    "repeats",
    "owner",
    "conflicts",
    "weak-alone",
    "less-is-enough",
    "more-adds-less",
    "covered",
    "overlap",
    "rare-classes",
    "others-earn-little",
    "enough-alone",
    "strong-alone",
    "first-examples",
    "complements",
    "method",
    "chance",
    "unknown",
]


class Why(ResultModel):
    """What one member's data adds to all the others', and what sets its share apart from its size.

    Every change is everyone's score less that of everyone but this member.
    """

    score_without: float | None = None
    """The score of everyone else together. This and `added` are null if nothing forecasts them."""
    added: float | None = None
    is_clear: bool = False
    """Whether `added` is further from 0 than chance would put it."""
    classes: dict[str, float] = Field(default_factory=dict)
    """The change for each class where it is clear, the largest first."""
    sites: dict[str, float] = Field(default_factory=dict)
    """The same on each other member's holdout."""
    for_size: Literal["low", "high"] | None = None
    """How its share compares with its fraction of the examples. Null if the two are close."""
    reason: Reason | None = None
    """Why they are not."""
