"""Shrinking differences that may be the judging data's noise: docs/retraining.md, "Shrinkage"."""

from dataclasses import replace

import numpy as np

from fedtally.common.util.arrays import Floats
from fedtally.server.valuation.forecast.versions import RetrainingConstants
from fedtally.server.valuation.shapley.exact import Valuation
from fedtally.server.valuation.shapley.owen import OwenValuation


def shrunk(valuation: Valuation, weightings: int, constants: RetrainingConstants) -> Valuation:
    """Return the values drawn towards their mean, with the same sum. Each variant moves alike.

    The first `weightings` columns are the values and their bootstrap resamples. With owners it is
    their values that are shrunk, so that an owner gains nothing by how it divides itself.
    """
    if not isinstance(valuation, OwenValuation):
        moves = _moves(valuation.columns[:, :weightings], constants)
        return replace(valuation, columns=valuation.columns + moves[:, None])
    owners = shrunk(valuation.among_owners, weightings, constants)
    ownership = valuation.ownership
    moves = ((owners.values - valuation.among_owners.values) / ownership.sizes)[ownership.owner_of]
    return replace(valuation, columns=valuation.columns + moves[:, None], among_owners=owners)


def _moves(values: Floats, constants: RetrainingConstants) -> Floats:
    """Return James and Stein's move of each value, limited as by Efron and Morris (1972).

    `values` is players x weightings.
    """
    players, weightings = values.shape
    gaps = values - values.mean(axis=0)
    spread = (gaps[:, 0] ** 2).sum()
    if weightings == 1 or not spread or players < constants.fewest_shrunk:
        return np.zeros(players)
    fraction = min(constants.most_shrinkage, gaps[:, 1:].var(axis=1).sum() / spread)
    # A value that is known well, such as that of a member with no effect, stays where it is.
    limits = constants.longest_move * values[:, 1:].std(axis=1)
    moves: Floats = (-fraction * gaps[:, 0]).clip(-limits, limits)
    # The side that would move further gives way, so that the sum stays.
    up, down = moves.clip(min=0), (-moves).clip(min=0)
    moved = min(up.sum(), down.sum())
    if not moved:
        return np.zeros(players)
    balanced: Floats = moved * (up / up.sum() - down / down.sum())
    return balanced
