"""The user's own metric, which is a function in the study's task.py."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedtally.common.errors import InputError, RunError
from fedtally.common.tasks.metrics.metric import Metric
from fedtally.common.tasks.targets import Targets
from fedtally.common.util.arrays import Floats

ScoreFunction = Callable[[Targets, Floats], float]
"""From the targets and one model's predictions to its score. Higher is better."""


@dataclass(frozen=True)
class UserFunction(Metric):
    """The score that the study's own function gives."""

    name = "task:FUNCTION"
    title = "score"

    function: ScoreFunction | None = None
    """None where only a run's settings are known, and not its task.py."""

    def scores(self, statistics: Floats, targets: Targets, weightings: Floats) -> Floats:
        """Call the function for each model and weighting, repeating each example by its weight."""
        if self.function is None:
            raise RunError("The study's own metric can't be computed without its task.py.")
        scores = np.empty((len(statistics), weightings.shape[1]))
        for weighting, counts in enumerate(weightings.T):
            rows = np.repeat(np.arange(len(targets)), counts.astype(np.int64))
            for model, predictions in enumerate(statistics):
                predicted, true = self.task.for_own_metric(predictions[rows], targets[rows])
                scores[model, weighting] = self.function(true, predicted)
        if not np.isfinite(scores).all():
            raise InputError(
                "The study's own metric gave NaN or an infinite score. It must give a number for a "
                "constant answer too, and for any bootstrap resample of the validation set."
            )
        return scores
