"""The members' values by the estimator, and their intervals: docs/retraining.md, "Intervals"."""

from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from fedtally.common.util.arrays import Booleans, Floats
from fedtally.server.evidence.schema import Evidence
from fedtally.server.valuation.forecast.method import ForecastMethod
from fedtally.server.valuation.method import MethodResult
from fedtally.server.valuation.retraining.estimator import Estimator

MEASURED_BY: Final = ForecastMethod()
"""Measured scores are by the study's metric, so they take the forecast's utility and sampling."""


@dataclass(frozen=True)
class MeasuredVariance:
    """The variance of each member's share, by its source. Each array has a value for each."""

    centres: Floats
    """The shares, with a negative value not yet clipped."""
    forecast: Floats
    """From the coalitions that were not trained, whose scores are still estimates."""
    training: Floats
    """From the luck of training."""
    validation: Floats
    """From the size of the data that judges the models."""
    reach: float
    """An interval reaches this many standard deviations to each side."""

    def intervals(self) -> Floats:
        """Return each member's low and high share: members x 2."""
        half_widths = self.reach * np.sqrt(self.forecast + self.training + self.validation)
        return np.column_stack([self.centres - half_widths, self.centres + half_widths]).clip(0, 1)

    def narrowing(self, validation_times: float) -> float:
        """Return the fraction of the intervals' width that a larger validation set would remove."""
        return self._narrowing_to(replace(self, validation=self.validation / validation_times))

    def narrowing_by_training_all(self) -> float:
        """Return the fraction of the intervals' width that training every coalition would."""
        return self._narrowing_to(replace(self, forecast=np.zeros_like(self.forecast)))

    def _narrowing_to(self, narrower: "MeasuredVariance") -> float:
        width = np.ptp(self.intervals(), axis=1).sum()
        return float(1 - np.ptp(narrower.intervals(), axis=1).sum() / width) if width else 0.0


def measured_result(evidence: Evidence, estimator: Estimator) -> MethodResult:
    """Value the members by the estimator's scores, and give each an interval."""
    weightings = len(estimator.baseline)

    def game(coalitions: Booleans) -> Floats:
        scores = estimator.resampled(coalitions)
        return np.hstack([scores, scores[:, :1] + estimator.features(coalitions)])

    valuation = MEASURED_BY.values_of(game, evidence)
    paid = valuation.as_paid()
    values = paid.values
    total = values.clip(min=0).sum()
    zeros = np.zeros(len(values))
    reach = estimator.constants.reach
    if total <= 0:
        variance = MeasuredVariance(valuation.shares, zeros, zeros, zeros + 1, reach)
    else:
        shifts = (paid.columns - values[:, None]) / total
        shifts -= values[:, None] / total * shifts[values > 0].sum(axis=0)
        forecast, luck = estimator.variances(shifts[:, weightings:])
        validation = shifts[:, 1:weightings].var(axis=1)
        variance = MeasuredVariance(values / total, forecast, luck, validation, reach)
    [together] = estimator.resampled(np.ones((1, len(values)), dtype=bool))
    return MethodResult(
        estimator.scores,
        valuation,
        variance,
        score_error=float(together[1:].std()),
        resampled=estimator.resampled,
    )
