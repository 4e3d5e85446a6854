"""When sampled values are precise enough, and which values are only rounding error.

In both functions `values` is members x (1 + variants), and `empty_worth` is the empty coalition's
worth in the game and in each of its variants.
"""

from typing import Final

import numpy as np

from fedtally.common.util.arrays import Floats

# Rounding leaves a member that adds nothing about 1e-16 of the game's scale, of either sign.
_ROUNDING: Final = 1e-12


def is_precise(values: Floats, errors: Floats, empty_worth: Floats, tolerance: float) -> bool:
    """Return whether each standard error is within `tolerance` of the mean absolute value."""
    allowed = tolerance * np.abs(values[:, 0]).mean()
    return bool(errors.max() <= max(allowed, _ROUNDING * abs(empty_worth[0])))


def without_rounding_error(values: Floats, empty_worth: Floats) -> Floats:
    """Return the values, with 0 for each that is no more than rounding error."""
    scale = np.abs(empty_worth) + np.abs(values).sum(axis=0)
    return np.where(np.abs(values) > _ROUNDING * scale, values, 0.0)
