"""Shapley values from random orders, as in SPACE's algorithm 1. Only this sampler can prune."""

import math
from typing import Final

import numpy as np

from fedtally.common.util.arrays import Floats, Integers
from fedtally.server.valuation.game import Game, empty_and_grand_values, with_variant_axis
from fedtally.server.valuation.shapley.exact import (
    Valuation,
    is_precise,
    pruning_floor,
    without_rounding,
)

# Standard errors from fewer pairs than this could be small by luck.
_PAIRS_A_BATCH: Final = 25


def permutation_shapley(
    game: Game,
    members: int,
    rng: np.random.Generator,
    *,
    tolerance: float,
    budget: int,
    prune_below: float = 0.0,
) -> Valuation:
    """Average over permutations, each paired with its reverse, until the errors are small."""
    game = with_variant_axis(game)
    nobody, _ = empty_and_grand_values(game, members)
    # The last member to leave takes most of the worth. Sharing that usual gain out evenly changes
    # no value, and takes most of the noise away.
    usual = game(np.eye(members, dtype=bool)).mean(axis=0) - nobody
    pairs, sums = np.empty((0, members)), np.zeros((members, len(nobody)))
    while True:
        orders = rng.permuted(np.tile(np.arange(members), (_PAIRS_A_BATCH, 1)), axis=1)
        orders = np.concatenate([orders, orders[:, ::-1]])
        gains = _marginals(game, orders, prune_below) + usual / members
        gains[np.arange(len(orders)), orders[:, -1]] -= usual
        pairs = np.concatenate([pairs, gains[..., 0].reshape(2, -1, members).mean(axis=0)])
        sums += gains.sum(axis=0)
        values = sums / (2 * len(pairs))
        errors = pairs.std(axis=0, ddof=1) / math.sqrt(len(pairs))
        converged, scored = is_precise(values, errors, nobody, tolerance), 2 * len(pairs) * members
        if converged or scored >= budget:
            return Valuation(without_rounding(values, nobody), errors, scored, converged)


def _marginals(game: Game, orders: Integers, prune_below: float) -> Floats:
    """What each member takes away when members leave the grand coalition in each of `orders`."""
    count, members = orders.shape
    nobody, everybody = empty_and_grand_values(game, members)
    floor = pruning_floor(nobody[0], everybody[0], prune_below)
    inside = np.ones((count, members), dtype=bool)
    worth = np.tile(everybody, (count, 1))
    gains = np.empty((count, members, len(nobody)))
    rows = np.arange(count)
    for leaving in orders.T:
        inside[rows, leaving] = False
        after, unpruned = np.tile(nobody, (count, 1)), worth[:, 0] > floor
        after[unpruned] = game(inside[unpruned])
        gains[rows, leaving] = worth - after
        worth = after
    return gains
