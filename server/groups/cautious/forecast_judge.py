"""The pooled judge of round one, before any coalition has been trained for real."""

import numpy as np

from fedtally.common.util.arrays import Booleans, Floats
from fedtally.server.valuation.forecast.estimates import Estimates
from fedtally.server.valuation.forecast.gain_errors import model_errors
from fedtally.server.valuation.game import cached
from fedtally.server.valuation.method import MethodResult


class ForecastJudge:
    """A `Judge` whose scores are the forecast's, as the report's table of coalitions has them."""

    def __init__(self, forecast: MethodResult) -> None:
        assert forecast.estimates
        self._scores = forecast.scores
        self._estimates = cached(forecast.estimates)
        self._score_error = forecast.score_error or 0.0
        self._privacy_errors = forecast.privacy_errors

    def scores(self, coalitions: Booleans) -> Floats:
        """Return each coalition's forecast score."""
        return self._scores(coalitions)

    def resampled(self, coalitions: Booleans) -> Floats:
        """Return it on the data, and then on each resample: coalitions x weightings."""
        estimates = Estimates.from_stacked(self._estimates(coalitions))
        return np.column_stack([estimates.score, estimates.resamples])

    def difference_errors(self, coalitions: Booleans, reference: Booleans) -> Floats:
        """Return the standard error of each score less that of `reference`, from all sources."""
        stacked = self._estimates(np.vstack([reference, coalitions]))
        gains = Estimates.from_stacked(stacked[1:] - stacked[0])
        model = model_errors(gains.ensemble - gains.surrogate, self._score_error)
        if self._privacy_errors:
            model = np.hypot(model, self._privacy_errors(coalitions, reference))
        differs = (coalitions != reference).any(axis=1)
        errors: Floats = np.hypot(gains.resamples.std(axis=1), differs * model)
        return errors
