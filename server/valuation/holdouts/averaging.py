"""Allowing for what averaging the teachers loses: docs/holdouts.md, "Who judges what"."""

from dataclasses import dataclass

import numpy as np

from fedtally.common.util.arrays import Floats


@dataclass(frozen=True)
class AveragingLoss:
    """How far the teachers' average falls short of FedAvg's model, by the validation set."""

    baseline: float
    average: float
    """The score of the teachers' average."""
    forecast: float
    """The score that everyone is forecast to reach."""
    best: float
    """The metric's highest score, which may be infinite."""

    def made_good(self, scores: Floats) -> Floats:
        """Return what FedAvg's model should score where the average has these: rows x weightings.

        A score like the validation set's gains the whole loss. The gain falls to nothing at the
        baseline, since a site that the average doesn't serve at all may differ, and at the best.
        """
        loss = self.forecast - self.average
        if loss <= 0 or self.average >= self.best:
            return scores
        own = scores[:, :1]
        fraction = np.ones_like(own)
        if self.average > self.baseline:
            fraction = np.minimum(fraction, (own - self.baseline) / (self.average - self.baseline))
        if np.isfinite(self.best):
            fraction = np.minimum(fraction, (self.best - own) / (self.best - self.average))
        raised: Floats = scores + loss * fraction.clip(min=0)
        return raised
