"""Classification: each example has one class. Targets are class indices, (examples,)."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fedtally.common.tasks.targets import RawTargets, Targets
from fedtally.common.tasks.task_type import MIN_PROBABILITY, TaskType, balancing_weights
from fedtally.common.util.arrays import Floats, Integers

if TYPE_CHECKING:
    from torch import Tensor


class Classification(TaskType):
    """The task whose model gives a logit for each class, and learns by cross-entropy."""

    name = "classification"
    metrics = ("accuracy", "balanced-accuracy", "auroc", "average-precision", "log-loss")
    output_words = "a logit for each class"
    has_classes = True
    can_weight_classes = True

    def check(self) -> None:
        """Require two classes or more, and a positive one only among two."""
        if len(self.classes) < 2:
            raise ValueError("classes must list at least 2, unless data.task names another task")
        if self.positive and (len(self.classes) != 2 or self.positive not in self.classes):
            raise ValueError("positive must be one of the classes, and there must be two")

    @property
    def positive_index(self) -> int | None:
        """The index of the positive class among two: the second, unless the study names one."""
        if len(self.classes) != 2:
            return None
        return self.classes.index(self.positive) if self.positive else 1

    @classmethod
    def describe(cls, raw: RawTargets) -> dict[str, Any]:
        """Return the classes."""
        [labels] = raw.columns(1)
        return {"classes": labels.classes()}

    def encode(self, raw: RawTargets) -> Targets:
        """Return each example's class index."""
        [labels] = raw.columns(1)
        return labels.class_indices(self.classes)

    def class_counts(self, targets: Targets) -> Integers:
        """Count each class. An example without a label counts for none."""
        return np.bincount(targets[targets >= 0], minlength=len(self.classes))

    def strata(self, targets: Targets) -> Integers:
        """Return each example's class."""
        return targets

    def lack_in_validation(self, targets: Targets) -> str | None:
        """Name the classes that have no example."""
        counts = self.class_counts(targets)
        lacking = [name for name, count in zip(self.classes, counts, strict=True) if not count]
        if not lacking:
            return None
        names = ", ".join(map(repr, lacking))
        return f"no example of {names}. Add some, or take the class out of the study."

    @property
    def outputs(self) -> int:
        """One for each class."""
        return len(self.classes)

    def output_shapes(self, input_shape: tuple[int, ...]) -> list[tuple[int, ...]]:
        """Allow two classes a single logit too, which is the second's."""
        return [(2,), (1,), ()] if self.outputs == 2 else [(self.outputs,)]

    def class_weights(self, targets: Targets) -> Floats:
        """Weight each class by one over its count."""
        return balancing_weights(self.class_counts(targets))

    def loss(
        self, outputs: "Tensor", targets: "Tensor", class_weights: "Tensor | None" = None
    ) -> "Tensor":
        """Return the cross-entropy."""
        from torch.nn import functional

        if class_weights is None:
            return functional.cross_entropy(outputs, targets)
        # torch's own mean divides by the batch's weights, which undoes them where it has one class.
        return functional.cross_entropy(outputs, targets, class_weights, reduction="none").mean()

    def predictions(self, outputs: "Tensor") -> "Tensor":
        """Return each class's probability."""
        return outputs.softmax(1)

    def outputs_behind(self, predictions: Floats) -> Floats:
        """Return the probabilities' logarithms."""
        logarithms: Floats = np.log(predictions.clip(min=MIN_PROBABILITY))
        return logarithms

    def answers(self, predictions: Floats) -> list[str]:
        """Return each example's likeliest class."""
        return [self.classes[index] for index in predictions.argmax(axis=1)]

    def constant_predictions(self, targets: Targets) -> Floats:
        """Answer with each class's frequency."""
        frequencies = self.class_counts(targets) / len(targets)
        return np.broadcast_to(frequencies, (1, len(targets), self.outputs))

    def flags(self, targets: Targets) -> Floats:
        """Set each class against the rest. Of two classes, only the positive one counts."""
        flags: Floats = (targets[:, None] == np.arange(self.outputs)).astype(np.float64)
        if self.positive_index is not None:
            flags[:, 1 - self.positive_index] = np.nan
        return flags
