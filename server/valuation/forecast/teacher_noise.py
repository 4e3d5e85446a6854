"""Telling a teacher's luck from its member's worth.

Where SGD happens to stop moves a teacher's accuracy by several points, and no money should rest on
that. Members that look alike in all else show what each could have expected.
"""

from typing import Final

import numpy as np
from scipy.spatial.distance import cdist

from fedtally.common.util.arrays import Floats, Integers

# Members are alike within about these: in the logarithm of their size, in the twin's two measures
# as parts of the best member's, and in their lift. A lift far from the others' is no luck.
_ALIKE: Final = (0.3, 0.1, 0.1, 0.15)


def teacher_noise(
    teachers: Floats, examples: Integers, twins: Floats, confidences: Floats
) -> Floats:
    """Each teacher's accuracy less the mean of like members'. Later columns are resamples.

    `twins` are the twin's accuracies for each member alone, and `confidences` its mean outputs for
    the right class.
    """
    parts = (measure / (np.abs(measure).max() or 1) for measure in (twins, confidences))
    places = np.column_stack([np.log(examples), *parts, teachers[:, 0] - twins]) / _ALIKE
    likeness = np.exp(-cdist(places, places, "sqeuclidean") / 2)
    luck: Floats = teachers - likeness @ teachers / likeness.sum(axis=1, keepdims=True)
    return luck
