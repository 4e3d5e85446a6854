"""Members' prototypes among the validation set's classes, in units of a class's own spread."""

from dataclasses import dataclass
from typing import Final, Self

import numpy as np
from scipy.linalg import null_space

from fedtally.common.util.arrays import Floats, Integers, means_by_label, principal_axes
from fedtally.server.evidence.schema import Probe

_EXAMPLES_AN_AXIS: Final = 10
_AXES_BEYOND_THE_CLASSES: Final = 40
# Keeps an axis along which the validation set hardly varies from being blown up.
_RIDGE: Final = 0.05


@dataclass(frozen=True)
class Geometry:
    means: Floats
    """Members x labels x axes."""
    counts: Integers
    centres: Floats
    """The validation set's class means."""
    sizes: Integers
    """The validation set's class counts."""
    scatter: list[Floats]
    """For each class, a matrix S such that S'S is its covariance."""

    @classmethod
    def of(cls, probe: Probe) -> Self:
        features, labels = probe.features.astype(np.float64), probe.labels
        classes = probe.prototypes.counts.shape[1]
        most = min(
            classes + _AXES_BEYOND_THE_CLASSES, max(classes, len(labels) // _EXAMPLES_AN_AXIS)
        )
        axes = principal_axes(features, most)
        within = (features - means_by_label(features, labels, classes)[labels]) @ axes
        variances, turn = np.linalg.eigh(within.T @ within / len(labels))
        floor = _RIDGE * variances.sum() / max(1, len(variances)) or 1
        whiten = turn / np.sqrt(variances + floor)

        sizes, deviations = np.bincount(labels, minlength=classes), within @ whiten
        # New examples spread further than those that the axes were fitted on.
        deviations *= np.sqrt(len(labels) / max(len(labels) - len(variances) - classes, 1))
        # A class's covariance borrows as many examples as there are axes from the pooled one.
        pooled = np.linalg.qr(deviations, mode="r") * np.sqrt(len(variances) / len(labels))
        scatter = [
            np.linalg.qr(np.concatenate([deviations[labels == k], pooled]), mode="r")
            / np.sqrt(max(1, size + len(variances)))
            for k, size in enumerate(sizes)
        ]
        centres = means_by_label(features, labels, classes) @ axes @ whiten
        means = probe.prototypes.means.astype(np.float64) @ axes @ whiten
        return cls(means, probe.prototypes.counts, centres, sizes, scatter)

    @property
    def off_the_classes(self) -> Floats:
        """Axes along which the classes' centres don't differ, so no wrong label can move a mean."""
        axes: Floats = null_space(self.centres[1:] - self.centres[0])
        return axes

    def spreads(self, axes: Floats) -> Floats:
        """Each class's variance, summed over these axes."""
        return np.array([np.square(scatter @ axes).sum() for scatter in self.scatter])

    def degrees_of_freedom(self, axes: Floats) -> float:
        """Of the chi-square that is most like one example's squared deviation along these axes."""
        covariances = ((s @ axes).T @ (s @ axes) for s in self.scatter)
        each = [np.trace(c) ** 2 / (np.square(c).sum() or 1) for c in covariances]
        return float(np.mean(each))
