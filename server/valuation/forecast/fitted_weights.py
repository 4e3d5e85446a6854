"""The training weights with the best forecast, or as near their start as does about as well."""

from typing import Final

import numpy as np

from fedtally.common.util.arrays import Booleans, Floats
from fedtally.server.valuation.forecast.game import ACCURACY, RESAMPLES, Forecast

_STEPS: Final = 12
# The most that one step multiplies or divides a weight by.
_STRIDE: Final = 1.5
# A gain counts for what is left of it after this many of its standard errors.
_DOUBT: Final = 1.0
_LEAST_SIGNAL: Final = 0.02


def fitted_weights(forecast: Forecast, inside: Booleans, wrong: Floats) -> Floats:
    """For the members of one coalition. They sum to 1. `wrong` is a part of each one's labels."""
    # Scattered wrong labels slow a network and hardly trouble the twin, so count them at the start.
    signal = (1 - wrong / (1 - 1 / forecast.classes)).clip(min=_LEAST_SIGNAL)
    start = inside * forecast.examples * signal
    path = [start / start.sum()]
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
