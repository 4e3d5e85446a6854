import math
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedtally.common.settings import GroupSettings
from fedtally.server.coalitions.game import GroupGame
from fedtally.server.coalitions.merge_split import merge_and_split

orders = st.sampled_from(["utility", "pareto"])


def partitions(members):
    if not members:
        yield []
        return
    first, *others = members
    for rest in partitions(others):
        yield [{first}, *rest]
        for place, part in enumerate(rest):
            yield [*rest[:place], part | {first}, *rest[place + 1 :]]


def improves(game, members, before, after, order):
    def payoffs(groups):
        each = {}
        for group in groups:
            utility = game(np.array([[m in group for m in range(members)]]))[0]
            each |= dict.fromkeys(group, utility / len(group))
        return each

    old, new = payoffs(before), payoffs(after)
    nobody_loses = all(new[member] >= old[member] for member in old)
    return sum(new.values()) > sum(old.values()) + 1e-6 and (order == "utility" or nobody_loses)


def assert_stable(game, members, order):
    partition = merge_and_split(game, members, order)
    groups = partition.groups
    assert sorted(m for group in groups for m in group) == list(range(members))
    for size in range(2, len(groups) + 1):
        for merged in combinations(groups, size):
            assert not improves(game, members, merged, [set().union(*merged)], order)
    for group in groups:
        for parts in partitions(list(group)):
            assert not improves(game, members, [group], parts, order)

    replayed = {frozenset([member]) for member in range(members)}
    for move in partition.moves:
        assert improves(game, members, move.before, move.after, order)
        assert replayed >= set(move.before)
        replayed = replayed - set(move.before) | set(move.after)
    assert replayed == set(groups)


def table_game(table):
    return lambda inside: np.asarray(table, float)[inside @ (1 << np.arange(inside.shape[1]))]


def groups_of(examples, values=None, **rules):
    rules = GroupSettings(**rules)
    values = np.ones(len(examples)) if values is None else np.array(values)
    game = GroupGame.of(np.array(examples), values, rules)
    return [sorted(group) for group in merge_and_split(game, len(examples), rules.order).groups]


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.integers(1, 7), orders)
def test_any_game_ends_stable(seed, members, order):
    sizes = np.bitwise_count(np.arange(2**members))
    table = sizes * np.random.default_rng(seed).normal(0.3 * sizes)
    assert_stable(table_game(table), members, order)


@given(st.integers(0, 10**6), st.integers(1, 7), orders, st.sampled_from(["size", "quality"]))
def test_the_group_game_ends_stable(seed, members, order, benefit):
    rng = np.random.default_rng(seed)
    rules = GroupSettings(benefit=benefit, pair_cost=rng.uniform(0, 4))
    game = GroupGame.of(rng.integers(10, 5000, members), rng.normal(1, 1, members), rules)
    assert_stable(game, members, order)


def test_a_split_undoes_an_early_merge():
    worth = {0b0011: 5, 0b0111: 6, 0b1111: 7, 0b0101: 4, 0b1010: 4}
    partition = merge_and_split(table_game([worth.get(s, 0) for s in range(16)]), 4, "utility")
    assert [move.kind for move in partition.moves] == ["merge", "merge", "merge", "split"]
    assert partition.groups == ({0, 2}, {1, 3})
    assert partition.payoffs == (2, 2, 2, 2)


def test_three_merge_where_no_two_would():
    assert merge_and_split(table_game([0] * 7 + [1]), 3, "pareto").groups == ({0, 1, 2},)


def test_pareto_refuses_a_merge_in_which_one_member_loses():
    game = table_game([0, 10, 1, 12])
    assert merge_and_split(game, 2, "utility").groups == ({0, 1},)
    assert merge_and_split(game, 2, "pareto").groups == ({0}, {1})


@pytest.mark.parametrize(("goes_to", "recipients"), [("each-member", 2), ("group", 1)])
def test_utility_with_the_slides_constants(goes_to, recipients):
    rules = GroupSettings(benefit="size", benefit_rate=8e-6, benefit_goes_to=goes_to)
    game = GroupGame.of(np.array([10_000, 20_000, 5]), np.zeros(3), rules)
    expected = recipients * 10 * math.log(1.24) - (0.05 * 4 + 0.2 * 2)
    assert game(np.array([[True, True, False]])) == pytest.approx([expected])


def test_quality_scales_examples_by_value():
    game = GroupGame.of(np.full(4, 100), np.array([0.4, 0.1, -0.2, -9]), GroupSettings())
    assert game.useful_examples == pytest.approx([100, 25, -50, -100])


def test_read_literally_nobody_merges():
    assert len(groups_of([6000] * 5, benefit_goes_to="group", order="utility")) == 5


@pytest.mark.parametrize("members", [2, 5, 40, 100])
@pytest.mark.parametrize("examples", [20, 50_000])
def test_like_members_train_together_at_any_scale(members, examples):
    assert groups_of([examples] * members) == [list(range(members))]


def test_quality_leaves_a_harmful_member_out_where_size_cannot():
    values = [0.4, 0.3, -0.02, 0.3]
    assert groups_of([100] * 4, values) == [[0, 1, 3], [2]]
    assert groups_of([100] * 4, values, benefit="size") == [[0, 1, 2, 3]]
    assert groups_of([100] * 2, [-1, -2]) == [[0], [1]]


@pytest.mark.parametrize("order", ["utility", "pareto"])
def test_a_large_partition_is_stable_against_the_moves_that_it_claims(order):
    rng = np.random.default_rng(0)
    rules = GroupSettings(pair_cost=0.2)
    game = GroupGame.of(rng.integers(50, 500, 60), rng.normal(0.5, 1, 60), rules)
    partition = merge_and_split(game, 60, order)
    assert not (partition.every_merge_tried and partition.every_split_tried)
    for pair in combinations(partition.groups, 2):
        assert not improves(game, 60, pair, [pair[0] | pair[1]], order)
    for group in partition.groups:
        for member in group if len(group) > 1 else []:
            assert not improves(game, 60, [group], [group - {member}, {member}], order)
