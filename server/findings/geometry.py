"""The whitened space in which prototypes are compared: docs/findings.md, "The tests"."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Final, Self

import numpy as np
from scipy.linalg import null_space
from scipy.special import chdtr

from fedtally.common.util.arrays import Booleans, Floats, Integers, means_by_label, principal_axes
from fedtally.server.evidence.noise import AxisNoise
from fedtally.server.evidence.schema import Probe

_EXAMPLES_PER_AXIS: Final = 10
_AXES_BEYOND_THE_CLASSES: Final = 40
# Keeps an axis along which the validation set hardly varies from being blown up.
_RIDGE: Final = 0.05


@dataclass(frozen=True)
class Geometry:
    """Members' prototypes and the validation set's classes, in units of within-class deviation."""

    prototypes: Floats
    """Members x labels x axes."""
    counts: Integers
    """The examples behind each prototype: members x labels."""
    validation_means: Floats
    """Classes x axes."""
    validation_counts: Integers
    """The validation examples of each class."""
    covariance_factors: list[Floats]
    """For each class, a matrix S with a column for each axis, such that S'S is its covariance."""
    noise: AxisNoise
    """What a privacy budget has added to the prototypes."""

    @classmethod
    def of(cls, probe: Probe) -> Self:
        """Reduce the probe's features to their principal axes, and whiten them within classes."""
        features = probe.features.astype(np.float64)
        labels = probe.labels
        classes = probe.prototypes.counts.shape[1]
        max_axes = min(
            classes + _AXES_BEYOND_THE_CLASSES, max(classes, len(labels) // _EXAMPLES_PER_AXIS)
        )
        axes = principal_axes(features, max_axes)
        class_means = means_by_label(features, labels, classes)
        residuals = (features - class_means[labels]) @ axes
        variances, rotation = np.linalg.eigh(residuals.T @ residuals / len(labels))
        dimensions = len(variances)
        ridge = _RIDGE * variances.sum() / max(1, dimensions) or 1
        # Nor may an axis be blown up along which a typical prototype is mostly noise.
        ridge += probe.noise.per_example(probe.prototypes.counts)
        whitening = rotation / np.sqrt(variances + ridge)

        validation_counts = np.bincount(labels, minlength=classes)
        deviations = residuals @ whitening
        # New examples spread further than those that the axes were fitted on.
        deviations *= np.sqrt(len(labels) / max(len(labels) - dimensions - classes, 1))
        # A class's covariance borrows as many examples as there are axes from the pooled one.
        pooled = np.linalg.qr(deviations, mode="r") * np.sqrt(dimensions / len(labels))
        covariance_factors = [
            np.linalg.qr(np.concatenate([deviations[labels == label], pooled]), mode="r")
            / np.sqrt(max(1, count + dimensions))
            for label, count in enumerate(validation_counts)
        ]
        return cls(
            prototypes=probe.prototypes.means.astype(np.float64) @ axes @ whitening,
            counts=probe.prototypes.counts,
            validation_means=class_means @ axes @ whitening,
            validation_counts=validation_counts,
            covariance_factors=covariance_factors,
            noise=probe.noise.on_axes(axes @ whitening),
        )

    @property
    def all_axes(self) -> Floats:
        """A basis of the whole space: axes x axes."""
        return np.eye(self.validation_means.shape[1])

    @property
    def label_free_axes(self) -> Floats:
        """A basis of the directions in which class means don't differ: axes x directions.

        No wrong label can move a prototype along these.
        """
        axes: Floats = null_space(self.validation_means[1:] - self.validation_means[0])
        return axes

    def closeness(self, means: Floats, counts: Integers) -> tuple[Floats, Floats, Booleans]:
        """Compare every member's prototypes with these means (labels x axes) of so many examples.

        Return for each member their squared distance as a fraction of what separate samples would
        give, the chance of one so small, and which labels both have. With no such label, both
        numbers are 1.
        """
        variances, degrees_per_label = self._spread
        is_shared = (self.counts > 0) & (counts > 0) & (variances > 0)  # members x labels
        shared = is_shared.sum(axis=1)
        expected = variances * (1 / self.counts.clip(min=1) + 1 / counts.clip(min=1))
        distances = np.square(self.prototypes - means).sum(axis=2)
        by_label = np.divide(distances, expected, out=np.zeros_like(distances), where=is_shared)
        ratios = np.where(shared, by_label.sum(axis=1) / shared.clip(min=1), 1)
        degrees = degrees_per_label * shared
        return ratios, np.where(shared, chdtr(degrees, degrees * ratios), 1), is_shared

    @cached_property
    def _spread(self) -> tuple[Floats, float]:
        return self.class_variances(self.all_axes), self.degrees_of_freedom(self.all_axes)

    def class_variances(self, axes: Floats) -> Floats:
        """Return each class's variance, summed over the directions of this basis."""
        return np.array([np.square(factor @ axes).sum() for factor in self.covariance_factors])

    def noise_variances(self, member: int, axes: Floats) -> Floats:
        """Return the variance of the noise on each of a member's prototypes, summed over a basis.

        `axes` is axes x directions, or has such a matrix for each label.
        """
        centre = np.average(self.validation_means, axis=0, weights=self.validation_counts)
        # Its true class means are unknown, so the worse of two guesses counts.
        guesses = (self.validation_means, self.prototypes[member])
        of_sums = np.maximum(*(self.noise.variances(each - centre, axes) for each in guesses))
        variances: Floats = of_sums / np.square(np.maximum(self.counts[member], 1.0))
        return variances

    def degrees_of_freedom(self, axes: Floats) -> float:
        """Return the degrees of the chi-square that best fits an example's squared deviation.

        This is Satterthwaite's approximation along the given basis, averaged over the classes.
        Any noise has degrees of its own, and the fewer count.
        """
        degrees = _mean_degrees(self.covariance_factors, axes)
        return min(degrees, _mean_degrees([self.noise.factor], axes) or degrees)


def _mean_degrees(factors: Iterable[Floats], axes: Floats) -> float:
    covariances = ((factor @ axes).T @ (factor @ axes) for factor in factors)
    return float(np.mean([np.trace(c) ** 2 / (np.square(c).sum() or 1) for c in covariances]))
