"""A learning curve through the teachers' scores: docs/forecast.md, "The learning curve"."""

from typing import Final

import numpy as np

from fedtally.common.util.arrays import Booleans, Floats

# The best teacher has come at most this fraction of the way to the ceiling, so its data is finite.
_MAX_PROGRESS: Final = 0.98
_BISECTIONS: Final = 50


class LearningCurve:
    """The game in which members pool their useful data, and more of it gains ever less.

    An amount q of useful data gains `q / (1 + q / ceiling)` over the baseline. A member's amount is
    what its own gain implies, and the ceiling is where all amounts together give everyone's gain.
    There is one curve for each weighting of the validation set.
    """

    def __init__(self, gains_alone: Floats, gain_together: Floats) -> None:
        """Fit to gains of members x weightings, none negative, and of (weightings,)."""
        best = gains_alone.max(axis=0)
        # The search is for one over the ceiling, which is 0 if gains simply add up.
        low = np.zeros_like(best)
        high = _MAX_PROGRESS / np.where(best > 0, best, 1)
        everyone = np.ones((1, len(gains_alone)), dtype=bool)
        for _ in range(_BISECTIONS):
            self._bend = (low + high) / 2
            self._amounts = gains_alone / (1 - self._bend * gains_alone)
            is_too_high = self.gains(everyone)[0] > gain_together
            low = np.where(is_too_high, self._bend, low)
            high = np.where(is_too_high, high, self._bend)

    def gains(self, coalitions: Booleans, weightings: slice = slice(None)) -> Floats:
        """Return each coalition's gain over the baseline: coalitions x weightings."""
        amounts = coalitions @ self._amounts[:, weightings]
        gains: Floats = amounts / (1 + self._bend[weightings] * amounts)
        return gains
