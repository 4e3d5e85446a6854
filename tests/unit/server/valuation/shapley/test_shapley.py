from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtally.server.valuation.shapley.exact import Valuation, exact_shapley
from fedtally.server.valuation.shapley.permutations import permutation_shapley
from fedtally.server.valuation.shapley.stratified import stratified_shapley
from tests.support.games import averaging_game, table_game

seeds, sizes = st.integers(0, 10**6), st.integers(1, 6)


def random_table(seed, members):
    return np.random.default_rng(seed).normal(size=2**members)


def sample(game, members, seed=0, by=stratified_shapley, **options):
    options = {"tolerance": 0.02, "budget": 200_000} | options
    return by(game, members, np.random.default_rng(seed), **options)


either_sampler = pytest.mark.parametrize("by", [stratified_shapley, permutation_shapley])


def test_the_papers_example_4_1():
    game = table_game([0, 0.8, 0.6, 0.9])
    assert exact_shapley(game, 2).values == pytest.approx([0.55, 0.35])
    for by in (stratified_shapley, permutation_shapley):
        assert sample(game, 2, by=by).values == pytest.approx([0.55, 0.35])


def test_one_left_glove_and_two_right():
    def pairs(inside):
        return (inside[:, 0] & inside[:, 1:].any(axis=1)).astype(float)

    assert exact_shapley(pairs, 3).values == pytest.approx([4 / 6, 1 / 6, 1 / 6])


@given(seeds, sizes)
def test_exact_values_are_the_mean_over_all_orders(seed, members):
    table, gains = random_table(seed, members), []
    for order in permutations(range(members)):
        joined, gain = 0, np.zeros(members)
        for member in order:
            gain[member] = table[joined | 1 << member] - table[joined]
            joined |= 1 << member
        gains.append(gain)
    assert exact_shapley(table_game(table), members).values == pytest.approx(np.mean(gains, 0))


@given(seeds, sizes, st.sampled_from([0, 0.3]))
def test_efficiency(seed, members, prune_below):
    table = random_table(seed, members)
    exact = exact_shapley(table_game(table), members, prune_below)
    game, by = table_game(table), permutation_shapley
    ordered = sample(game, members, by=by, budget=1, prune_below=prune_below)
    for valuation in (exact, ordered, sample(game, members, budget=1)):
        assert valuation.values.sum() == pytest.approx(table[-1] - table[0])


@given(seeds, st.integers(2, 6))
def test_symmetry(seed, members):
    game = table_game(random_table(seed, members))
    swap = [1, 0, *range(2, members)]
    values = exact_shapley(lambda inside: game(inside) + game(inside[:, swap]), members).values
    assert values[0] == pytest.approx(values[1])


@given(seeds, sizes)
def test_null_member(seed, members):
    game = table_game(random_table(seed, members))
    values = exact_shapley(lambda inside: game(inside[:, :-1]), members + 1).values
    assert values[-1] == 0
    assert values[:-1] == pytest.approx(exact_shapley(game, members).values)


@given(seeds, sizes)
def test_linearity(seed, members):
    one, two = random_table(seed, members), random_table(seed + 1, members)
    values = [exact_shapley(table_game(t), members).values for t in (one, two, 2 * one - 3 * two)]
    assert values[2] == pytest.approx(2 * values[0] - 3 * values[1])


@given(seeds, st.integers(1, 4))
def test_strata_that_are_scored_whole_give_the_exact_values(seed, members):
    game = table_game(random_table(seed, members))
    valuation = sample(game, members, tolerance=0)
    assert valuation.values == pytest.approx(exact_shapley(game, members).values)
    assert not valuation.errors.any()


