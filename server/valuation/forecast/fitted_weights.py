"""The search for the FedAvg weights with the best forecast: docs/forecast.md, "Fitted weights"."""

import numpy as np

from fedtally.common.util.arrays import Booleans, Floats
from fedtally.server.valuation.forecast.game import Forecast


def fitted_weights(forecast: Forecast, coalition: Booleans, wrong_labels: Floats) -> Floats:
    """Return the weights with the best forecast for one coalition's members. They sum to 1.

    `coalition` and `wrong_labels` have a value for every member: whether it is in, and the fraction
    of its labels that were found wrong. The search stays at its start, or near it, where the
    validation set can't tell that other weights are better.
    """
    constants = forecast.constants.weight_search
    # Scattered wrong labels slow a network and hardly trouble the surrogate, so they are counted
    # at the start. Labels carry no signal when as many are wrong as a guess would get wrong.
    signal = (1 - wrong_labels / (1 - 1 / forecast.classes)).clip(min=constants.min_signal)
    start = coalition * forecast.examples * signal

    path = [start / start.sum()]
    for _ in range(constants.steps):
        slopes = _slopes(forecast, path[-1], coalition)
        if not slopes.any():
            break
        weights = path[-1].copy()
        weights[coalition] *= constants.max_factor ** (slopes / np.abs(slopes).max())
        path.append(weights / weights.sum())

    estimates = forecast.of_weights(np.array(path))
    gains = estimates.accuracy - estimates.accuracy[0]
    errors = (estimates.resamples - estimates.resamples[0]).std(axis=1)
    best: Floats = path[np.argmax(gains - constants.standard_errors * errors)]
    return best[coalition]


def _slopes(forecast: Forecast, weights: Floats, coalition: Booleans) -> Floats:
    """Return, for each member in the coalition, the forecast at twice its weight less that at half.

    Accuracy moves in jumps, so a slope has to be measured over a long way.
    """
    doubling = 2.0 ** np.eye(forecast.members)[coalition]  # a row doubles one member's weight
    doubled = forecast.of_weights(weights * doubling)
    halved = forecast.of_weights(weights / doubling)
    return doubled.accuracy - halved.accuracy
