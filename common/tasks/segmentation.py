"""Segmentation: each pixel of an image or a volume has a class, and the first is the background.

Targets are masks of class indices, as uint8: examples x the image's sides.
"""

from typing import TYPE_CHECKING, Any, Final

import numpy as np

from fedtally.common.seeds import generator
from fedtally.common.tasks.targets import RawTargets, Targets
from fedtally.common.tasks.task_type import TaskType, balancing_weights
from fedtally.common.util.arrays import Floats, Integers

if TYPE_CHECKING:
    from torch import Tensor

_KEPT_PIXELS: Final = 2**16


class Segmentation(TaskType):
    """The task whose model gives a logit for each class at each pixel."""

    name = "segmentation"
    metrics = ("dice",)
    output_words = "a logit for each class at each pixel"
    can_weight_classes = True

    def check(self) -> None:
        """Require a background and another class."""
        if not 2 <= len(self.classes) <= 256:
            raise ValueError("classes must list 2 to 256, with the background first")

    @classmethod
    def describe(cls, raw: RawTargets) -> dict[str, Any]:
        """Return the classes."""
        return {"classes": raw.mask_classes()}

    def encode(self, raw: RawTargets) -> Targets:
        """Return each pixel's class index."""
        return raw.masks(self.classes)

    @property
    def summary_size(self) -> int:
        """One for each class."""
        return len(self.classes)

    def summary(self, targets: Targets, min_examples: int) -> Floats:
        """Return each class's fraction of the pixels."""
        counts = self._pixel_counts(targets)
        is_disclosed = np.count_nonzero(counts, axis=0) >= min_examples
        return np.where(is_disclosed, counts.sum(axis=0) / targets.size, 0)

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
        """Return the cross-entropy, as a mean over the pixels."""
        from torch.nn import functional

        return functional.cross_entropy(outputs, targets.long(), weight=class_weights)

    def predictions(self, outputs: "Tensor") -> "Tensor":
        """Return each class's probability at each pixel."""
        return outputs.softmax(1)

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
        """Keep a sample of each mask's pixels: examples x pixels."""
        return targets.reshape(len(targets), -1)[:, _kept_pixels(targets)]

    def kept_predictions(self, predictions: Floats, targets: Targets, rows: Integers) -> Floats:
        """Keep the predictions at those pixels: rows x classes x pixels."""
        return predictions.reshape(len(rows), self.outputs, -1)[:, :, _kept_pixels(targets)]

    def _pixel_counts(self, targets: Targets) -> Integers:
        """Return the number of pixels of each class in each mask: examples x classes."""
        return np.array([np.bincount(mask.ravel(), minlength=self.outputs) for mask in targets])


def _kept_pixels(targets: Targets) -> Integers:
    pixels = targets[0].size
    count = min(pixels, max(1, _KEPT_PIXELS // len(targets)))
    return np.sort(generator(0, "kept pixels").choice(pixels, count, replace=False))
