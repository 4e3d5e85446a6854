"""Scores that are a mean over the classes of a ratio of sums: balanced accuracy and Dice."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedtally.common.tasks.metrics.disclosure.base import (
    LARGEST,
    Disclosure,
    Field,
    first_rows,
    quotient,
    stacked,
)
from fedtally.common.tasks.metrics.disclosure.moves import matched_pulls, merged_moves
from fedtally.common.tasks.metrics.disclosure.withholding import disclosable
from fedtally.common.tasks.targets import Targets
from fedtally.common.util.arrays import Arrays, Floats


class HitsByClass(Disclosure):
    """For balanced accuracy: each class's `counts` of examples, and the `hits` among them."""

    def _fields(self, resamples: int) -> dict[str, Field]:
        by_class = Field((self.metric.task.outputs,))
        return super()._fields(resamples) | {"counts": by_class, "hits": by_class}

    def _measure(
        self, predictions: Floats, targets: Targets, weightings: Floats, min_count: int
    ) -> dict[str, Any]:
        is_kept = disclosable(targets, min_count)
        if not is_kept.any():
            return {}
        predictions, targets = predictions[:, is_kept], targets[is_kept]
        counts = self.metric.task.class_counts(targets)
        hits = self.metric.statistics(predictions, targets)
        return {
            "can_judge": np.count_nonzero(counts) > 1,
            "moves": self._own_scores(predictions, targets, weightings[is_kept]),
            "counts": counts,
            "hits": hits @ (targets[:, None] == np.arange(len(counts))),
        }

    def _is_consistent(self, answer: Arrays) -> bool:
        return bool((answer["hits"] <= answer["counts"]).all())

    def _merge(self, answers: Sequence[Arrays]) -> tuple[Floats, Floats]:
        counts = first_rows(answers, "counts")
        recalls = quotient(stacked(answers, "hits").sum(axis=0), counts.sum(axis=0), 0)
        moves = merged_moves(answers, matched_pulls(counts, counts > 0))
        return recalls.sum(axis=1) * _one_in(counts), moves

    def _merge_constant(self, answers: Sequence[Arrays]) -> tuple[Floats, Floats]:
        return np.array([_one_in(first_rows(answers, "counts"))]), 0 * answers[0]["moves"]


class PixelsByClass(Disclosure):
    """For Dice: `pixels` counts those that overlap, are predicted and are true: 3 x classes.

    A class is withheld if it marks some masks, but fewer than `min_count`. `area` is all pixels.
    """

    def _fields(self, resamples: int) -> dict[str, Field]:
        fields = super()._fields(resamples)
        return fields | {
            "pixels": Field((3, self.metric.task.outputs - 1), highest=LARGEST),
            "area": Field(highest=LARGEST),
            "constant_moves": fields["moves"],
        }

    def _measure(
        self, predictions: Floats, targets: Targets, weightings: Floats, min_count: int
    ) -> dict[str, Any]:
        # Both are models x examples x 3 x classes. The last constant predicts no background.
        pixels = self.metric.statistics(predictions, targets)
        constants = self.metric.statistics(self.metric.task.constant_predictions(targets), targets)
        area = constants[-1, :, 1].sum()
        masks = np.count_nonzero(pixels[0, :, 2], axis=0)
        is_kept = (masks == 0) | (masks >= min_count)
        pixels, constants = pixels * is_kept, constants * is_kept
        return {
            "can_judge": (masks * is_kept).any(),
            "moves": self.metric.scores(pixels, targets, weightings),
            "constant_moves": self.metric.scores(constants, targets, weightings).max(axis=0),
            "pixels": pixels.sum(axis=1),
            "area": area,
        }

    def _is_consistent(self, answer: Arrays) -> bool:
        pixels = answer["pixels"]
        fits = pixels.sum(axis=2) <= answer["area"][:, None]
        return bool(fits.all() and (pixels[:, :1] <= pixels).all())

    def _merge(self, answers: Sequence[Arrays]) -> tuple[Floats, Floats]:
        overlap, predicted, true = np.moveaxis(stacked(answers, "pixels").sum(axis=0), 1, 0)
        by_class = quotient(2 * overlap, predicted + true, 0)
        scores = quotient(by_class.sum(axis=1), (true > 0).sum(axis=1))
        return scores, merged_moves(answers, _pixel_shares(answers))

    def _merge_constant(self, answers: Sequence[Arrays]) -> tuple[Floats, Floats]:
        """Answer with the largest class everywhere."""
        true = stacked(answers, "pixels").sum(axis=0)[:, 2]
        largest = true.max(axis=1)
        dice = quotient(2 * largest, largest + stacked(answers, "area").sum(axis=0))
        score = quotient(dice, (true > 0).sum(axis=1))
        return score, merged_moves(answers, _pixel_shares(answers), "constant_moves")


def _one_in(counts: Floats) -> float:
    """Return 1 over the number of classes in members x classes, or NaN unless there are two."""
    classes = np.count_nonzero(counts.sum(axis=0))
    return float(1 / classes) if classes > 1 else np.nan


def _pixel_shares(answers: Sequence[Arrays]) -> Floats:
    """Return each member's share of the true pixels, as a mean over the classes: (members,)."""
    true = first_rows(answers, "pixels")[:, 2]
    shares = quotient(true, true.sum(axis=0), 0).sum(axis=1)
    return quotient(shares, shares.sum(axis=0), 0)
