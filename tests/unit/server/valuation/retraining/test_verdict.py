from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import chi2

from fedtally.server.valuation.retraining.verdict import forecast_p_value
from tests.support.simulated_games import Simulated


def test_shares_that_leave_round_ones_intervals_fail_it_though_its_scores_were_usual():
    game = Simulated(4)
    estimator, result = game.retrain(8, game.forecast)
    shares, zeros = result.valuation.shares, np.zeros(4)
    exact = replace(result.uncertainty, forecast=zeros, training=zeros, validation=zeros)
    # Round one's shares have a standard deviation of 0.01, and claim nine in ten.
    claim = replace(exact, centres=shares, validation=zeros + 0.01**2, reach=1.644854)

    def p_value(move):
        measured = replace(exact, unshrunk=shares + move * np.array([1, -1, 1, -1]))
        return forecast_p_value(
            estimator, replace(result, uncertainty=measured), replace(result, uncertainty=claim)
        )

    assert p_value(0.005) > 0.05
    assert p_value(0.02) == pytest.approx(2 * chi2.sf(3 * 2**2, 3), rel=1e-4)
