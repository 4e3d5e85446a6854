"""The report's evidence for keeping groups apart. See docs/groups.md, "The reason for a split"."""

from typing import Literal

from fedtally.server.results.base import Names, ResultModel

JudgedBy = Literal["own", "pooled", "both"]
"""Whose data gave a score: members' own holdouts, the pooled set, or each for some members."""


class Gain(ResultModel):
    """What the members of one group gain, on average, by training apart from another group."""

    members: Names
    gain: float
    """The rise in their score, by the study's metric. Negative if they lose."""
    error: float
    """Its standard error."""
    judged_by: JudgedBy
    saving: float
    """The fall in a member's cost, in the study's own units."""
    has_wrong_labels: bool
    """Whether all of them have a finding on their labels. Others may leave those at any gain."""


class Separation(ResultModel):
    """Why a group doesn't train with the largest of the other groups."""

    other: str
    """That group's label."""
    ours: Gain
    theirs: Gain
    is_clear: bool
    """Whether one side would leave the other. If not, the two as one would split another way."""


class Caution(ResultModel):
    """How much evidence it took to split the members."""

    chance: float
    """At most this fraction of federations should be split when no split gains anything."""
    tried: int
    """The number of ways to split everyone that were tried."""
    judged_by: JudgedBy
