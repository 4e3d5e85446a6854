import numpy as np
import pytest

from fedtally.server.valuation.forecast.estimates import Estimates
from fedtally.server.valuation.forecast.intervals import IntervalConstants, ShareVariance
from fedtally.server.valuation.shapley.exact import Valuation


def test_intervals_grow_with_each_source_of_error():
    def width(disagreement=0.0, resampling=0.0, sampling=0.0, labelled=True, larger=1):
        values, signs = np.array([0.5, 0.3]), np.array([1, -1])
        estimates = Estimates(
            score=values,
            ensemble=values + signs * disagreement,
            surrogate=values - signs * disagreement,
            resamples=values[:, None] + np.outer(signs, [resampling, -resampling]),
        )
        valuation = Valuation(estimates.stacked(), np.full(2, sampling))
        variance = ShareVariance.of(valuation, 0.8, 1000, labelled, IntervalConstants())
        return np.ptp(variance.intervals(larger)[0])

    for source in ({"disagreement": 0.1}, {"resampling": 0.1}, {"sampling": 0.1}):
        assert width(**source) > width() > 0
    assert width(labelled=False) > width()
    assert width(resampling=0.1, larger=4) == pytest.approx(width(resampling=0.05), rel=1e-3)


def test_a_few_validation_examples_that_are_all_right_leave_wide_intervals():
    certain = Valuation(np.full((2, 5), 0.25), np.zeros(2))
    constants = IntervalConstants()
    assert ShareVariance.of(certain, 0.5, 4, True, constants).intervals().tolist() == [
        [0, 1],
        [0, 1],
    ]
    assert ShareVariance.of(certain, 0.5, 10, True, constants).narrowing(4) > 0.3
