"""How far a forecast gain may be from the real one: docs/forecast.md, "The error of a gain"."""

from typing import Final

import numpy as np

from fedtally.common.util.arrays import Floats

# Stored runs depend on both, through version 2 of the groups and of the fitted weights.
_DISAGREEMENT: Final = 0.32
_SCORE_ERRORS: Final = 0.5


def model_errors(disagreements: Floats, score_error: float) -> Floats:
    """Return the standard error of each forecast gain, beside what the bootstrap shows.

    A *disagreement* is the gain by the ensemble less that by the second estimate. `score_error` is
    the standard error of one score, and stands for what both estimates miss.
    """
    errors: Floats = np.hypot(_DISAGREEMENT * disagreements, _SCORE_ERRORS * score_error)
    return errors
