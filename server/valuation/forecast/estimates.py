"""What the forecast gives for each coalition, by name and as one matrix."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedtally.common.util.arrays import Floats


@dataclass(frozen=True)
class Estimates:
    """The forecast accuracy, and the variants of it that show how sure it is.

    Each field has a row for each coalition. Shapley values are linear, so the members' values in
    these four games have the same fields, with a row for each member.
    """

    accuracy: Floats
    """The forecast itself: the mean of the two estimates, both corrected for teacher noise."""
    ensemble: Floats
    """The ensemble's estimate with its teacher noise left in, so that intervals allow for it."""
    surrogate: Floats
    """The surrogate's estimate, with the members' offsets added."""
    resamples: Floats
    """The forecast on each bootstrap resample of the validation set: rows x resamples."""

    def stacked(self) -> Floats:
        """Return the fields side by side, as a game with variants: rows x (3 + resamples)."""
        return np.column_stack([self.accuracy, self.ensemble, self.surrogate, self.resamples])

    @classmethod
    def from_stacked(cls, matrix: Floats) -> Self:
        """Name the columns of a matrix that is laid out as `stacked` lays it out."""
        return cls(
            accuracy=matrix[:, 0],
            ensemble=matrix[:, 1],
            surrogate=matrix[:, 2],
            resamples=matrix[:, 3:],
        )
