"""The methods that SPACE's paper compares itself with, as functions of a game or a training.

Each returns a value for each member. See docs/bench.md, "bench methods".
"""

import math
from collections.abc import Callable, Iterable
from typing import Final

import numpy as np

from fedtally.common.util.arrays import Floats, Integers
from fedtally.server.valuation.game import Game, cached, empty_and_grand_values

# The fraction of everyone's gain within which TMC takes a coalition to be as good as everyone.
TMC_TOLERANCE: Final = 0.01
# GTG skips a round, or the rest of a permutation, that has less score than this to share out.
GTG_TOLERANCE: Final = 0.001
# GTG stops once its means drift by less than this fraction over a window of permutations.
_GTG_SETTLED: Final = 0.05
_GTG_WINDOW: Final = 10
_GTG_MIN_PERMUTATIONS: Final = 30
_GTG_MAX_PERMUTATIONS: Final = 300

Utility = Callable[[Floats], Floats]


def tmc_budget(members: int) -> int:
    """Return the paper's number of permutations for TMC: n ln n."""
    return max(2, math.ceil(members * math.log(members)))


def group_testing_budget(members: int) -> int:
    """Return the paper's number of coalitions for group testing: n (ln n)^2."""
    return max(4, math.ceil(members * math.log(members) ** 2))


def tmc(
    game: Game, members: int, permutations: int, tolerance: float, rng: np.random.Generator
) -> Floats:
    """Estimate Shapley values by Truncated Monte Carlo (Ghorbani and Zou, 2019)."""
    nobody, everybody = empty_and_grand_values(game, members)
    cutoff = tolerance * abs(everybody - nobody)
    orders = (rng.permutation(members) for _ in range(permutations))
    values: Floats = np.mean([_truncated_gains(game, order, cutoff) for order in orders], axis=0)
    return values


def group_testing(game: Game, members: int, tests: int, rng: np.random.Generator) -> Floats:
    """Estimate Shapley values by group testing (Jia et al., 2019).

    Random coalitions estimate every difference between two members.
    """
    sizes = np.arange(1, members)
    odds = 1 / sizes + 1 / (members - sizes)
    drawn_sizes = rng.choice(sizes, tests, p=odds / odds.sum())
    inside = rng.permuted(np.arange(members) < drawn_sizes[:, None], axis=1)
    worths = game(inside)
    # Centring leaves the differences unbiased, and without it they are mostly noise.
    effects = odds.sum() * (worths - worths.mean()) @ inside / (tests - 1)
    nobody, everybody = empty_and_grand_values(game, members)
    # The least-squares fit to all those differences, among the values that add up.
    values: Floats = effects - effects.mean() + (everybody - nobody) / members
    return values


def gtg(
    rounds: Iterable[Game], members: int, rng: np.random.Generator, utility: Utility = np.asarray
) -> Floats:
    """Estimate Shapley values by GTG-Shapley (Liu et al., 2022).

    A round's game scores models rebuilt from that round's updates. Gains are in the utility of
    those scores. Truncation goes by the scores themselves, since a logistic far below its midpoint
    is all within any tolerance.
    """
    values = np.zeros(members)
    for game in map(cached, rounds):
        before, after = empty_and_grand_values(game, members)
        if abs(after - before) > GTG_TOLERANCE:
            values += _guided_sampling(game, members, utility, rng)
    return values


def dig_fl(rounds: Iterable[tuple[Floats, Floats]], weights: Floats) -> Floats:
    """Value members by DIG-FL (Wang et al., 2022).

    A value is the validation loss that a member's updates remove, to first order. A round gives
    that loss's gradient where it starts (parameters), and the updates (members x parameters).
    """
    values: Floats = -weights * np.sum([updates @ gradient for gradient, updates in rounds], axis=0)
    return values


def _truncated_gains(
    game: Game, order: Integers, cutoff: float, utility: Utility = np.asarray
) -> Floats:
    """Return each member's gain as they join in `order`, until within `cutoff` of everybody."""
    worth, everybody = empty_and_grand_values(game, len(order))
    inside = np.zeros((1, len(order)), bool)
    gains = np.zeros(len(order))
    for member in order:
        if abs(everybody - worth) < cutoff:
            break
        inside[0, member] = True
        [joined] = game(inside.copy())
        before, after = utility(np.array([worth, joined]))
        gains[member] = after - before
        worth = joined
    return gains


def _guided_sampling(
    game: Game, members: int, utility: Utility, rng: np.random.Generator
) -> Floats:
    """Average gains over permutations until the means settle.

    Each member comes first in turn, since the first gains most.
    """
    gains: list[Floats] = []
    while True:
        for first in range(members):
            order = np.r_[first, rng.permutation(np.delete(np.arange(members), first))]
            gains.append(_truncated_gains(game, order, GTG_TOLERANCE, utility))
        means: Floats = np.cumsum(gains, axis=0) / np.arange(1, len(gains) + 1)[:, None]
        drift = np.abs(means[-_GTG_WINDOW:] - means[-1]) / (np.abs(means[-1]) + 1e-12)
        is_settled = len(gains) >= _GTG_MIN_PERMUTATIONS and drift.mean() < _GTG_SETTLED
        if is_settled or len(gains) >= _GTG_MAX_PERMUTATIONS:
            return means[-1]  # type: ignore[no-any-return]
