"""Owen values, against hand-worked games, brute force and the axioms."""

from itertools import chain, permutations, product

import numpy as np
import pytest

from fedtally.common.study.settings import ValuationSettings
from fedtally.server.valuation.ownership import Ownership
from fedtally.server.valuation.shapley.values import value_members, value_owned_members
from tests.support.games import averaging_game, table_game

PARTITIONS = ["aab", "abab", "abcab", "aaabbc", "abcbbd", "aaaa", "abcd", "a"]


def settings(**changed):
    return ValuationSettings(**{"utility": "linear", "exact_up_to": 15} | changed)


def owen(game, owners, seed=0, **changed):
    ownership = Ownership.from_names(list(owners))
    return value_owned_members(game, ownership, settings(**changed), np.random.default_rng(seed))


def shapley(game, members, **changed):
    return value_members(game, members, settings(**changed), np.random.default_rng(0))


def additive(worths):
    return lambda inside: inside @ np.array(worths, float)


def random_table(owners, *variants):
    return np.random.default_rng(len(owners)).normal(size=(2 ** len(owners), *variants))


def by_brute_force(table, owners):
    """Return each member's mean gain, over the orderings that keep each owner's together."""
    blocks = [[i for i, each in enumerate(owners) if each == owner] for owner in set(owners)]
    gains = np.zeros((len(owners), *table.shape[1:]))
    count = 0
    for arrivals in permutations(blocks):
        for orders in product(*map(permutations, arrivals)):
            before = 0
            for member in chain(*orders):
                gains[member] += table[before | 1 << member] - table[before]
                before |= 1 << member
            count += 1
    return gains / count


def test_two_left_gloves_with_one_owner_no_longer_undercut_each_other():
    gloves = table_game([0, 0, 0, 0, 0, 1, 1, 1])  # the third member has the right one
    np.testing.assert_allclose(shapley(gloves, 3).values, [1 / 6, 1 / 6, 2 / 3])
    np.testing.assert_allclose(owen(gloves, "aab").values, [1 / 4, 1 / 4, 1 / 2])


def test_where_any_one_member_is_enough_more_members_gain_an_owner_nothing():
    valuation = owen(lambda inside: inside.any(axis=1) * 1.0, "aaaabc")
    np.testing.assert_allclose(valuation.shares, [1 / 12] * 4 + [1 / 3] * 2)
    np.testing.assert_allclose(valuation.even_shares, valuation.shares)


@pytest.mark.parametrize("owners", PARTITIONS)
def test_values_are_the_mean_over_orderings_that_keep_owners_together(owners):
    table = random_table(owners, 3)
    valuation = owen(table_game(table), owners)
    assert valuation.sampled is None
    assert not valuation.errors.any()
    np.testing.assert_allclose(valuation.columns, by_brute_force(table, owners), atol=1e-12)


@pytest.mark.parametrize("owners", ["aaaaa", "abcde"])
@pytest.mark.parametrize("utility", ["linear", "logistic"])
def test_one_owner_for_all_or_one_for_each_gives_shapleys_values(owners, utility):
    game = table_game(0.95 + 0.02 * random_table(owners))
    np.testing.assert_allclose(
        owen(game, owners, utility=utility).values, shapley(game, 5, utility=utility).values
    )


@pytest.mark.parametrize("exact_up_to", [3, 15])
def test_an_owners_total_is_its_shapley_value_among_owners_however_it_is_divided(exact_up_to):
    table = random_table("aaabbc")
    bitmasks = [a + b + c for c in (0, 32) for b in (0, 24) for a in (0, 7)]
    valuation = owen(table_game(table), "aaabbc", exact_up_to=exact_up_to, max_coalitions=100)
    true = by_brute_force(table[bitmasks], "abc")
    np.testing.assert_allclose(valuation.among_owners.values, true)
    np.testing.assert_allclose(np.add.reduceat(valuation.values, [0, 3, 5]), true)


def test_a_member_that_adds_nothing_gets_exactly_nothing():
    assert owen(additive([0.1, 0, 0.7, 0.3]), "aaab").values[1] == 0


def test_an_owner_gains_nothing_by_keeping_its_harmful_data_in_another_member():
    whole = shapley(additive([3, 3]), 2).shares
    valuation = owen(additive([4, 2, -3, 3]), "aaab")
    np.testing.assert_allclose(valuation.values, [4, 2, -3, 3])
    np.testing.assert_allclose(valuation.shares, [1 / 3, 1 / 6, 0, 1 / 2])
    np.testing.assert_allclose(valuation.among_owners.shares, whole)


@pytest.mark.parametrize("harm", [-1, -2])
def test_no_member_is_paid_if_its_owner_adds_nothing(harm):
    assert owen(additive([1, harm, 3]), "aab").shares.tolist() == [0, 0, 1]


def test_the_paid_values_of_a_variant_are_right_to_first_order():
    worths = np.array([4.0, 2, -3, 3, 1])
    moved = worths + 1e-5 * np.array([1, -2, 3, 1, 2])
    paid = owen(additive(np.column_stack([worths, moved])), "aaabb").as_paid()
    true = owen(additive(moved), "aaabb").as_paid().values
    np.testing.assert_allclose(paid.columns[:, 1], true, rtol=0, atol=1e-9)


@pytest.mark.parametrize("owners", ["aaaaabbbccde", "aabbccddeeff", "a" * 12, "aaaaaaaabbbb"])
def test_sampled_values_miss_the_exact_ones_by_what_their_errors_say(owners):
    game = averaging_game(12)
    true = owen(game, owners).values
    runs = [owen(game, owners, seed, exact_up_to=0, max_coalitions=800) for seed in range(20)]
    misses = np.array([run.values - true for run in runs])
    errors = np.array([run.errors for run in runs])
    assert all(run.sampled for run in runs)
    np.testing.assert_allclose(misses.sum(axis=1), 0, atol=1e-12)
    assert 0.7 < np.sqrt((misses**2).mean() / (errors**2).mean()) < 1.3
    assert (np.abs(misses.mean(axis=0)) <= 4 * errors.mean(axis=0) / np.sqrt(20) + 1e-12).all()


@pytest.mark.parametrize("size", [2, 10, 50])
def test_a_hundred_members_are_sampled_with_their_variants(size):
    rng = np.random.default_rng(size)
    weights = rng.uniform(0.5, 1.5, 100)

    def game(inside):  # in such a game of pairs, the Owen value is known
        return np.outer((inside @ weights) ** 2, [1, 2])

    valuation = owen(game, [str(member // size) for member in range(100)])
    assert valuation.errors.max() < 0.05 * valuation.values.mean()
    true = weights * weights.sum()
    assert (np.abs(valuation.values - true) <= 5 * valuation.errors + 1e-9).all()
    np.testing.assert_allclose(valuation.columns[:, 1], 2 * valuation.values)


@pytest.mark.parametrize("size", [2, 10, 50])
def test_a_hundred_members_converge_within_the_budget_where_more_data_gains_ever_less(size):
    amounts = np.random.default_rng(size).uniform(0.5, 1.5, 100)
    owners = [str(member // size) for member in range(100)]
    valuation = owen(lambda inside: 1 - 1 / (1 + inside @ amounts), owners)
    assert valuation.converged
    assert 0 < valuation.sampled < 50_000


def test_sampling_says_when_its_budget_ran_out():
    valuation = owen(averaging_game(30), "abc" * 10, exact_up_to=3, max_coalitions=10)
    assert valuation.among_owners.converged
    assert not valuation.converged
