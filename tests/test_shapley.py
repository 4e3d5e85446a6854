from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtally.server.valuation.game import all_coalitions
from fedtally.server.valuation.shapley import Valuation, exact_shapley, sampled_shapley

seeds, sizes = st.integers(0, 10**6), st.integers(1, 6)


def table_game(table):
    return lambda inside: np.asarray(table, float)[inside @ (1 << np.arange(inside.shape[1]))]


def random_table(seed, members):
    return np.random.default_rng(seed).normal(size=2**members)


def sample(game, members, seed=0, **options):
    options = {"tolerance": 0.002, "max_permutations": 20_000} | options
    return sampled_shapley(game, members, np.random.default_rng(seed), **options)


def test_the_papers_example_4_1():
    game = table_game([0, 0.8, 0.6, 0.9])
    assert exact_shapley(game, 2).values == pytest.approx([0.55, 0.35])
    assert sample(game, 2).values == pytest.approx([0.55, 0.35])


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
    sampled = sample(table_game(table), members, max_permutations=256, prune_below=prune_below)
    assert exact.values.sum() == pytest.approx(table[-1] - table[0])
    assert sampled.values.sum() == pytest.approx(table[-1] - table[0])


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


def test_sampled_values_lie_within_their_standard_errors():
    weights = np.random.default_rng(0).random(10)

    def game(inside):
        return np.tanh(inside @ weights / 2)

    truth = exact_shapley(game, 10).values
    runs = [sample(game, 10, seed) for seed in range(30)]
    assert all(run.converged and run.errors.max() <= 0.002 for run in runs)
    deviations = [(run.values - truth) / run.errors for run in runs]
    assert np.std(deviations) == pytest.approx(1, abs=0.2)


def test_sampling_never_stops_before_the_minimum_and_owns_up_to_stopping_early():
    assert sample(lambda inside: inside.sum(axis=1) * 1.0, 30).permutations == 256
    noisy = sample(table_game(random_table(0, 8)), 8, tolerance=1e-9, max_permutations=512)
    assert (noisy.permutations, noisy.converged) == (512, False)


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

    whole, all_calls = sample(game, 8), sum(calls)
    calls.clear()
    assert sample(game, 8, prune_below=0.01).values == pytest.approx(whole.values)
    assert sum(calls) < all_calls / 2


def test_shares_clip_at_zero():
    assert Valuation(np.array([[3.0], [-2], [1]]), np.zeros(3)).shares.tolist() == [0.75, 0, 0.25]
    assert Valuation(np.array([[-1.0], [0]]), np.zeros(2)).shares.tolist() == [0, 0]


def test_coalitions_are_numbered_by_their_bits():
    assert all_coalitions(2).tolist() == [[0, 0], [1, 0], [0, 1], [1, 1]]
