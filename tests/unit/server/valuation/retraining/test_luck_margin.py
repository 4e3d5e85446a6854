"""How far repeats widen the intervals."""

import numpy as np
import pytest
from scipy import stats

from fedtally.server.valuation.retraining.estimator import Estimator, ScoreTable
from fedtally.server.valuation.retraining.luck_margin import luck_margin

ALONE = np.eye(3, dtype=bool)


def estimator_with(gaps):
    """Return three members alone, each repeated with a gap: members x weightings."""
    gaps = np.array(gaps, dtype=float)
    firsts = np.full(gaps.shape, 0.7)
    table = ScoreTable(
        np.vstack([ALONE, ALONE]), np.repeat([0, 1], 3), np.vstack([firsts, firsts + gaps])
    )
    return Estimator(np.full(3, 100), np.zeros(gaps.shape[1]), None, table, has_floor=False)


def test_repeats_that_agree_change_nothing():
    assert luck_margin(estimator_with(np.zeros((3, 1)))) == 1


def test_erratic_repeats_give_a_students_t_interval_of_their_own_variance():
    estimator = estimator_with([[0.1], [-0.1], [0.1]])
    [deviation] = estimator.luck(ALONE[:1])
    reach = estimator.constants.reach
    half_width = reach * np.sqrt(luck_margin(estimator)) * deviation
    assert half_width == pytest.approx(stats.t.ppf(stats.norm.cdf(reach), 4) * 0.1 / np.sqrt(2))


def test_gaps_that_the_judges_noise_explains_are_not_luck():
    assert luck_margin(estimator_with([[0.1, 0.0, 0.2]] * 3)) == 1
