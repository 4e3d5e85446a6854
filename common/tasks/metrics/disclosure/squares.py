"""R2 from sums of squares, which merge exactly under every weighting."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedtally.common.tasks.metrics.disclosure.base import LARGEST, Disclosure, Field, quotient
from fedtally.common.tasks.metrics.disclosure.withholding import FEWEST_IN_A_SPREAD
from fedtally.common.tasks.targets import Targets
from fedtally.common.util.arrays import Arrays, Floats


class Squares(Disclosure):
    """Under each weighting: the examples' `totals`, the targets' `means`, and two sums of squares.

    `errors` is of the targets from the predictions, and `spreads` of the targets from their mean.
    All are in the study's deviations from its mean, so that their ranges suit any unit.
    """

    def _fields(self, weightings: int) -> dict[str, Field]:
        squares = Field((weightings,), highest=LARGEST)
        return super()._fields(weightings) | {
            "totals": Field((weightings,)),
            "means": Field((weightings,), -LARGEST, LARGEST),
            "spreads": squares,
            "errors": squares,
        }

    def _measure(
        self, predictions: Floats, targets: Targets, weightings: Floats, min_count: int
    ) -> dict[str, Any]:
        if len(targets) < FEWEST_IN_A_SPREAD:
            return {}
        task = self.metric.task
        errors = self.metric.statistics(predictions, targets)
        standard = (targets - task.target_mean) / task.target_deviation
        totals = weightings.sum(axis=0)
        means = standard @ weightings / totals
        return {
            "can_judge": np.ptp(targets) > 0,
            "scores": self.metric.scores(errors, targets, weightings),
            "totals": totals,
            "means": means,
            "spreads": (weightings * np.square(standard[:, None] - means)).sum(axis=0),
            "errors": errors @ weightings / task.target_deviation**2,
        }

    def _merge(self, answers: Sequence[Arrays]) -> Floats:
        errors = sum(answer["errors"] for answer in answers)
        spreads = _pooled_spreads(answers)
        return np.where(spreads[:, :1] > 0, 1 - quotient(np.asarray(errors), spreads, 1), np.nan)

    def _merge_constant(self, answers: Sequence[Arrays]) -> Floats:
        """Answer with the mean of the data itself, which a resample's mean differs from."""
        totals, means = _pooled_means(answers)
        spreads = _pooled_spreads(answers)
        excess = totals * np.square(means - means[:, :1])
        return np.where(spreads[:, :1] > 0, 0 - quotient(excess, spreads, 0), np.nan)


def _pooled_means(answers: Sequence[Arrays]) -> tuple[Floats, Floats]:
    """Return the number of all the examples, and their targets' mean: models x weightings."""
    totals = np.asarray(sum(answer["totals"] for answer in answers))
    sums = np.asarray(sum(answer["totals"] * answer["means"] for answer in answers))
    return totals, quotient(sums, totals, 0)


def _pooled_spreads(answers: Sequence[Arrays]) -> Floats:
    """Add the squares between the members to those within them: models x weightings."""
    totals, means = _pooled_means(answers)
    spreads = np.asarray(
        sum(each["spreads"] + each["totals"] * np.square(each["means"] - means) for each in answers)
    )
    # Rounding leaves equal targets a tiny spread, which would give a huge ratio.
    return np.where(spreads > 1e-24 * totals * np.square(means), spreads, 0)
