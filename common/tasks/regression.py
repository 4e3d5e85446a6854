"""Regression: each example has a quantity. Targets are in their own unit, (examples,)."""

import math
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from fedtally.common.tasks.targets import RawTargets, Targets
from fedtally.common.tasks.task_type import TaskType
from fedtally.common.util.arrays import Floats

if TYPE_CHECKING:
    from torch import Tensor

_OTHER_UNIT: Final = 6


class Regression(TaskType):
    """The task whose model gives one number, and learns by the squared error.

    The model's output is (target - target_mean) / target_deviation, so that one learning rate suits
    days and dollars alike.
    """

    name = "regression"
    metrics = ("r2",)
    output_words = "one number"
    summary_names = ("mean", "deviation")

    @classmethod
    def describe(cls, raw: RawTargets) -> dict[str, Any]:
        """Return the targets' mean and deviation."""
        [column] = raw.columns(1)
        values = column.numbers().astype(np.float64)
        known = values[np.isfinite(values)]
        if not known.size:  # every row is already a fault
            return {}
        return {"target-mean": float(known.mean()), "target-deviation": float(known.std()) or 1.0}

    def encode(self, raw: RawTargets) -> Targets:
        """Return each example's quantity."""
        [column] = raw.columns(1)
        return column.numbers().astype(np.float64)

    def lack_in_validation(self, targets: Targets) -> str | None:
        """Require targets that differ."""
        return None if np.ptp(targets) else "one target throughout. Give examples that differ."

    def summary(self, targets: Targets, min_examples: int) -> Floats:
        """Return the targets' mean and deviation."""
        if len(targets) < min_examples:
            return np.zeros(self.summary_size)
        return np.array([targets.mean(), targets.std()])

    def fault_in_summary(self, summary: tuple[float, ...]) -> str | None:
        """Name targets so much larger than the study's that training on them overflows."""
        factor = math.hypot(*summary) / math.hypot(self.target_mean, self.target_deviation)
        if factor < _OTHER_UNIT:
            return None
        return "its targets are many times the validation set's, so check their unit"

    def note_on_site(self, targets: Targets) -> str | None:
        """Note targets that never vary, or that are of another size than the study's."""
        if len(targets) > 1 and not np.ptp(targets):
            return f"every target is {targets[0]:g}, which teaches the model to ignore its inputs."
        summary = self.summary(targets, min_examples=1)
        factor = math.hypot(*summary) / math.hypot(self.target_mean, self.target_deviation)
        if 1 / _OTHER_UNIT < factor < _OTHER_UNIT:
            return None
        return (
            f"the targets have a mean of {summary[0]:g} and a deviation of {summary[1]:g}, and the "
            f"validation set's have {self.target_mean:g} and {self.target_deviation:g}. Check "
            "their unit: another one can ruin the model."
        )

    def loss(
        self, outputs: "Tensor", targets: "Tensor", class_weights: "Tensor | None" = None
    ) -> "Tensor":
        """Return the mean squared error, in deviations of the validation set's targets."""
        scaled = (targets - self.target_mean) / self.target_deviation
        return (outputs[:, 0] - scaled.to(outputs.dtype)).square().mean()

    def predictions(self, outputs: "Tensor") -> "Tensor":
        """Return the quantity in its own unit."""
        return outputs.double() * self.target_deviation + self.target_mean

    def outputs_behind(self, predictions: Floats) -> Floats:
        """Return the quantity in deviations from the mean."""
        return (predictions - self.target_mean) / self.target_deviation

    def answers(self, predictions: Floats) -> list[float]:
        """Return each example's quantity."""
        return [float(value) for value in predictions[:, 0]]

    def constant_predictions(self, targets: Targets) -> Floats:
        """Answer with the mean, or with the median, which is best under an absolute error."""
        centres = np.array([targets.mean(), np.median(targets)])
        return np.broadcast_to(centres[:, None, None], (2, len(targets), 1))
