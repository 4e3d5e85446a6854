"""Weighted averages of several models' predictions. See docs/forecast.md."""

from collections.abc import Iterator
from typing import Final

import numpy as np
from scipy.special import expit

from fedtally.common.tasks.task_type import MIN_PROBABILITY, TaskType
from fedtally.common.util.arrays import Floats, Integers

# Ranking metrics jump at ties, so an ensemble must be the same to the last bit on any machine.
# Weights and predictions are rounded to this many bits, which makes float64's sums exact.
_WEIGHT_BITS: Final = 20
_PREDICTION_BITS: Final = 30
_VALUES_PER_BATCH: Final = 2**18
# Where a batch uses under this fraction of the models, it pays to copy just those.
_FEW_MODELS: Final = 0.5


class Ensembles:
    """Averages `predictions`, which is models x examples x the task's own axes."""

    def __init__(self, predictions: Floats, task: TaskType) -> None:
        outputs = predictions.astype(np.float64)
        # Two classes are averaged as log odds. Among more, a member that lacks one would veto it.
        self._has_log_odds = task.has_classes and len(task.classes) == 2
        if self._has_log_odds:
            logarithms = np.log(outputs.clip(min=MIN_PROBABILITY))
            outputs = logarithms[:, :, 1] - logarithms[:, :, 0]
        self._outputs = _on_a_grid(outputs)

    def batches(self, rows: Integers) -> Iterator[Integers]:
        """Yield `rows` in batches whose ensembles fit a CPU's cache."""
        size = max(1, _VALUES_PER_BATCH // self._outputs[0].size)
        for start in range(0, len(rows), size):
            yield rows[start : start + size]

    def predictions(self, weights: Floats) -> Floats:
        """Return the averaged predictions: rows x examples x the task's own axes.

        `weights` is rows x models. A row may have any scale, but can't be all zeros.
        """
        parts = np.round(2**_WEIGHT_BITS * weights / weights.sum(axis=1, keepdims=True))
        outputs = self._outputs.reshape(len(self._outputs), -1)
        is_used = parts.any(axis=0)
        if is_used.mean() < _FEW_MODELS:
            parts, outputs = parts[:, is_used], outputs[is_used]
        ensembles = parts @ outputs
        ensembles /= parts.sum(axis=1, keepdims=True)
        if self._has_log_odds:
            return np.stack([expit(-ensembles), expit(ensembles)], axis=2)
        shaped: Floats = ensembles.reshape(len(weights), *self._outputs.shape[1:])
        return shaped


def _on_a_grid(predictions: Floats) -> Floats:
    """Round the predictions. The median model sets the step, so that a wild one can't."""
    largest = np.abs(predictions).reshape(len(predictions), -1).max(axis=1)
    _, exponent = np.frexp(np.sort(largest)[(len(largest) - 1) // 2])
    step = 2.0 ** (int(exponent) - _PREDICTION_BITS)
    rounded: Floats = np.round(predictions.astype(np.float64) / step) * step
    return rounded
