"""Segmentation: each pixel of an image or a volume has a class, and the first is the background.

Targets are masks of class indices, as uint8: examples x the image's sides. The evidence keeps a
sample of their pixels, as `pixel_sample.py` describes.
"""

from typing import TYPE_CHECKING, Any, Final

import numpy as np
from numpy.typing import NDArray

from fedtally.common.tasks.pixel_sample import (
    MAX_MASK_CLASSES,
    classes_and_weights,
    sample_pixels,
    sample_size,
    with_weights,
)
from fedtally.common.tasks.targets import RawTargets, Targets
from fedtally.common.tasks.task_type import MIN_PROBABILITY, TaskType, balancing_weights
from fedtally.common.util.arrays import Floats, Integers

if TYPE_CHECKING:
    from torch import Tensor

_PIXELS_FOR_OWN_METRIC: Final = 2**19


class Segmentation(TaskType):
    """The task whose model gives a logit for each class at each pixel."""

    name = "segmentation"
    metrics = ("dice",)
    output_words = "a logit for each class at each pixel"
    has_masks = True
    can_weight_classes = True
    preset = "unet"

    def check(self) -> None:
        """Require a background and another class."""
        if not 2 <= len(self.classes) <= MAX_MASK_CLASSES:
            raise ValueError(
                f"classes must list 2 to {MAX_MASK_CLASSES}, with the background first"
            )

    @classmethod
    def describe(cls, raw: RawTargets) -> dict[str, Any]:
        """Return the classes."""
        return {"classes": raw.mask_classes()}

    def encode(self, raw: RawTargets) -> Targets:
        """Return each pixel's class index."""
        return raw.masks(self.classes)

    def lack_in_validation(self, targets: Targets) -> str | None:
        """Require a pixel that is not background. Dice skips the classes that have none."""
        return None if targets.any() else "nothing but background. Add masks that mark something."

    @property
    def summary_size(self) -> int:
        """One for each class."""
        return len(self.classes)

    def summary(self, targets: Targets, min_examples: int) -> Floats:
        """Return each class's fraction of the pixels."""
        counts = self._pixel_counts(targets)
        is_disclosed = np.count_nonzero(counts, axis=0) >= min_examples
        pixels = counts.sum(axis=0) * is_disclosed
        # Of the disclosed classes only, or what they leave of 1 would be a withheld class's.
        fractions: Floats = pixels / max(1, pixels.sum())
        return fractions

    @property
    def outputs(self) -> int:
        """One for each class."""
        return len(self.classes)

    def output_shapes(self, input_shape: tuple[int, ...]) -> list[tuple[int, ...]]:
        """Allow two classes a single logit too, which is the second's."""
        sides = input_shape[1:]
        single = [(1, *sides), sides] if self.outputs == 2 else []
        return [(self.outputs, *sides), *single]

    def class_weights(self, targets: Targets) -> Floats:
        """Weight each class by one over its count of pixels."""
        return balancing_weights(self._pixel_counts(targets).sum(axis=0))

    def loss(
        self, outputs: "Tensor", targets: "Tensor", class_weights: "Tensor | None" = None
    ) -> "Tensor":
        """Return the mean cross-entropy of the pixels, plus 1 minus the batch's soft Dice.

        Cross-entropy alone teaches a rare foreground slowly, since "background" is nearly right.
        """
        import torch

        # Each is examples x classes x pixels.
        logarithms = outputs.flatten(2).log_softmax(1)
        probabilities = logarithms.exp()
        classes = torch.arange(self.outputs, device=outputs.device)
        is_true = targets.flatten(1)[:, None] == classes[:, None]

        true = is_true.sum((0, 2)).to(outputs.dtype)
        weights = torch.ones_like(true) if class_weights is None else class_weights
        by_class = -torch.where(is_true, logarithms, 0).sum((0, 2))
        cross_entropy = (weights * by_class).sum() / (weights * true).sum()

        overlap = (probabilities * is_true).sum((0, 2))
        # The 1s give full marks for a class that is rightly absent.
        soft_dice = (2 * overlap + 1) / (probabilities.sum((0, 2)) + true + 1)
        loss: Tensor = cross_entropy + 1 - soft_dice[1:].mean()
        return loss

    def predictions(self, outputs: "Tensor") -> "Tensor":
        """Return each class's probability at each pixel."""
        return outputs.softmax(1)

    def outputs_behind(self, predictions: Floats) -> Floats:
        """Return the probabilities' logarithms."""
        logarithms: Floats = np.log(predictions.clip(min=MIN_PROBABILITY))
        return logarithms

    def answers(self, predictions: Floats) -> Integers:
        """Return each example's mask of class indices."""
        masks: Integers = predictions.argmax(axis=1).astype(np.uint8)
        return masks

    def constant_predictions(self, targets: Targets) -> Floats:
        """Answer with one class everywhere."""
        one_class = np.eye(self.outputs).reshape(self.outputs, 1, -1, *[1] * (targets.ndim - 1))
        shape = (self.outputs, len(targets), self.outputs, *targets.shape[1:])
        return np.broadcast_to(one_class, shape)

    def kept_targets(self, targets: Targets) -> Targets:
        """Keep small masks whole, and of others a weighted sample, as one column of pixels."""
        count = sample_size(targets, self.outputs)
        if count == targets[0].size:
            return targets
        kept = np.empty((len(targets), count), np.int64)
        for row, mask in enumerate(targets):
            pixels, weights = sample_pixels(mask, count, row)
            kept[row] = with_weights(mask.ravel()[pixels], weights)
        return _as_column(kept, targets)

    def kept_predictions(self, predictions: Floats, targets: Targets, rows: Integers) -> Floats:
        """Keep the predictions at those pixels: rows x classes x the sides of a kept mask."""
        count = sample_size(targets, self.outputs)
        if count == targets[0].size:
            return predictions
        kept = np.empty((len(rows), self.outputs, count), predictions.dtype)
        for index, row in enumerate(rows.tolist()):
            pixels, _ = sample_pixels(targets[row], count, row)
            kept[index] = predictions[index].reshape(self.outputs, -1)[:, pixels]
        return _as_column(kept, targets)

    def for_own_metric(self, predictions: Floats, targets: Targets) -> tuple[Floats, Targets]:
        """Repeat a sample's pixels in proportion to their weights, so that each counts once."""
        if targets.max() < MAX_MASK_CLASSES:
            return predictions, targets.astype(np.uint8, copy=False)
        classes, weights = classes_and_weights(targets.reshape(len(targets), -1))
        ends = weights.cumsum(axis=1)
        total = int(ends[0, -1])
        count = min(total, max(_PIXELS_FOR_OWN_METRIC // len(targets), ends.shape[1]))
        evenly_spaced = (np.arange(count) + 0.5) * total / count
        chosen = np.array([np.searchsorted(each, evenly_spaced, "right") for each in ends])
        by_pixel = predictions.reshape(len(targets), self.outputs, -1)
        repeated = np.take_along_axis(by_pixel, chosen[:, None], axis=2)
        masks = np.take_along_axis(classes, chosen, axis=1).astype(np.uint8)
        return _as_column(repeated, targets), _as_column(masks, targets)

    def _pixel_counts(self, targets: Targets) -> Integers:
        """Return the number of pixels of each class in each mask: examples x classes."""
        masks = (classes_and_weights(mask.ravel()) for mask in targets)
        counts = [np.bincount(classes, weights, self.outputs) for classes, weights in masks]
        return np.array(counts, np.int64)


def _as_column(values: NDArray[Any], masks: Targets) -> NDArray[Any]:
    """Give a last axis of pixels as many sides as the masks have, with the others of length 1."""
    return values.reshape(*values.shape, *[1] * (masks.ndim - 2))
