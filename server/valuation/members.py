"""Valuing members by any score, under the study's rules."""

import numpy as np
from scipy.special import log_expit

from fedtally.common.arrays import Booleans, Floats
from fedtally.common.settings import ValuationSettings
from fedtally.server.valuation.game import Game
from fedtally.server.valuation.shapley import Valuation, exact_shapley, sampled_shapley


def satisfaction(scores: Floats, reference: Floats, settings: ValuationSettings) -> Floats:
    """Equation 11, as a multiple of its value at `reference`. On its own it lies near 1e-32."""
    growth, midpoint = settings.steepness, settings.threshold
    ratios: Floats = np.exp(
        log_expit(growth * (scores - midpoint)) - log_expit(growth * (reference - midpoint))
    )
    return ratios


def value_members(
    scores: Game, members: int, settings: ValuationSettings, rng: np.random.Generator
) -> Valuation:
    """`settings` are those for the method that `scores` belongs to."""
    everybody = scores(np.ones((1, members), dtype=bool))

    def logistic(coalitions: Booleans) -> Floats:
        return satisfaction(scores(coalitions), everybody, settings)

    game = logistic if settings.utility == "logistic" else scores
    if members <= (settings.exact_up_to or 0):
        return exact_shapley(game, members, settings.prune_below)
    return sampled_shapley(
        game,
        members,
        rng,
        tolerance=settings.tolerance,
        max_permutations=settings.max_permutations,
        prune_below=settings.prune_below,
    )
