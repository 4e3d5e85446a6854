"""The Shapley values that the estimators are held against: exact, or sampled for many members."""

from typing import Final

import numpy as np

from fedtally.common.seeds import generator
from fedtally.server.valuation.game import Game, all_coalitions
from fedtally.server.valuation.shapley.exact import Valuation
from fedtally.server.valuation.shapley.stratified import stratified_shapley

MAX_EXACT: Final = 12
"""The most members whose coalitions are all retrained."""
_SAMPLED_PER_MEMBER: Final = 100


def true_values(game: Game, members: int, seed: int) -> Valuation:
    """Return a game's Shapley values, with their standard errors if they have to be sampled."""
    if members <= MAX_EXACT:
        return Valuation.of_table(game(all_coalitions(members)))
    rng = generator(seed, "sampled truth")
    return stratified_shapley(game, members, rng, tolerance=0, budget=_SAMPLED_PER_MEMBER * members)


def share_error(truth: Valuation) -> float:
    """Return the mean standard error that sampling leaves on a true share."""
    total = truth.values.clip(min=0).sum()
    return float(np.mean(truth.errors) / total) if total else 0.0
