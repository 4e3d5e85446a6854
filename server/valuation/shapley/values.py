"""Valuing members by any score, under the study's rules."""

import numpy as np
from scipy.special import log_expit

from fedtally.common.study.settings import ValuationSettings
from fedtally.common.util.arrays import Booleans, Floats
from fedtally.server.valuation.game import Game, score_all_coalitions
from fedtally.server.valuation.shapley.exact import Valuation, exact_shapley
from fedtally.server.valuation.shapley.permutations import permutation_shapley
from fedtally.server.valuation.shapley.stratified import stratified_shapley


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

    def utility(own: Floats) -> Floats:
        return satisfaction(own, everybody, settings) if settings.utility == "logistic" else own

    def game(coalitions: Booleans) -> Floats:
        return utility(scores(coalitions))

    if members <= (settings.exact_up_to or 0):
        if settings.prune_below:
            return exact_shapley(game, members, settings.prune_below)
        return Valuation.of_table(utility(score_all_coalitions(scores, members)))
    tolerance, budget = settings.tolerance, settings.max_coalitions
    if settings.prune_below:
        return permutation_shapley(
            game, members, rng, tolerance=tolerance, budget=budget, prune_below=settings.prune_below
        )
    return stratified_shapley(game, members, rng, tolerance=tolerance, budget=budget)
