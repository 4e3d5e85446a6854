"""Estimating how much of a teacher's accuracy is chance, and not its member's worth.

Where SGD happens to stop moves a teacher's accuracy by several points, and no money should rest on
that. Members that look alike in all else show what each could have expected. docs/forecast.md,
"Teacher noise", has the formula.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from fedtally.common.util.arrays import Floats, Integers


@dataclass(frozen=True)
class NoiseBandwidths:
    """The differences within which two members count as alike: the widths of a Gaussian kernel.

    The defaults are version 1's: see `versions.py`.
    """

    log_examples: float = 0.3
    """In the logarithm of their numbers of examples."""
    surrogate_accuracy: float = 0.1
    """In the surrogate's accuracy for each alone, as a fraction of the best member's."""
    surrogate_confidence: float = 0.1
    """In the surrogate's mean output for the true class, as a fraction of the best member's."""
    teacher_gap: float = 0.15
    """In the teacher's accuracy less the surrogate's. A gap far from the others' is not noise."""


def teacher_noise(
    teacher_accuracies: Floats,
    examples: Integers,
    surrogate_accuracies: Floats,
    surrogate_confidences: Floats,
    bandwidths: NoiseBandwidths,
) -> Floats:
    """Return each teacher's accuracy less a weighted mean of similar members' teachers'.

    `teacher_accuracies` and the result are members x (1 + resamples): on the validation set, and
    then on each bootstrap resample of it. The other arrays have one value for each member. The
    surrogate's are for that member alone, and a confidence is its mean output for the true class.
    """
    coordinates = np.column_stack(
        [
            np.log(examples) / bandwidths.log_examples,
            _relative_to_best(surrogate_accuracies) / bandwidths.surrogate_accuracy,
            _relative_to_best(surrogate_confidences) / bandwidths.surrogate_confidence,
            (teacher_accuracies[:, 0] - surrogate_accuracies) / bandwidths.teacher_gap,
        ]
    )
    similarity = np.exp(-cdist(coordinates, coordinates, "sqeuclidean") / 2)  # members x members
    expected = similarity @ teacher_accuracies / similarity.sum(axis=1, keepdims=True)
    noise: Floats = teacher_accuracies - expected
    return noise


def _relative_to_best(values: Floats) -> Floats:
    return values / (np.abs(values).max() or 1)
