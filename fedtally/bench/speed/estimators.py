"""Our Shapley values beside shapiq's, on one game."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Final

import numpy as np
import shapiq

from fedtally.common.util.arrays import Floats
from fedtally.server.valuation.game import Game
from fedtally.server.valuation.shapley.exact import shapley_from_table
from fedtally.server.valuation.shapley.permutations import permutation_shapley
from fedtally.server.valuation.shapley.stratified import stratified_shapley

_SEEDS: Final = range(10)
# All its estimators of Shapley values but the two for sparse games, which ours are not.
_SHAPIQ: Final[dict[str, Callable[..., Any]]] = {
    "KernelSHAP": partial(shapiq.KernelSHAP, pairing_trick=True),
    "UnbiasedKernelSHAP": partial(shapiq.UnbiasedKernelSHAP, pairing_trick=True),
    "kADDSHAP": partial(shapiq.kADDSHAP, max_order=2, pairing_trick=True),
    "SVARM": shapiq.SVARM,
    "SVARM in pairs": partial(shapiq.SVARM, pairing_trick=True),
    "StratifiedSamplingSV": shapiq.StratifiedSamplingSV,
    "OwenSamplingSV": shapiq.OwenSamplingSV,
    "PermutationSamplingSV": shapiq.PermutationSamplingSV,
}


def exact_by_shapiq(game: Game, members: int) -> Floats:
    """Return the exact Shapley values, by shapiq's `ExactComputer`."""
    return _values(shapiq.ExactComputer(n_players=members, game=game)("SV", 1), members)


def errors_against(table: Floats, budget: int) -> Iterator[tuple[str, float]]:
    """Yield each estimator's name and error, on the game with this table of all worths.

    The error is the root mean square over seeds, as a fraction of the mean absolute value.
    """
    true = shapley_from_table(table)
    members = len(true)

    def game(coalitions: Any) -> Floats:
        bitmasks = np.atleast_2d(coalitions).astype(int) @ 2 ** np.arange(members)
        worths: Floats = table[bitmasks] - table[0]
        return worths

    def error(estimates: list[Floats]) -> float:
        return float(np.sqrt(np.mean((estimates - true) ** 2)) / np.abs(true).mean())

    for name, ours in (("strata", stratified_shapley), ("permutations", permutation_shapley)):
        rngs = map(np.random.default_rng, _SEEDS)
        yield name, error([ours(game, members, r, tolerance=0, budget=budget).values for r in rngs])
    for name, theirs in _SHAPIQ.items():
        with warnings.catch_warnings(action="ignore"):
            results = [theirs(members, random_state=s).approximate(budget, game) for s in _SEEDS]
        yield f"shapiq's {name}", error([_values(result, members) for result in results])


def _values(result: Any, members: int) -> Floats:
    return np.array([result[(member,)] for member in range(members)])
