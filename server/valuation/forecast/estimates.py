"""What the forecast gives for each coalition, by name and as one matrix."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedtally.common.util.arrays import Floats


@dataclass(frozen=True)
class Estimates:
    """The forecast score, and the variants of it that show how sure it is.

    Each field has a row for each coalition. Shapley values are linear, so the members' values in
    these four games have the same fields, with a row for each member.
    """

    score: Floats
    """The forecast itself, which mixes the two estimates."""
    ensemble: Floats
    """The ensemble's estimate with its teacher noise left in, so that intervals allow for it."""
    surrogate: Floats
    """The second estimate: the linear surrogate's with its offsets, or the learning curve's."""
    resamples: Floats
    """The forecast on each bootstrap resample of the validation set: rows x resamples."""

    def stacked(self) -> Floats:
        """Return the fields side by side, as a game with variants: rows x (3 + resamples)."""
        return np.column_stack([self.score, self.ensemble, self.surrogate, self.resamples])

    @classmethod
    def from_stacked(cls, matrix: Floats) -> Self:
        """Name the columns of a matrix that is laid out as `stacked` lays it out."""
        return cls(
            score=matrix[:, 0],
            ensemble=matrix[:, 1],
            surrogate=matrix[:, 2],
            resamples=matrix[:, 3:],
        )
