"""The baselines on games whose answers are known, so that we never win against a broken one."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtally.bench import baselines
from fedtally.server.valuation.shapley.exact import shapley_from_table

WORTHS = np.array([0.05, 0.3, -0.1, 0.15, 0.2])


def additive(coalitions):
    return 0.1 + coalitions @ WORTHS


def gloves(coalitions):
    """Two left gloves and a right one, whose values are 1/6, 1/6 and 2/3."""
    return (coalitions[:, :2].any(axis=1) & coalitions[:, 2]).astype(float)


def majority_with_a_dummy(coalitions):
    return (coalitions[:, :3].sum(axis=1) >= 2).astype(float)


def counting(game, asked):
    return lambda coalitions: (asked.update(map(bytes, coalitions)), game(coalitions))[1]


def rng(seed=0):
    return np.random.default_rng(seed)


KNOWN = [
    (additive, WORTHS),
    (gloves, [1 / 6, 1 / 6, 2 / 3]),
    (majority_with_a_dummy, [1 / 3, 1 / 3, 1 / 3, 0]),
]


@pytest.mark.parametrize(("game", "values"), KNOWN)
def test_tmc_and_group_testing_reach_the_known_values(game, values):
    members = len(values)
    assert baselines.tmc(game, members, 1500, 0.01, rng()) == pytest.approx(values, abs=0.03)
    assert baselines.group_testing(game, members, 40_000, rng()) == pytest.approx(values, abs=0.01)


def test_group_testing_is_unbiased_at_the_papers_budget_and_adds_up():
    table = rng().random(2**5)

    def game(coalitions):
        return table[coalitions @ 2 ** np.arange(5)]

    budget = baselines.group_testing_budget(5)
    estimates = np.array([baselines.group_testing(game, 5, budget, rng(n)) for n in range(3000)])
    error = estimates.std(axis=0) / np.sqrt(len(estimates))
    assert (np.abs(estimates.mean(axis=0) - shapley_from_table(table)) < 4 * error).all()
    assert estimates.sum(axis=1) == pytest.approx(table[-1] - table[0])


def test_the_budgets_are_the_papers():
    assert [baselines.tmc_budget(n) for n in (5, 10)] == [9, 24]
    assert [baselines.group_testing_budget(n) for n in (5, 10)] == [13, 54]


def test_tmc_stops_a_permutation_that_has_reached_everyone():
    asked = set()
    anyone = counting(lambda coalitions: coalitions.any(axis=1).astype(float), asked)
    assert baselines.tmc(anyone, 6, 50, 0.01, rng()).sum() == pytest.approx(1)
    assert {sum(coalition) for coalition in asked} == {0, 1, 6}


@pytest.mark.parametrize(("game", "values"), KNOWN)
def test_gtg_reaches_the_known_values_of_a_round(game, values):
    estimates = [baselines.gtg([game], len(values), rng(seed)) for seed in range(12)]
    assert np.mean(estimates, axis=0) == pytest.approx(values, abs=0.03)


def test_gtg_adds_its_rounds_up_and_skips_one_that_gains_nothing():
    asked = set()
    idle = counting(lambda coalitions: 0.7 + 1e-4 * coalitions[:, 0], asked)
    rounds = [additive, idle, lambda coalitions: 0.7 - 0.5 * coalitions @ WORTHS]
    assert baselines.gtg(rounds, 5, rng()) == pytest.approx(WORTHS / 2)
    assert len(asked) == 2


def test_gtg_values_a_round_whose_utility_is_below_its_tolerance():
    values = baselines.gtg([additive], 5, rng(), lambda scores: 1e-9 * scores)
    assert 1e9 * values == pytest.approx(WORTHS)


def test_gtg_lets_each_member_come_first_equally_often():
    def anyone(coalitions):
        return coalitions.any(axis=1).astype(float)

    assert baselines.gtg([anyone], 7, rng()) == pytest.approx(np.full(7, 1 / 7))


@given(st.integers(0, 1000))
def test_dig_fl_is_the_shapley_value_where_the_loss_is_linear(seed):
    """A coalition then lowers the loss by its members' weighted updates along the gradient."""
    draw = rng(seed)
    weights, rounds = (
        draw.dirichlet(np.ones(3)),
        [(draw.normal(size=4), draw.normal(size=(3, 4))) for _ in range(2)],
    )
    inside = np.arange(8)[:, None] >> np.arange(3) & 1
    lowered = -sum((inside * weights) @ updates @ gradient for gradient, updates in rounds)
    assert baselines.dig_fl(rounds, weights) == pytest.approx(shapley_from_table(lowered))


def test_dig_fl_by_hand():
    rounds = [(np.array([1.0, -2]), np.array([[-1.0, 1], [1, 0]]))]
    assert baselines.dig_fl(rounds, np.array([0.25, 0.75])) == pytest.approx([0.75, -0.75])