@either_sampler
@pytest.mark.parametrize("game", [averaging_game(12), table_game(random_table(0, 12))])
def test_sampled_values_are_unbiased_and_lie_within_their_standard_errors(by, game):
    truth = exact_shapley(game, 12).values
    runs = [sample(game, 12, seed, by, tolerance=0, budget=1800) for seed in range(60)]
    deviations = np.array([(run.values - truth) / run.errors for run in runs])
    assert np.std(deviations) == pytest.approx(1, abs=0.15)
    assert np.abs(deviations.mean(axis=0)).max() < 3.5 / 60**0.5


def test_a_hundred_members_of_a_game_whose_values_are_known():
    """With worth (sum of a)^2, a member's value is its a times the sum of all."""
    amounts = np.random.default_rng(0).random(100)
    valuation = sample(lambda inside: (inside @ amounts) ** 2, 100)
    assert valuation.converged
    assert valuation.errors.max() <= 0.02 * valuation.values.mean()
    assert (np.abs(valuation.values - amounts * amounts.sum()) < 4 * valuation.errors).all()


def test_a_games_variants_are_valued_on_the_same_sample():
    game = averaging_game(30)
    both = sample(lambda x: np.column_stack([game(x), 3 * game(x) + 1]), 30, budget=1)
    assert both.values == pytest.approx(sample(game, 30, budget=1).values)
    assert both.columns[:, 1] == pytest.approx(3 * both.values)


def test_strata_beat_permutations_at_equal_cost():
    game = averaging_game(16)
    truth = exact_shapley(game, 16).values
    ours, plain = (
        np.std([sample(game, 16, s, by, tolerance=0, budget=3200).values - truth for s in range(5)])
        for by in (stratified_shapley, permutation_shapley)
    )
    assert ours < plain / 2


@either_sampler
def test_sampling_counts_its_coalitions_and_owns_up_to_stopping_early(by):
    scored, game = [], averaging_game(20)
    early = sample(lambda x: scored.append(len(x)) or game(x), 20, 0, by, tolerance=0, budget=3000)
    assert (early.sampled, early.converged) == (3000, False)
    assert sum(scored) == pytest.approx(3000, rel=0.01)
    assert sample(lambda inside: inside.sum(axis=1) * 1.0, 30, by=by).sampled > 800


@either_sampler
def test_a_game_that_is_flat_but_for_rounding_is_soon_done(by):
    amounts = np.random.default_rng(0).random(30)
    valuation = sample(lambda inside: 0.1 + inside @ amounts - inside @ amounts, 30, by=by)
    assert valuation.converged
    assert valuation.sampled < 2000
    assert not valuation.values.any()


def test_pruning_skips_subsets_of_weak_coalitions_and_counts_them_as_nobody():
    table = [0, 0.3, 0.2, 0.1, 0.25, 0.8, 0.7, 1]  # {0, 1} is weak, so {0} and {1} go unscored
    seen = set()

    def game(inside):
        seen.update((inside @ [1, 2, 4]).tolist())
        return table_game(table)(inside)

    expected = exact_shapley(table_game([0, 0, 0, 0.1, 0.25, 0.8, 0.7, 1]), 3).values
    assert exact_shapley(game, 3, prune_below=0.15).values == pytest.approx(expected)
    assert seen == {0, 3, 4, 5, 6, 7}


def test_pruning_loses_nothing_where_weak_coalitions_are_worthless():
    calls = []

    def game(inside):
        calls.append(len(inside))
        return (inside @ np.arange(1, 9) > 25).astype(float)

    whole, all_calls = sample(game, 8, by=permutation_shapley), sum(calls)
    calls.clear()
    pruned = sample(game, 8, by=permutation_shapley, prune_below=0.01)
    assert pruned.values == pytest.approx(whole.values)
    assert sum(calls) < all_calls / 2


def test_shares_clip_at_zero():
    assert Valuation(np.array([[3.0], [-2], [1]]), np.zeros(3)).shares.tolist() == [0.75, 0, 0.25]
    assert Valuation(np.array([[-1.0], [0]]), np.zeros(2)).shares.tolist() == [0, 0]
