from dataclasses import replace

import numpy as np

from fedtally.server.valuation.forecast.versions import RetrainingConstants
from fedtally.server.valuation.game import all_coalitions
from fedtally.server.valuation.retraining.prior import EXPECTED, Prior

COALITIONS = np.tile(all_coalitions(3), (3, 1))
REPEATS = np.repeat([EXPECTED, 0, 1], 8)
ALONE = np.array([-0.1, -0.5, -0.2])
LEVELS = np.tile([-1, -0.1, -0.5, -0.2, -0.2, -0.05, -0.1, 0], 3)


def prior_and_points(has_teacher=(True, True, False), draws=1):
    constants = replace(RetrainingConstants(), draws=draws)
    prior = Prior(np.array([10, 30, 60]), ALONE, np.array(has_teacher), constants)
    return prior, prior.points(COALITIONS, LEVELS, REPEATS)


def test_draws_have_the_covariance_that_conditioning_uses():
    prior, points = prior_and_points(draws=20_000)
    for scales in np.eye(4):
        draws = sum(prior.draws(points, scales))
        covariance = prior.covariance(points, points, scales)
        assert np.abs(draws @ draws.T / 20_000 - covariance).max() < 0.05 * covariance.max()


def test_a_draw_is_the_same_function_in_any_batch():
    prior, points = prior_and_points(draws=5)
    some = prior.points(COALITIONS[10:20], LEVELS[10:20], REPEATS[10:20])
    whole, part = (np.hstack(prior.draws(each, np.ones(4))) for each in (points, some))
    np.testing.assert_allclose(whole[10:20], part, atol=1e-12)


def test_nobody_has_no_error_and_a_whole_teacher_no_luck_beyond_its_forecast():
    prior, points = prior_and_points()
    assert not prior.covariance(points, points, np.ones(4))[~COALITIONS.any(axis=1)].any()
    luck = prior.covariance(points, points, np.eye(4)[-1]).diagonal().reshape(3, 8)
    expected, first, repeat = luck[:, 1]
    assert abs(first) < 1e-12
    # A repeat differs from the teacher by the luck of both.
    np.testing.assert_allclose(repeat, 2 * expected)
    assert luck[1, 4] > 0.1  # this member's teacher was cut short
