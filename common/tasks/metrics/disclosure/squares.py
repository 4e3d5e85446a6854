"""R2, from sums of squares."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedtally.common.tasks.metrics.disclosure.base import (
    LARGEST,
    Disclosure,
    Field,
    Moves,
    first_rows,
    quotient,
    stacked,
)
from fedtally.common.tasks.metrics.disclosure.moves import merged_moves
from fedtally.common.tasks.metrics.disclosure.withholding import FEWEST_IN_A_SPREAD
from fedtally.common.tasks.targets import Targets
from fedtally.common.util.arrays import Arrays, Floats


class Squares(Disclosure):
    """The `total` of examples, the targets' `mean`, and two sums of squares, with their moves.

    `error` is of the targets from the predictions, and `spread` of the targets from their mean.
    All are in the study's deviations from its mean, so that their ranges suit any unit.
    """

    def _fields(self, resamples: int) -> dict[str, Field]:
        moves = Moves.within(LARGEST, resamples)
        return super()._fields(resamples) | {
            "total": Field(),
            "mean": Field((), -LARGEST, LARGEST),
            "spread": Field(highest=LARGEST),
            "error": Field(highest=LARGEST),
            "mean_moves": moves,
            "spread_moves": moves,
            "error_moves": moves,
        }

    def _measure(
        self, predictions: Floats, targets: Targets, weightings: Floats, min_count: int
    ) -> dict[str, Any]:
        if len(targets) < FEWEST_IN_A_SPREAD:
            return {}
        task = self.metric.task
        standard = (targets - task.target_mean) / task.target_deviation
        errors = self.metric.statistics(predictions, targets) @ weightings
        errors /= task.target_deviation**2
        spreads = np.square(standard - standard.mean()) @ weightings
        return {
            "can_judge": np.ptp(targets) > 0,
            "moves": self._own_scores(predictions, targets, weightings),
            "total": len(targets),
            "mean": standard.mean(),
            "spread": spreads[0],
            "error": errors[:, 0],
            "mean_moves": standard @ weightings / len(targets),
            "spread_moves": spreads,
            "error_moves": errors,
        }

    def _merge(self, answers: Sequence[Arrays]) -> tuple[Floats, Floats]:
        """Move the ratio to first order, which a spread that moves near 0 can't blow up."""
        spread, spread_moves = _pooled_spread(answers)
        unexplained = quotient(stacked(answers, "error").sum(axis=0), spread)
        error_moves = merged_moves(answers, np.ones(len(answers)), "error_moves")
        moves = quotient(unexplained[:, None] * spread_moves - error_moves, spread)
        return 1 - unexplained, moves

    def _merge_constant(self, answers: Sequence[Arrays]) -> tuple[Floats, Floats]:
        """Answer with the mean, whose score of 0 doesn't move to first order."""
        spread, _ = _pooled_spread(answers)
        return np.where([spread > 0], 0, np.nan), 0 * answers[0]["moves"]


def _pooled_spread(answers: Sequence[Arrays]) -> tuple[Floats, Floats]:
    """Add the squares between the members to those within them. Return that, and its moves."""
    totals, means = first_rows(answers, "total"), first_rows(answers, "mean")
    mean = quotient(totals @ means, totals.sum(), 0)
    spread = first_rows(answers, "spread").sum() + totals @ np.square(means - mean)
    moves = first_rows(answers, "spread_moves").sum(axis=0)
    moves += 2 * (totals * (means - mean)) @ first_rows(answers, "mean_moves")
    # Rounding leaves equal targets a tiny spread, which would give a huge ratio.
    return np.where(spread > 1e-24 * totals.sum() * mean**2, spread, 0), moves
