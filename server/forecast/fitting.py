"""The training weights with the best forecast, or as near the sizes as does about as well."""

from typing import Final

import numpy as np

from fedtally.common.arrays import Booleans, Floats
from fedtally.server.forecast.game import ACCURACY, RESAMPLES, Forecast

_STEPS: Final = 12
# The most that one step multiplies or divides a weight by.
_STRIDE: Final = 1.5
# A gain counts for what is left of it after this many of its standard errors.
_DOUBT: Final = 1.0


def fitted_weights(forecast: Forecast, inside: Booleans) -> Floats:
    """For the members of one coalition. They sum to 1."""
    path = [inside * forecast.examples / (inside @ forecast.examples)]
    doubling = 2.0 ** np.eye(forecast.members)[inside]
    for _ in range(_STEPS):
        # Accuracy moves in jumps, so its slope is measured over a long way.
        more, less = (forecast.of_weights(path[-1] * by) for by in (doubling, 1 / doubling))
        slopes = (more - less)[:, ACCURACY]
        if not slopes.any():
            break
        weights = path[-1].copy()
        weights[inside] *= _STRIDE ** (slopes / np.abs(slopes).max())
        path.append(weights / weights.sum())

    forecasts = forecast.of_weights(np.array(path))
    gains = forecasts - forecasts[0]
    best: Floats = path[np.argmax(gains[:, ACCURACY] - _DOUBT * gains[:, RESAMPLES].std(axis=1))]
    return best[inside]
