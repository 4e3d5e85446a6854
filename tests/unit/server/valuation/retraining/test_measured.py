import tracemalloc
from itertools import permutations

import numpy as np
import pytest

from fedtally.server.valuation.method import MethodResult
from fedtally.server.valuation.retraining.measured import MEASURED_BY
from fedtally.server.valuation.retraining.verdict import LEVEL, forecast_p_value
from tests.support.simulated_games import Simulated, misallocated, settings_with

EVERYTHING = 2**10


def test_with_everything_trained_values_are_means_over_all_orderings():
    game = Simulated(4, noise=0.1)
    _, result = game.retrain(EVERYTHING, game.forecast)
    values = np.zeros(4)
    for order in permutations(range(4)):
        arrived = np.tril(np.ones((5, 4), dtype=bool), -1)[:, np.argsort(order)]
        values[list(order)] += np.diff(game.trained(arrived)[:, 0]) / 24
    assert result.valuation.values == pytest.approx(values)
    assert not result.uncertainty.forecast.any()
    assert result.uncertainty.narrowing_by_training_all() == 0


def test_values_sum_to_everyones_gain_and_owners_get_their_members_sum():
    game = Simulated(6, noise=0.05)
    settings = settings_with(owners={"chain": ["m000", "m001", "m002"]})
    estimator, result = game.retrain(12, game.forecast, settings)
    valuation, variance = result.valuation, result.uncertainty
    assert valuation.values.sum() == pytest.approx(estimator.scores(game.everyone)[0])
    assert valuation.among_owners.values == pytest.approx(
        valuation.ownership.totals(valuation.values)
    )
    assert misallocated(valuation.shares, variance.unshrunk) > 0
    low, high = variance.among_owners.intervals()[0]
    assert low < valuation.among_owners.shares[0] < high
    assert high - low < np.ptp(variance.intervals()[:3], axis=1).sum()


def test_intervals_hold_the_true_shares_and_shares_beat_the_forecast():
    ratios, before, after = [], [], []
    for seed in range(15):
        game = Simulated(6, seed)
        _, result = game.retrain(12, game.forecast)
        truth = game.shares_of(game.true)
        intervals = result.uncertainty.intervals()
        ratios.append((truth - intervals.mean(axis=1)) / (np.ptp(intervals, axis=1) / 2))
        before.append(misallocated(game.shares_of(game.forecast), truth))
        after.append(misallocated(result.valuation.shares, truth))
    assert np.mean(np.abs(ratios) <= 1) >= 0.9
    assert np.std(ratios) > 0.2
    assert np.mean(after) < 0.6 * np.mean(before)


def test_shrinking_beats_exact_retraining_on_a_small_validation_set():
    ours, exact = [], []
    for seed in range(10):
        game = Simulated(6, seed, noise=0.08, unlikeness=0.2)
        truth = game.shares_of(game.true)
        ours.append(misallocated(game.retrain(12, game.forecast)[1].valuation.shares, truth))
        exact.append(misallocated(game.shares_of(game.trained), truth))
    assert np.mean(ours) < 0.8 * np.mean(exact)


@pytest.mark.parametrize(
    ("luck", "noise", "budget", "largest"),
    [(0.001, 0.1, 24, "validation"), (0.08, 0.001, 24, "training"), (0.001, 0.001, 4, "forecast")],
)
def test_the_largest_source_is_named(luck, noise, budget, largest):
    game = Simulated(6, luck=luck, noise=noise)
    variance = game.retrain(budget, None if largest == "forecast" else game.forecast)[1].uncertainty
    sums = {name: getattr(variance, name).sum() for name in ("forecast", "training", "validation")}
    assert max(sums, key=sums.get) == largest


def wrong_forecasts(game):
    ranks = np.argsort(game.shares_of(game.true))
    opposite = np.empty_like(ranks)
    opposite[ranks] = ranks[::-1]
    return {
        "reversed": lambda coalitions: game.forecast(coalitions[:, opposite]),
        "constant": lambda c: c.any(axis=1)[:, None] * game.forecast(game.everyone),
    }


def p_value(game, forecast, estimator, result):
    valuation = MEASURED_BY.values_among(forecast, game.names, settings_with())
    return forecast_p_value(estimator, result, MethodResult(forecast, valuation))


@pytest.mark.parametrize("kind", ["reversed", "constant"])
@pytest.mark.parametrize("seed", range(3))
def test_4n_trainings_recover_from_a_wrong_forecast_and_say_that_it_failed(kind, seed):
    game = Simulated(8, seed, luck=0.003, noise=0.003)
    forecast = wrong_forecasts(game)[kind]
    estimator, result = game.retrain(32, forecast)
    truth = game.shares_of(game.true)
    before = misallocated(game.shares_of(forecast), truth)
    assert misallocated(result.valuation.shares, truth) < min(0.03, before / 3)
    assert p_value(game, forecast, estimator, result) < LEVEL


@pytest.mark.parametrize("seed", range(3))
def test_a_sound_forecast_holds(seed):
    game = Simulated(6, seed)
    assert p_value(game, game.forecast, *game.retrain(24, game.forecast)) >= LEVEL


@pytest.mark.slow
@pytest.mark.parametrize("chains", [0, 10])
def test_a_hundred_members_are_measured_in_bounded_memory(chains):
    game = Simulated(100)
    owners = {f"chain-{k}": list(game.names[k : 5 * chains : chains]) for k in range(chains)}
    settings = settings_with(owners=owners or None, max_coalitions=10_000)
    tracemalloc.start()
    _, result = game.retrain(200, game.forecast, settings)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 400e6
    truth = game.shares_of(game.true, settings)
    before = misallocated(game.shares_of(game.forecast, settings), truth)
    assert misallocated(result.valuation.shares, truth) < 0.7 * before
    low, high = result.uncertainty.intervals().T
    assert np.mean((low <= truth) & (truth <= high)) >= 0.85
