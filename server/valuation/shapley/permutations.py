"""Shapley values from random permutations, as in SPACE's algorithm 1.

This is less precise than `stratified.py` at the same cost, but only this sampler can prune.
"""

import math
from typing import Final

import numpy as np

from fedtally.common.util.arrays import Floats, Integers
from fedtally.server.valuation.game import Game, empty_and_grand_values, with_variant_axis
from fedtally.server.valuation.shapley.exact import Valuation
from fedtally.server.valuation.shapley.precision import is_precise, without_rounding_error
from fedtally.server.valuation.shapley.pruning import pruning_floor

# Standard errors from fewer pairs than this could be small by chance.
_PAIRS_PER_BATCH: Final = 25


def permutation_shapley(
    game: Game,
    members: int,
    rng: np.random.Generator,
    *,
    tolerance: float,
    budget: int,
    prune_below: float = 0.0,
) -> Valuation:
    """Estimate the values from permutations, each paired with its reverse.

    Sampling stops when the errors are within `tolerance`, or after about `budget` coalitions.
    """
    game = with_variant_axis(game)
    empty_worth, _ = empty_and_grand_values(game, members)
    # The last member to leave takes most of the worth. Sharing the mean of that out evenly changes
    # no value, and takes most of the variance away.
    mean_gain_alone = game(np.eye(members, dtype=bool)).mean(axis=0) - empty_worth
    pair_means = np.empty((0, members))  # a row for each pair of permutations so far
    sums = np.zeros((members, len(empty_worth)))
    while True:
        orders = rng.permuted(np.tile(np.arange(members), (_PAIRS_PER_BATCH, 1)), axis=1)
        orders = np.concatenate([orders, orders[:, ::-1]])
        marginals = _marginals(game, orders, prune_below) + mean_gain_alone / members
        marginals[np.arange(len(orders)), orders[:, -1]] -= mean_gain_alone

        new_pair_means = marginals[..., 0].reshape(2, -1, members).mean(axis=0)
        pair_means = np.concatenate([pair_means, new_pair_means])
        sums += marginals.sum(axis=0)
        permutations = 2 * len(pair_means)
        values = sums / permutations
        errors = pair_means.std(axis=0, ddof=1) / math.sqrt(len(pair_means))

        scored = permutations * members
        converged = is_precise(values, errors, empty_worth, tolerance)
        if converged or scored >= budget:
            return Valuation(without_rounding_error(values, empty_worth), errors, scored, converged)


def _marginals(game: Game, orders: Integers, prune_below: float) -> Floats:
    """Return the worth that each member takes away, as members leave the grand coalition in order.

    `orders` is permutations x members, and the result is permutations x members x (1 + variants).
    """
    count, members = orders.shape
    empty_worth, grand_worth = empty_and_grand_values(game, members)
    floor = pruning_floor(empty_worth[0], grand_worth[0], prune_below)
    coalitions = np.ones((count, members), dtype=bool)
    worth = np.tile(grand_worth, (count, 1))
    marginals = np.empty((count, members, len(empty_worth)))
    rows = np.arange(count)
    for leaving in orders.T:
        coalitions[rows, leaving] = False
        is_kept = worth[:, 0] > floor
        worth_after = np.tile(empty_worth, (count, 1))
        worth_after[is_kept] = game(coalitions[is_kept])
        marginals[rows, leaving] = worth - worth_after
        worth = worth_after
    return marginals
