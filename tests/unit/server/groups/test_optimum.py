import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtally.common.study.settings import GroupSettings
from fedtally.server.groups.bound import upper_bound
from fedtally.server.groups.game import ExampleBenefit, GroupGame
from fedtally.server.groups.merge_split import everyone_alone
from fedtally.server.groups.optimum import optimum_of
from tests.support.games import BruteForce, numbers_of, random_game

pytestmark = pytest.mark.patient


seeds = st.integers(0, 10**6)
priced = st.sampled_from(["size", "quality", "accuracy"])


@given(seeds, priced, st.integers(1, 9))
def test_the_optimum_is_brute_forces(seed, family, members):
    game = random_game(family, members, np.random.default_rng(seed))
    optimum, truth = optimum_of(game, everyone_alone(members)), BruteForce(game, members)
    assert optimum.proved
    assert (optimum.groups.sum(axis=0) == 1).all()
    assert optimum.total == pytest.approx(truth.optimum())
    assert truth.total(numbers_of(optimum.groups)) == pytest.approx(optimum.total)


@pytest.mark.slow
@given(seeds, priced, st.integers(2, 9), st.sampled_from(["each-member", "group"]))
def test_the_truth_lies_between_the_best_found_and_the_bound(seed, family, members, goes_to):
    game = random_game(family, members, np.random.default_rng(seed))
    rules = game.settings.model_copy(update={"exact_up_to": 0, "benefit_goes_to": goes_to})
    game = GroupGame(game.benefit, rules)
    found, truth = optimum_of(game, everyone_alone(members)), BruteForce(game, members).optimum()
    assert found.total - 1e-4 <= truth <= found.bound + 1e-4


def test_the_bound_is_tight_for_like_members():
    rules = GroupSettings(pair_cost=1)
    game = GroupGame(ExampleBenefit.of(np.full(36, 100), rules), rules)
    payoff = 10 * math.log(1 + 9) - 9 - 0.2  # it peaks in groups of nine
    assert optimum_of(game, everyone_alone(36)).proved
    assert upper_bound(game, np.repeat(np.eye(4, dtype=bool), 9, 1)) == pytest.approx(36 * payoff)
