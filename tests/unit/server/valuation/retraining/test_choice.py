from collections import Counter
from itertools import compress

import numpy as np
import pytest

from fedtally.server.evidence.parts import CoalitionTraining
from fedtally.server.valuation.game import all_coalitions
from fedtally.server.valuation.retraining.design import Trainings, most_informative
from fedtally.server.valuation.shapley.exact import exact_shapley, shapley_from_table
from tests.support.simulated_games import Simulated, settings_with


def test_each_choice_lowers_the_summed_variance_as_much_as_any_other_would():
    game = Simulated(4)
    estimator = game.estimator(game.teachers(), game.forecast)
    everything = all_coalitions(4)
    pool = Trainings(everything[1:], np.zeros(15, int))
    is_given = np.isin(pool.coalitions.sum(axis=1), [1, 4])
    given, candidates = pool[is_given], pool[~is_given]
    weights = shapley_from_table(np.eye(16))
    weights -= weights.mean(axis=0)

    def explained(trainings):
        points = estimator.points(trainings.coalitions, trainings.repeats)
        among = estimator.prior.covariance(points, points, estimator.scales)
        across = estimator.prior.covariance(estimator.points(everything), points, estimator.scales)
        among += estimator.jitter * np.eye(len(among))
        return np.trace(weights @ across @ np.linalg.solve(among, across.T @ weights.T))

    chosen = most_informative(
        estimator, lambda game: exact_shapley(game, 4), given, candidates, 4, np.full(4, 9)
    )
    for step in range(4):
        before = given + chosen[:step]
        best = max(explained(before + candidates[[row]]) for row in range(len(candidates)))
        assert explained(given + chosen[: step + 1]) == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize(("budget", "repeats"), [(0, 0), (1, 0), (4, 1), (12, 3), (40, 6)])
def test_the_budget_is_spent_on_new_trainings_and_a_few_repeats(budget, repeats):
    game = Simulated(6)
    chosen = game.choose(budget, game.forecast)
    free = {*game.teachers(), CoalitionTraining(members=game.names)}
    assert len(chosen) == len(set(chosen) - free) == budget
    repeated = [CoalitionTraining(members=each.members) for each in chosen if each.repeat]
    assert len(repeated) == repeats
    assert set(repeated) <= {*free, *chosen}


@pytest.mark.parametrize(("members", "spare"), [(1, 2), (2, 2), (5, 0), (5, 2)])
def test_a_budget_that_covers_all_trains_all(members, spare):
    game = Simulated(members)
    estimator, _ = game.retrain(max(0, 2**members - members - 2) + spare, game.forecast)
    assert estimator.is_complete
    assert np.count_nonzero(estimator.trained.repeats) == min(spare, 2**members - 1)


def test_a_later_part_repeats_nothing_that_is_done():
    game = Simulated(5)
    done = [
        *game.teachers(),
        CoalitionTraining(members=game.names),
        *game.choose(10, game.forecast),
    ]
    more = game.choose(12, game.forecast, done=done)
    assert len(set(more) - set(done)) == 12


def test_wanted_coalitions_get_up_to_a_quarter_in_their_order():
    game = Simulated(6)
    # One is a teacher, and one comes twice.
    wanted = all_coalitions(6)[[1, 62, 62, 61, 59]]
    chosen = [each.members for each in game.choose(8, game.forecast, wanted=wanted)]
    first, _, second, _ = (tuple(compress(game.names, row)) for row in wanted[1:])
    assert chosen[:2] == [first, second]
    assert chosen == [each.members for each in game.choose(8, game.forecast, wanted=wanted[:-1])]


@pytest.mark.parametrize("members", [6, pytest.param(14, marks=pytest.mark.slow)])
def test_limits_and_the_smallest_coalition_are_kept(members):
    game = Simulated(members)
    limits = {"m000": 0, "m001": 2}
    wanted = all_coalitions(members)[[3, 6, 15, 14]]
    settings = settings_with(smallest_coalition=3)
    chosen = game.choose(8, game.forecast, settings, wanted=wanted, limits=limits)
    counts = Counter(name for each in chosen for name in each.members)
    assert counts["m000"] == 0 < counts["m001"] <= 2
    assert min(len(each.members) for each in chosen) >= 3
    assert len(chosen) == 8


def test_nothing_is_chosen_when_nobody_accepts_any():
    game = Simulated(4)
    assert game.choose(8, game.forecast, limits=dict.fromkeys(game.names, 0)) == []


def test_rounding_does_not_decide_between_like_members():
    game = Simulated(6, luck=0, noise=0)
    game.examples[:], game.teaches[:], game.misjudged[:] = 100, 1, 1
    plans = [
        game.choose(12, lambda c, error=error: game.forecast(c) + (c @ error)[:, None])
        for error in 1e-13 * np.random.default_rng(0).normal(size=(3, 6))
    ]
    assert plans[0] == plans[1] == plans[2]
