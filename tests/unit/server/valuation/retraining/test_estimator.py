from itertools import compress

import numpy as np
import pytest

from fedtally.server.evidence.parts import CoalitionTraining
from fedtally.server.valuation.game import all_coalitions
from fedtally.server.valuation.retraining.estimator import Estimator, ScoreTable
from tests.support.simulated_games import Simulated

ALL = all_coalitions(5)


def trainings_of(game, coalitions, repeat=0):
    return [
        CoalitionTraining(members=tuple(compress(game.names, c)), repeat=repeat) for c in coalitions
    ]


def test_with_only_teachers_the_estimate_is_the_forecast():
    game = Simulated(5)
    estimator = game.estimator(game.teachers(), game.forecast)
    np.testing.assert_allclose(estimator.resampled(ALL), game.forecast(ALL), atol=1e-12)
    np.testing.assert_allclose(estimator.scores(ALL), game.forecast(ALL)[:, 0], atol=1e-12)


def test_a_whole_table_is_given_as_measured_whatever_the_forecast_and_the_repeats():
    game = Simulated(5)
    trainings = trainings_of(game, ALL[1:4], repeat=1) + trainings_of(game, ALL[1:])
    estimator = game.estimator(trainings, lambda coalitions: -game.forecast(coalitions))
    assert estimator.is_complete
    np.testing.assert_allclose(estimator.resampled(ALL), game.trained(ALL), atol=1e-12)
    assert not game.estimator(trainings[:-1], game.forecast).is_complete


@pytest.mark.parametrize("has_forecast", [True, False])
def test_real_scores_correct_untrained_coalitions_too(has_forecast):
    game = Simulated(5, luck=0, noise=0)
    forecast = game.forecast if has_forecast else None
    is_trained = (ALL.sum(axis=1) == 1) | (np.arange(32) % 3 == 1)
    untrained = ALL[~is_trained]
    before, after = (
        np.abs(game.estimator(trainings, forecast).scores(untrained) - game.true(untrained)).mean()
        for trainings in (game.teachers(), trainings_of(game, ALL[is_trained]))
    )
    assert after < before / 2


def test_the_unit_of_the_score_changes_nothing():
    game = Simulated(5)
    plain, _ = game.retrain(8, game.forecast)
    table = plain.trained
    scaled = Estimator(
        game.examples,
        1000 * plain.baseline - 7,
        lambda coalitions: 1000 * game.forecast(coalitions) - 7,
        ScoreTable(table.coalitions, table.repeats, 1000 * table.scores - 7),
        has_floor=False,
    )
    np.testing.assert_allclose(
        (scaled.with_draws(ALL) + 7) / 1000, plain.with_draws(ALL), atol=1e-9
    )


def test_a_training_that_the_judge_did_not_score_is_as_if_untrained():
    game = Simulated(5)
    whole = game.estimator(trainings_of(game, ALL[1:]), game.forecast)
    is_judged = np.arange(31) % 2 == 0
    table = whole.trained
    holed = ScoreTable(
        table.coalitions, table.repeats, np.where(is_judged[:, None], table.scores, np.nan)
    )
    with_holes, without = (
        Estimator(game.examples, whole.baseline, game.forecast, each, has_floor=False)
        for each in (holed, table.rows(is_judged))
    )
    assert not with_holes.is_complete
    np.testing.assert_array_equal(with_holes.with_draws(ALL), without.with_draws(ALL))


def test_knowing_nothing_gives_the_baseline_with_an_error():
    nothing = ScoreTable(np.zeros((0, 5), bool), np.zeros(0, int), np.zeros((0, 1)))
    estimator = Estimator(np.arange(1, 6), np.zeros(1), None, nothing, has_floor=False)
    assert not estimator.scores(ALL).any()
    assert (estimator.difference_errors(ALL[1:], ALL[0]) > 0).all()
    assert estimator.resampled(ALL[:0]).shape == (0, 1)


def test_under_a_floor_nothing_scores_below_the_baseline():
    alone = np.eye(5, dtype=bool)
    table = ScoreTable(alone, np.zeros(5, int), np.array([[-50.0], [0.3], [0.4], [0.5], [-1]]))
    estimator = Estimator(np.full(5, 9), np.array([0.1]), None, table, has_floor=True)
    assert estimator.with_draws(ALL).min() == 0.1
    assert estimator.scores(alone) == pytest.approx([0.1, 0.3, 0.4, 0.5, 0.1], abs=0.01)


def test_no_estimate_is_above_the_best_score_and_one_that_is_cut_keeps_its_error():
    def forecast(coalitions):
        return 0.2 * coalitions.sum(axis=1, keepdims=True)

    # Every coalition of three beats its forecast, so those of four and five seem to as well.
    trained = ALL[ALL.sum(axis=1) == 3]
    table = ScoreTable(trained, np.zeros(10, int), np.full((10, 1), 0.95))
    free, capped = (
        Estimator(np.full(5, 9), np.zeros(1), forecast, table, has_floor=True, best=best)
        for best in (np.inf, 1)
    )
    assert free.scores(ALL).max() > 1.1
    assert capped.scores(ALL) == pytest.approx(free.scores(ALL).clip(max=1))
    assert capped.with_draws(ALL[-1:]).std() == pytest.approx(free.with_draws(ALL[-1:]).std())


@pytest.mark.parametrize("luck", [0.005, 0.05])
def test_repeats_measure_luck(luck):
    estimates = []
    for seed in range(4):
        game = Simulated(5, seed, luck=luck)
        alone = np.eye(5, dtype=bool)
        trainings = [each for repeat in range(4) for each in trainings_of(game, alone, repeat)]
        estimates.append(game.estimator(trainings, game.forecast).luck(alone).mean())
    # Between these two federations luck differs tenfold. The usual size is 0.03.
    assert luck / 1.5 < np.mean(estimates) < max(0.02, 1.5 * luck)


@pytest.mark.parametrize("budget", [0, 10])
def test_two_errors_of_a_difference_hold_the_true_one(budget):
    ratios = []
    for seed in range(12):
        game = Simulated(5, seed, noise=0.03)
        estimator, _ = game.retrain(budget, game.forecast)
        estimated = estimator.scores(ALL[1:-1]) - estimator.scores(game.everyone)
        true = game.true(ALL[1:-1]) - game.true(game.everyone)
        ratios.append((estimated - true) / estimator.difference_errors(ALL[1:-1], game.everyone))
    assert np.mean(np.abs(ratios) < 2) >= 0.9
    assert np.std(ratios) > 0.5
    assert estimator.difference_errors(game.everyone, game.everyone) == pytest.approx(0, abs=1e-12)


def test_a_smooth_forecast_gives_less_weight_to_a_score_that_the_judges_noise_moves():
    everyone = np.ones((1, 2), dtype=bool)

    def estimate(resamples, is_smooth):
        table = ScoreTable(everyone, np.zeros(1, int), np.array([[0.8, *resamples]]))
        estimator = Estimator(
            np.full(2, 100),
            np.zeros(3),
            lambda rows: np.full((len(rows), 3), 0.7),
            table,
            has_floor=False,
            is_smooth=is_smooth,
        )
        return estimator.scores(everyone)[0]

    assert estimate([0.8, 0.8], True) == estimate([0.8, 0.8], False)
    assert 0.7 < estimate([0.7, 0.9], True) < estimate([0.7, 0.9], False) < 0.8
