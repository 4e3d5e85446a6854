from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtally.common.study.settings import GroupSettings
from fedtally.server.groups.game import ExampleBenefit, GroupGame
from fedtally.server.groups.merge_split import everyone_alone, merge_and_split
from tests.support.games import FAMILIES, BruteForce, numbers_of, random_game, table_game

pytestmark = pytest.mark.patient


seeds, orders = st.integers(0, 10**6), st.sampled_from(["utility", "pareto"])


def partition_of(game, members, order, **options):
    return merge_and_split(game, everyone_alone(members), order, **options)


def listed(partition):
    return [np.flatnonzero(group).tolist() for group in partition.groups]


def groups_of(examples, values=None, **rules):
    rules = GroupSettings(**rules)
    benefit = ExampleBenefit.of(np.array(examples), rules, values and np.array(values))
    game = GroupGame(benefit, rules)
    return listed(partition_of(game, len(examples), rules.order, benefit=benefit))


@pytest.mark.slow
def test_200_games_end_stable_and_near_the_optimum():
    fractions = []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        members = int(rng.integers(2, 13))
        game = random_game(FAMILIES[seed % 4], members, rng)
        truth = BruteForce(game, members)
        for order in ("pareto", "utility"):
            groups = partition_of(game, members, order).groups
            truth.assert_stable(groups, order)
        fractions.append(truth.total(numbers_of(groups)) / truth.optimum())
    print(f"Of the optimum: mean {np.mean(fractions):.2%}, worst {min(fractions):.2%}")
    assert np.mean(fractions) >= 0.99
    assert max(fractions) == pytest.approx(1)


@given(seeds, st.sampled_from(FAMILIES), st.integers(1, 8), orders)
def test_the_moves_lead_from_everyone_alone_to_the_partition(seed, family, members, order):
    game = random_game(family, members, np.random.default_rng(seed))
    truth, partition = BruteForce(game, members), partition_of(game, members, order)
    groups = set(numbers_of(everyone_alone(members)))
    for move in partition.moves:
        before, after = numbers_of(move.before), numbers_of(move.after)
        assert groups >= set(before)
        assert 0 < move.gain == pytest.approx(truth.total(after) - truth.total(before), abs=1e-4)
        if order == "pareto":
            pairs = [(old, new) for old in before for new in after if old & new]
            assert all(truth.payoff(new) >= truth.payoff(old) - 1e-6 for old, new in pairs)
        groups = groups - set(before) | set(after)
    assert groups == set(numbers_of(partition.groups))


def test_a_split_undoes_a_merge():
    worth = {0b0011: 5, 0b1111: 7, 0b0101: 4, 0b1010: 4}
    partition = partition_of(table_game([worth.get(s, 0) for s in range(16)]), 4, "utility")
    assert [(move.kind, move.gain) for move in partition.moves] == [("merge", 7), ("split", 1)]
    assert listed(partition) == [[0, 2], [1, 3]]


def test_two_groups_regroup_where_no_merge_or_split_would_help():
    worth = {0b0011: 5, 0b1100: 1, 0b0101: 4, 0b1010: 4}
    partition = partition_of(table_game([worth.get(s, 0) for s in range(16)]), 4, "utility")
    assert [move.kind for move in partition.moves] == ["merge", "merge", "regroup"]
    assert listed(partition) == [[0, 2], [1, 3]]


def test_three_merge_where_no_two_would():
    assert listed(partition_of(table_game([0] * 7 + [1]), 3, "pareto")) == [[0, 1, 2]]


def test_pareto_refuses_a_merge_in_which_one_member_loses():
    game = table_game([0, 10, 1, 12])
    assert listed(partition_of(game, 2, "utility")) == [[0, 1]]
    assert listed(partition_of(game, 2, "pareto")) == [[0], [1]]


@pytest.mark.parametrize(
    ("tolerances", "groups"),
    [([2, 2, 2], [[0, 1, 2]]), ([0.5] * 3, [[0, 1], [2]]), ([2, 2, 0], [[0, 1], [2]])],
)
def test_a_member_that_costs_the_others_a_point_gets_in_only_within_the_tolerance(
    tolerances, groups
):
    benefit = table_game([0, 70, 70, 80, 10, 50, 50, 79])
    options = {"benefit": benefit, "tolerances": np.array(tolerances)}
    partition = partition_of(lambda s: s.sum(axis=1) * benefit(s), 3, "pareto", **options)
    assert listed(partition) == groups


def test_read_literally_nobody_merges():
    assert len(groups_of([6000] * 5, benefit_goes_to="group", order="utility")) == 5


@pytest.mark.parametrize("members", [2, 5, 40, 100])
@pytest.mark.parametrize("examples", [20, 50_000])
def test_like_members_train_together_at_any_scale(members, examples):
    assert groups_of([examples] * members) == [list(range(members))]


def test_quality_leaves_a_harmful_member_out():
    assert groups_of([100] * 4, [0.4, 0.3, -0.02, 0.3]) == [[0, 1, 3], [2]]
    assert groups_of([100] * 2, [-1, -2]) == [[0], [1]]


@pytest.mark.parametrize("order", ["utility", "pareto"])
def test_a_large_partition_is_stable_against_the_moves_that_it_claims(order):
    game = random_game("quality", 60, np.random.default_rng(0))
    partition = partition_of(game, 60, order)
    assert not partition.every_regrouping_tried

    def improves(before, after):
        old, new = (game(g) / g.sum(axis=1) @ g for g in map(np.array, (before, after)))
        return new.sum() > old.sum() + 1e-4 and (order == "utility" or (new >= old).all())

    for first, second in combinations(partition.groups, 2):
        assert not improves([first, second], [first | second])
    for own in partition.groups[partition.groups.sum(axis=1) > 1]:
        for mover in everyone_alone(60)[own]:
            assert not improves([own], [own & ~mover, mover])
            for other in partition.groups[~partition.groups[:, mover][:, 0]]:
                assert not improves([own, other], [own & ~mover, other | mover])


@pytest.mark.parametrize(
    ("tolerances", "expected"), [([1, 1], [[0, 1]]), ([1, 0], [[0], [1]]), (0.4, [[0], [1]])]
)
def test_a_loss_within_every_members_tolerance_may_be_overlooked(tolerances, expected):
    game = table_game([0, 10, 4, 19])  # the first member would lose 0.5 by merging
    options = {"tolerances": np.array(tolerances)}
    assert listed(partition_of(game, 2, "pareto", **options)) == [[0], [1]]
    assert listed(partition_of(game, 2, "pareto", **options, tolerates_losses=True)) == expected
