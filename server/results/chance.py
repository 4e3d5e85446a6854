"""The `against_chance` key of report.json: whether there is any gain to pay for."""

from typing import Final

from fedtally.server.results.base import ResultModel

LEVEL: Final = 0.02
"""Chance is ruled out by a p-value under this."""


class AgainstChance(ResultModel):
    """Two tests that the members' data has taught the models something. Both must pass."""

    score: float
    """The best score of the models that were tested."""
    baseline: float
    """The score that needs no member's data. It is never under a constant answer's."""
    gain_p_value: float
    """How often the luck of the judging examples alone would give some model such a gain."""
    targets_p_value: float | None
    """How often random targets at every member would look as sound. Null if that can't be told."""

    @property
    def gain_can_be_chance(self) -> bool:
        """Whether no model can be told from the baseline."""
        return self.gain_p_value >= LEVEL

    @property
    def targets_can_be_random(self) -> bool:
        """Whether models that score well may have done so by luck, on random targets."""
        return self.targets_p_value is not None and self.targets_p_value >= LEVEL
