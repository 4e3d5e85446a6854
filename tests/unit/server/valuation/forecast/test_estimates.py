from dataclasses import asdict

import numpy as np

from fedtally.server.valuation.forecast.estimates import Estimates
from fedtally.server.valuation.shapley.exact import Valuation


def test_stacking_loses_nothing_and_puts_the_score_where_shapley_values_are_read():
    rng = np.random.default_rng(0)
    estimates = Estimates(rng.random(4), rng.random(4), rng.random(4), rng.random((4, 7)))
    stacked = estimates.stacked()
    np.testing.assert_equal(asdict(Estimates.from_stacked(stacked)), asdict(estimates))
    np.testing.assert_equal(Valuation(stacked, np.zeros(4)).values, estimates.score)
