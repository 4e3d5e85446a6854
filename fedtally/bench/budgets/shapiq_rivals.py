"""shapiq's estimators of Shapley values, as rivals. This module needs the bench extra.

They are all that it has but the two for sparse games, which ours are not.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, Final

import numpy as np
import shapiq

from fedtally.bench.budgets.rivals import Rival
from fedtally.common.util.arrays import Floats
from fedtally.server.valuation.game import Game

# shapiq reads every coalition of a size that weighs this much, and samples the other sizes.
_ALL_OF_THEM: Final = 1e30

Approximator = Callable[..., Any]

_BY_SIZES: Final[dict[str, Approximator]] = {
    "KernelSHAP": shapiq.KernelSHAP,
    "UnbiasedKernelSHAP": shapiq.UnbiasedKernelSHAP,
    "kADDSHAP": partial(shapiq.kADDSHAP, max_order=2),
    "SVARM": shapiq.SVARM,
}
_BY_GAINS: Final[dict[str, Approximator]] = {
    "StratifiedSamplingSV": shapiq.StratifiedSamplingSV,
    "OwenSamplingSV": shapiq.OwenSamplingSV,
    "PermutationSamplingSV": shapiq.PermutationSamplingSV,
}


def shapiq_rivals() -> dict[str, Rival]:
    """Return the estimators by name. Those that sample by size come with and without pairs."""
    rivals = {name: Rival(partial(_values, each)) for name, each in _BY_GAINS.items()}
    for name, each in _BY_SIZES.items():
        for suffix, in_pairs in (("", False), (" in pairs", True)):
            estimate = partial(_values, partial(_with_members_alone, each, in_pairs))
            rivals[name + suffix] = Rival(estimate, _budget_and_free)
    return rivals


def _with_members_alone(
    approximator: Approximator, in_pairs: bool, members: int, random_state: int
) -> Any:
    """Make an approximator that reads every member alone, which is free, before it samples.

    In pairs, it reads each coalition's complement too, so it starts with all of those.
    """
    sizes = np.arange(1, members)
    weights = np.r_[1, 1 / (sizes * (members - sizes)), 1]  # shapiq's own
    weights[[1, -2] if in_pairs else 1] = _ALL_OF_THEM
    return approximator(
        members, pairing_trick=in_pairs, sampling_weights=weights, random_state=random_state
    )


def _budget_and_free(members: int, budget: int) -> int:
    return budget + members + 2


def _values(approximator: Approximator, game: Game, members: int, effort: int, seed: int) -> Floats:
    with warnings.catch_warnings(action="ignore"):
        result = approximator(members, random_state=seed).approximate(effort, game)
    return np.array([result[(member,)] for member in range(members)])
