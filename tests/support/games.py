"""Random games, and what brute force says about them."""

from functools import cache
from itertools import combinations

import numpy as np

from fedtally.common.study.settings import GroupSettings
from fedtally.server.groups.game import ExampleBenefit, GroupGame, ScoreBenefit
from fedtally.server.valuation.game import all_coalitions

FAMILIES = ["size", "quality", "accuracy", "table"]


def table_game(table):
    """Return the game whose worths are `table`, indexed by each coalition's bitmask."""
    return lambda inside: np.asarray(table, float)[inside @ (1 << np.arange(inside.shape[1]))]


def random_game(family, members, rng):
    """Return a random game of groups, from one of `FAMILIES`."""
    rules = GroupSettings(pair_cost=rng.uniform(0.05, 2), member_cost=rng.uniform(0, 1))
    if family == "table":
        sizes = np.bitwise_count(np.arange(2**members))
        return table_game(sizes * rng.uniform(size=len(sizes)))
    if family == "accuracy":  # a class is learned from its examples, less the mislabelled
        counts = rng.dirichlet(np.full(6, 0.5), members) * rng.integers(20, 500, (members, 1))
        counts *= rng.choice([1, 1, 1, 0.3, -0.5], (members, 1))

        def accuracies(inside):
            return -np.expm1(-(inside @ counts).clip(min=0) / 100).mean(axis=1)

        return GroupGame(ScoreBenefit(accuracies, 1), rules)
    values = rng.normal(1, 1, members) if family == "quality" else None
    return GroupGame(ExampleBenefit.of(rng.integers(10, 5000, members), rules, values), rules)


def numbers_of(groups):
    """Return each group as a bitmask of its members."""
    return [sum(1 << int(member) for member in np.flatnonzero(group)) for group in groups]


class BruteForce:
    """A game's optimum and stable partitions, by trying everything. Groups are bitmasks."""

    def __init__(self, game, members):
        self.members = members
        self.worth = game(all_coalitions(members)).tolist()
        self.best = cache(self._best)

    def _best(self, whole, floor=-np.inf):
        """Return the largest total of any partition whose every member gets at least `floor`."""
        first = whole & -whole
        best = -np.inf if whole else 0
        subset = whole
        while subset:
            if subset & first and self.payoff(subset) >= floor:
                best = max(best, self.worth[subset] + self.best(whole ^ subset, floor))
            subset = (subset - 1) & whole
        return best

    def optimum(self):
        """Return the largest total of any partition."""
        return self.best(2**self.members - 1, -np.inf)

    def total(self, numbers):
        """Return the total worth of these groups."""
        return sum(self.worth[number] for number in numbers)

    def payoff(self, number):
        """Return what each member of a group gets."""
        return self.worth[number] / number.bit_count()

    def assert_stable(self, groups, order):
        """Assert that no merge and no split improves on a partition, under `order`."""
        assert (groups.sum(axis=0) == 1).all()
        numbers = numbers_of(groups)
        is_pareto = order == "pareto"
        for count in range(2, len(numbers) + 1):
            for parts in combinations(numbers, count):
                is_refused = is_pareto and self.payoff(sum(parts)) < max(map(self.payoff, parts))
                assert is_refused or self.worth[sum(parts)] <= self.total(parts) + 1e-4
        for number in numbers:
            floor = self.payoff(number) if is_pareto else -np.inf
            assert self.best(number, floor) <= self.worth[number] + 1e-4


def averaging_game(members):
    """Return a game in which a coalition is a mean, so that large ones are much alike."""
    points = np.random.default_rng(0).normal(size=(members, 5))

    def game(inside):
        means = inside @ points / inside.sum(axis=1, keepdims=True).clip(min=1)
        return np.exp(-np.square(means - 0.5).mean(axis=1)) * inside.any(axis=1)

    return game
