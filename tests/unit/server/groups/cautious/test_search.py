import numpy as np
import pytest
from scipy.stats import norm

from fedtally.server.groups.cautious.judges import Judges
from fedtally.server.valuation.game import all_coalitions
from tests.support.games import table_game
from tests.support.populations import FixedJudge, Populations, groups_by, search_by


def judge_of(scores, error=0.01, model_error=0.0):
    """Return a judge by whom each score less everyone's has this sampling error."""

    def resampled(coalitions):
        moves = error * ~coalitions.all(axis=1)
        return scores(coalitions)[:, None] + moves[:, None] * np.array([0, 1, -1])

    return FixedJudge(resampled, model_error)


def one_gains_alone(members, gain, **errors):
    """Return judges by whom every model is as good, except that member 0's own is better."""

    def scores(coalitions):
        return 0.5 + gain * (coalitions[:, 0] & (coalitions.sum(axis=1) == 1))

    own = [judge_of(scores, **errors)] * members
    return Judges(own[0], own)


@pytest.mark.parametrize("judges", [Populations.own_judges, Populations.pooled_judge])
def test_at_most_one_federation_of_like_members_in_twenty_is_split(judges):
    # With so many examples nobody gains by company, so only the margin holds them together.
    drawn = [Populations([0] * 5, seed, examples=2000) for seed in range(60)]
    assert sum(len(groups_by(judges(each))) > 1 for each in drawn) <= 3


@pytest.mark.parametrize("draws", [20, pytest.param(200, marks=pytest.mark.slow)])
def test_two_populations_whose_labels_disagree_become_exactly_two_groups(draws):
    angles = [0, 90, 0, 0, 90]
    found = [groups_by(Populations(angles, seed).own_judges()) for seed in range(draws)]
    assert found.count([[0, 2, 3], [1, 4]]) >= 0.95 * draws


def test_many_members_are_split_into_their_populations_and_no_further():
    populations = np.random.default_rng(0).integers(0, 3, 24)
    groups = groups_by(Populations(100 * populations, 0).own_judges())
    assert groups == sorted(np.flatnonzero(populations == k).tolist() for k in range(3))


@pytest.mark.slow
@pytest.mark.parametrize("minority", [3, 40])
def test_a_population_is_found_though_members_are_paired_with_only_some_others(minority):
    is_minority = np.random.default_rng(0).permutation(100) < minority
    groups = groups_by(Populations(120 * is_minority, 0).own_judges())
    assert groups == sorted(np.flatnonzero(is_minority == k).tolist() for k in range(2))


@pytest.mark.parametrize("members", [5, 12, 13, 30])
def test_the_bound_on_the_tries_holds(members):
    search = search_by(Populations([0] * members, 0).pooled_judge(), mislabelled=[1, 3])
    everyone, sizes = np.ones(members, dtype=bool), np.array([1, 2])
    assert (search.tries(everyone, sizes) <= search.tries(everyone, sizes, at_most=True)).all()


def test_a_hundred_like_members_stay_together():
    assert groups_by(Populations([0] * 100, 0).own_judges()) == [list(range(100))]


def test_many_members_who_do_better_alone_leave_in_one_move():
    own = [judge_of(lambda coalitions: 0.5 + 0.2 * (coalitions.sum(axis=1) == 1))] * 20
    partition = search_by(Judges(own[0], own)).partition()
    assert (len(partition.groups), len(partition.moves)) == (20, 1)


@pytest.mark.parametrize("order", ["pareto", "utility"])
@pytest.mark.parametrize("members", [3, 8])
def test_a_member_leaves_once_its_gain_is_beyond_chance_for_that_many_members(order, members):
    needed = 0.01 * norm.isf(0.025 / members)
    assert len(groups_by(one_gains_alone(members, 0.98 * needed), order=order)) == 1
    groups = groups_by(one_gains_alone(members, 1.02 * needed), order=order)
    assert groups == [[0], list(range(1, members))]


def test_a_forecasts_own_error_counts_against_a_split():
    assert len(groups_by(one_gains_alone(4, 0.05))) == 2
    assert len(groups_by(one_gains_alone(4, 0.05, model_error=0.03))) == 1


@pytest.mark.parametrize("order", ["pareto", "utility"])
def test_nobody_is_kept_where_it_does_far_worse_than_alone(order):
    rng = np.random.default_rng(0)
    for _ in range(15):
        tables = rng.uniform(0.3, 0.7, (4, 16))
        own = [judge_of(table_game(table)) for table in tables]
        groups = groups_by(Judges(own[0], own), order=order)
        assert sorted(member for group in groups for member in group) == [0, 1, 2, 3]
        for group in groups:
            bitmask = sum(1 << member for member in group)
            assert all(tables[m, 1 << m] < tables[m, bitmask] + 0.025 for m in group)


@pytest.mark.parametrize(("harm", "count"), [(0.001, 2), (-0.001, 1)])
def test_wrong_labels_are_left_out_without_a_margin_unless_they_help(harm, count):
    def scores(coalitions):
        return 0.5 + 0.05 * coalitions[:, :3].sum(axis=1) - harm * coalitions[:, 3]

    judges = Judges(judge_of(scores), [None] * 4)
    assert len(groups_by(judges, mislabelled=[3])) == count
    assert len(groups_by(judges)) == 1


def test_sound_members_are_not_left_out_for_the_luck_of_one_subset():
    def scores(coalitions):
        is_lucky = (coalitions == [True, True, False, False, False]).all(axis=1)
        return 0.8 - 0.3 * coalitions[:, 4] + 0.002 * is_lucky

    judges = Judges(judge_of(scores, model_error=0.005), [None] * 5)
    assert groups_by(judges) == [[0, 1, 2, 3], [4]]


def test_a_cost_that_outweighs_every_gain_splits_like_members():
    judges = Populations([0] * 4, 0).own_judges()
    assert groups_by(judges, pair_cost=20) == [[0], [1], [2], [3]]


def test_a_member_without_a_holdout_goes_by_the_pooled_set():
    pooled, own = (judge_of(table_game(table)) for table in np.arange(16.0).reshape(2, 8))
    judges = Judges(pooled, [None, own, None])
    assert judges.scores(all_coalitions(3)[[3, 7]]).tolist() == [[3, 11, 0], [7, 15, 7]]
    assert judges.judged_by(np.array([True, True, False])) == "both"


def test_the_split_that_came_nearest_is_the_first_in_question():
    search = search_by(one_gains_alone(3, 0.02))
    sides = search.open_splits(search.partition().groups, 4)
    assert sides.tolist() == [[True, False, False], [False, True, True]]
