"""Scores that are a mean over the classes of a ratio of sums: balanced accuracy and Dice.

The sums of the data itself merge exactly. Under every resample too they would make an answer as
many times larger as there are classes, so resamples move the merged score as `base.moved` says.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedtally.common.tasks.metrics.disclosure.base import (
    LARGEST,
    Disclosure,
    Field,
    matched_pulls,
    moved,
    quotient,
    stacked,
)
from fedtally.common.tasks.metrics.disclosure.withholding import disclosable
from fedtally.common.tasks.targets import Targets
from fedtally.common.util.arrays import Arrays, Floats


class HitsByClass(Disclosure):
    """For balanced accuracy: each class's `counts` of examples, and the `hits` among them."""

    def _fields(self, weightings: int) -> dict[str, Field]:
        by_class = Field((self.metric.task.outputs,))
        return super()._fields(weightings) | {"counts": by_class, "hits": by_class}

    def _measure(
        self, predictions: Floats, targets: Targets, weightings: Floats, min_count: int
    ) -> dict[str, Any]:
        is_kept = disclosable(targets, min_count)
        if not is_kept.any():
            return {}
        targets, weightings = targets[is_kept], weightings[is_kept]
        weightings = np.where(weightings.any(axis=0), weightings, 1)
        hits = self.metric.statistics(predictions[:, is_kept], targets)
        counts = self.metric.task.class_counts(targets)
        return {
            "can_judge": np.count_nonzero(counts) > 1,
            "scores": self.metric.scores(hits, targets, weightings),
            "counts": counts,
            "hits": hits @ (targets[:, None] == np.arange(len(counts))),
        }

    def _is_consistent(self, answer: Arrays) -> bool:
        return bool((answer["hits"] <= answer["counts"]).all())

    def _merge(self, answers: Sequence[Arrays]) -> Floats:
        own = stacked(answers, "counts")  # members x models x classes
        counts = own.sum(axis=0)
        classes = np.count_nonzero(counts, axis=1)
        recalls = quotient(stacked(answers, "hits").sum(axis=0), counts, 0)
        merged = np.where(classes > 1, quotient(recalls.sum(axis=1), classes), np.nan)
        parts = quotient(own, np.square(counts * classes[:, None]), 0).sum(axis=2)
        own_classes = np.count_nonzero(own, axis=2, keepdims=True)
        variances = quotient(np.ones_like(own), own * np.square(own_classes), 0).sum(axis=2)
        return moved(merged, answers, "scores", matched_pulls(parts, variances)).clip(0, 1)

    def _merge_constant(self, answers: Sequence[Arrays]) -> Floats:
        classes = np.count_nonzero(stacked(answers, "counts").sum(axis=0))
        return np.full(answers[0]["scores"].shape, 1 / classes if classes > 1 else np.nan)


class PixelsByClass(Disclosure):
    """For Dice: `pixels` counts those that overlap, are predicted and are true: 3 x classes.

    A class is withheld if it marks some masks, but fewer than `min_count`. `area` is all pixels.
    """

    def _fields(self, weightings: int) -> dict[str, Field]:
        fields = super()._fields(weightings)
        return fields | {
            "pixels": Field((3, self.metric.task.outputs - 1), highest=LARGEST),
            "area": Field(highest=LARGEST),
            "constant": fields["scores"],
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
            "scores": self.metric.scores(pixels, targets, weightings),
            "constant": self.metric.scores(constants, targets, weightings).max(axis=0),
            "pixels": pixels.sum(axis=1),
            "area": area,
        }

    def _is_consistent(self, answer: Arrays) -> bool:
        pixels = answer["pixels"]
        fits = pixels.sum(axis=2) <= answer["area"][:, None]
        return bool(fits.all() and (pixels[:, :1] <= pixels).all())

    def _merge(self, answers: Sequence[Arrays]) -> Floats:
        overlap, predicted, true = np.moveaxis(stacked(answers, "pixels").sum(axis=0), 1, 0)
        by_class = quotient(2 * overlap, predicted + true, 0)
        merged = quotient(by_class.sum(axis=1), (true > 0).sum(axis=1))
        return moved(merged, answers, "scores", _pixel_shares(answers)).clip(0, 1)

    def _merge_constant(self, answers: Sequence[Arrays]) -> Floats:
        """Answer with the largest class everywhere."""
        true = stacked(answers, "pixels").sum(axis=0)[:, 2]
        largest = true.max(axis=1)
        dice = quotient(2 * largest, largest + stacked(answers, "area").sum(axis=0))
        merged = quotient(dice, (true > 0).sum(axis=1))
        return moved(merged, answers, "constant", _pixel_shares(answers)).clip(0, 1)


def _pixel_shares(answers: Sequence[Arrays]) -> Floats:
    """Return each member's share of the true pixels, as a mean over classes: members x models."""
    true = stacked(answers, "pixels")[:, :, 2]
    shares = quotient(true, true.sum(axis=0), 0).sum(axis=2)
    return quotient(shares, shares.sum(axis=0), 0)
