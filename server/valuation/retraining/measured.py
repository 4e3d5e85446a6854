"""The members' values by the estimator, and their intervals: docs/retraining.md, "Intervals"."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from fedtally.common.study.settings import Settings
from fedtally.common.util.arrays import Floats
from fedtally.server.evidence.schema import Evidence
from fedtally.server.valuation.forecast.method import ForecastMethod
from fedtally.server.valuation.method import MethodResult
from fedtally.server.valuation.retraining.estimator import Estimator
from fedtally.server.valuation.retraining.luck_margin import luck_margin
from fedtally.server.valuation.retraining.shrinkage import shrunk
from fedtally.server.valuation.shapley.exact import Valuation
from fedtally.server.valuation.shapley.owen import OwenValuation

MEASURED_BY: Final = ForecastMethod()
"""Measured scores are by the study's metric, so they take the forecast's utility and sampling."""


@dataclass(frozen=True)
class MeasuredVariance:
    """The variance of each member's share, by its source. Each array has a value for each."""

    centres: Floats
    """The shares, with a negative value not yet clipped."""
    unshrunk: Floats
    """The shares before shrinkage."""
    forecast: Floats
    """From the coalitions that were not trained, whose scores are still estimates."""
    training: Floats
    """From the luck of training."""
    validation: Floats
    """From the size of the data that judges the models."""
    sampling: Floats
    """From valuing a sample of the coalitions, where there are too many."""
    reach: float
    """An interval reaches this many standard deviations to each side."""
    among_owners: "MeasuredVariance | None" = None
    """The same for the owners' shares, if the study has owners."""

    def intervals(self) -> Floats:
        """Return each member's low and high share: members x 2."""
        variances = self.forecast + self.training + self.validation + self.sampling
        half_widths = self.reach * np.sqrt(variances)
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
    """Value the evidence's members by the estimator's scores, and give each an interval."""
    return measured_among(evidence.names, evidence.metadata.settings, estimator)


def measured_among(names: Sequence[str], settings: Settings, estimator: Estimator) -> MethodResult:
    """Do as `measured_result`, given only the members' names and the study's settings."""
    weightings = len(estimator.baseline)
    plain = MEASURED_BY.values_among(estimator.with_draws, names, settings)
    # A whole table needs no model, and so its values are the plain ones that anyone can check.
    valuation = plain if estimator.is_complete else shrunk(plain, weightings, estimator.constants)
    variance = _variance(valuation.as_paid(), plain.shares, estimator)
    if isinstance(valuation, OwenValuation) and isinstance(plain, OwenValuation):
        owners = _variance(valuation.among_owners, plain.among_owners.shares, estimator)
        variance = replace(variance, among_owners=owners)
    [together] = estimator.resampled(np.ones((1, len(names)), dtype=bool))
    return MethodResult(
        estimator.scores,
        valuation,
        variance,
        score_error=float(_bootstrap_variance(together[None])[0] ** 0.5),
        resampled=estimator.resampled,
    )


def _variance(valuation: Valuation, unshrunk: Floats, estimator: Estimator) -> MeasuredVariance:
    """Return the variances of the shares, from values with the columns of `with_draws`."""
    values = valuation.values
    total = values.clip(min=0).sum()
    reach = estimator.constants.reach
    if total <= 0:  # nothing is gained, so any share is possible
        zeros = np.zeros(len(values))
        return MeasuredVariance(zeros, unshrunk, zeros, zeros, zeros + 1, zeros, reach)
    # How far each variant moves each share, to first order, given that shares sum to 1.
    centres = values / total
    shifts = (valuation.columns - values[:, None]) / total
    shifts -= centres[:, None] * shifts[values > 0].sum(axis=0)
    weightings = len(estimator.baseline)
    forecast, luck = np.split(shifts[:, weightings:] ** 2, 2, axis=1)
    return MeasuredVariance(
        centres,
        unshrunk,
        forecast=forecast.mean(axis=1),
        training=luck_margin(estimator) * luck.mean(axis=1),
        validation=_bootstrap_variance(shifts[:, :weightings]),
        sampling=(valuation.errors / total) ** 2,
        reach=reach,
    )


def _bootstrap_variance(rows: Floats) -> Floats:
    """Return each row's variance over the resamples, from rows x weightings."""
    variances: Floats = rows[:, 1:].var(axis=1) if rows.shape[1] > 1 else np.zeros(len(rows))
    return variances
