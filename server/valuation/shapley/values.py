"""From any method's scores to the members' values, by the study's utility and sampling rules."""

from collections.abc import Callable

import numpy as np
from scipy.special import log_expit

from fedtally.common.study.settings import ValuationSettings
from fedtally.common.util.arrays import Booleans, Floats
from fedtally.server.valuation.game import Game, score_all_coalitions
from fedtally.server.valuation.ownership import Ownership
from fedtally.server.valuation.shapley.exact import Valuation, exact_shapley
from fedtally.server.valuation.shapley.owen import OwenValuation, owen_values
from fedtally.server.valuation.shapley.permutations import permutation_shapley
from fedtally.server.valuation.shapley.stratified import stratified_shapley


def logistic_utility(scores: Floats, reference: Floats, settings: ValuationSettings) -> Floats:
    """Return the logistic utility of scores (SPACE, equation 11), over that of `reference`.

    The logistic by itself lies near 1e-32, so it is divided in logarithms.
    """

    def log_logistic(score: Floats) -> Floats:
        logarithms: Floats = log_expit(settings.steepness * (score - settings.threshold))
        return logarithms

    return np.exp(log_logistic(scores) - log_logistic(reference))


def value_members(
    scores: Game, members: int, settings: ValuationSettings, rng: np.random.Generator
) -> Valuation:
    """Return the members' Shapley values in the utility of `scores`: exact if they are few.

    `settings` must have the defaults of the scores' method, from `ValuationMethod.with_defaults`.
    """
    utility = _utility(scores, members, settings)

    def game(coalitions: Booleans) -> Floats:
        return utility(scores(coalitions))

    if members <= (settings.exact_up_to or 0):
        if settings.prune_below:
            return exact_shapley(game, members, settings.prune_below)
        # This goes round `game`, because `scores` may have a faster way to make its table.
        return Valuation.of_table(utility(score_all_coalitions(scores, members)))
    if settings.prune_below:
        return permutation_shapley(
            game,
            members,
            rng,
            tolerance=settings.tolerance,
            budget=settings.max_coalitions,
            prune_below=settings.prune_below,
        )
    return stratified_shapley(
        game, members, rng, tolerance=settings.tolerance, budget=settings.max_coalitions
    )


def value_owned_members(
    scores: Game, ownership: Ownership, settings: ValuationSettings, rng: np.random.Generator
) -> OwenValuation:
    """Value the owners as `value_members` does members, and divide each one's value."""
    among_owners = value_members(
        ownership.game_among_owners(scores), len(ownership.names), settings, rng
    )
    utility = _utility(scores, len(ownership.owner_of), settings)
    return owen_values(
        lambda coalitions: utility(scores(coalitions)), ownership, among_owners, settings, rng
    )


def _utility(scores: Game, members: int, settings: ValuationSettings) -> Callable[[Floats], Floats]:
    """Return the study's utility, as a function of coalitions' scores."""
    grand_score = scores(np.ones((1, members), dtype=bool))

    def utility(coalition_scores: Floats) -> Floats:
        if settings.utility == "logistic":
            return logistic_utility(coalition_scores, grand_score, settings)
        return coalition_scores

    return utility
