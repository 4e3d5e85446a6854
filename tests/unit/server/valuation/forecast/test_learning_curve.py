import numpy as np
import pytest

from fedtally.server.valuation.forecast.learning_curve import LearningCurve
from fedtally.server.valuation.game import all_coalitions

COALITIONS = all_coalitions(4)


def true_gains(coalitions, amounts, ceiling):
    pooled = coalitions @ np.array(amounts)
    return ceiling * pooled / (1 + pooled)


def test_each_weighting_recovers_its_own_curve_from_the_members_alone_and_everyone():
    curves = [([0.2, 1, 3, 0], 0.4), ([5, 1, 2, 9], 2000)]
    table = np.column_stack([true_gains(COALITIONS, *curve) for curve in curves])
    fitted = LearningCurve(table[[1, 2, 4, 8]], table[-1])
    assert fitted.gains(COALITIONS) == pytest.approx(table)


def test_gains_add_up_at_most():
    alone = np.array([[0.1], [0.2], [0], [0.05]])
    assert LearningCurve(alone, np.array([0.9])).gains(COALITIONS) == pytest.approx(
        COALITIONS @ alone
    )


def test_no_member_lowers_the_curve_when_everyone_does_worse_than_one():
    alone = np.array([[0.1], [0.3], [0], [0.2]])
    gains = LearningCurve(alone, np.array([0.05])).gains(COALITIONS)[:, 0]
    assert gains == pytest.approx((COALITIONS * alone.T).max(axis=1), abs=0.03)


def test_members_that_gain_nothing_alone_gain_nothing_together():
    assert not LearningCurve(np.zeros((4, 1)), np.array([0.1])).gains(COALITIONS).any()
