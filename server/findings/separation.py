"""Judges a member's labels by how far apart they lie: docs/findings.md, "Separation"."""

import math
from dataclasses import dataclass
from typing import Final, Self

import numpy as np

from fedtally.server.findings.confusion import Confusion
from fedtally.server.findings.geometry import Geometry
from fedtally.server.findings.labels import label_findings
from fedtally.server.findings.observations import finding_of, observe, to_nearest_five_percent
from fedtally.server.results.base import Names
from fedtally.server.results.schema import Finding

_MIN_Z_SCORE: Final = 3.0
# An outcome is harder to tell at one sound site than at another, however many examples they have.
_SOUND_SLOPE: Final = 0.85
_MAX_SHUFFLED_SLOPE: Final = 0.25
# With one label there is no slope, and a site's own mix of cases moves its prototype too.
_MIN_WRONG_OF_ONE_LABEL: Final = 0.5


@dataclass(frozen=True)
class Separation:
    """The slope of a member's prototypes on the validation set's class means, both centred.

    It is 1 for right labels, 0 for shuffled ones, and -1 for two classes that are swapped. A site
    whose examples all differ in one way, as with older patients, keeps its slope.
    """

    slope: float
    error: float
    """The standard error."""

    @classmethod
    def of(cls, geometry: Geometry, member: int) -> Self | None:
        """Measure a member's separation, or return None if it has no two classes that differ."""
        labels = np.flatnonzero(geometry.counts[member])
        if len(labels) < 2:
            return None
        validation_counts = geometry.validation_counts[labels]
        sampling = 1 / geometry.counts[member, labels] + 1 / validation_counts
        weights = 1 / sampling / (1 / sampling).sum()
        means = geometry.validation_means[labels]
        contrasts = means - weights @ means  # labels x axes
        # The validation means are noisy too, which lengthens every contrast.
        mean_noise = geometry.class_variances(geometry.all_axes)[labels] / validation_counts
        spread = weights @ (np.square(contrasts).sum(axis=1) - (1 - weights) * mean_noise)
        if spread <= 0:
            return None
        projections = (geometry.prototypes[member, labels] * contrasts).sum(axis=1)
        example_variances = [
            np.square(geometry.covariance_factors[label] @ contrast).sum()
            for label, contrast in zip(labels, contrasts, strict=True)
        ]
        variance = (np.square(weights) * sampling) @ np.array(example_variances)
        return cls(float(weights @ projections / spread), float(np.sqrt(variance) / spread))

    @property
    def is_reversed(self) -> bool:
        """Whether the labels differ the opposite way to the classes, beyond chance."""
        return self.slope < -max(_MAX_SHUFFLED_SLOPE, _MIN_Z_SCORE * self.error)

    @property
    def is_shuffled(self) -> bool:
        """Whether the labels hardly differ, though there are enough examples to have shown it."""
        return self.slope < min(_MAX_SHUFFLED_SLOPE, 1 - _MIN_Z_SCORE * self.error)

    def is_below_sound(self, variance_inflation: float) -> bool:
        """Tell whether the labels differ less than a sound site's could."""
        return self.slope < _SOUND_SLOPE - _MIN_Z_SCORE * self.error * math.sqrt(variance_inflation)


def separated_label_findings(
    geometry: Geometry, member: int, confusion: Confusion, variance_inflation: float, classes: Names
) -> list[Finding]:
    """Return a member's findings about its labels, as version 2 has them.

    Separation adds shuffled labels that the confusion misses, and has the last word on two classes.
    """
    findings = list(label_findings(confusion, classes))
    separation = Separation.of(geometry, member)
    has_two_classes = len(classes) == 2
    if separation is None:
        wrong, _ = confusion.to_others.mean_by_count(confusion.counts)
        return [] if has_two_classes and wrong < _MIN_WRONG_OF_ONE_LABEL else findings

    names = [classes[label] for label in np.flatnonzero(confusion.present)]
    if has_two_classes and separation.is_reversed:
        if swaps := [finding for finding in findings if finding.kind == "swapped-classes"]:
            return swaps
        seen = [observe("labels-reversed", classes=names), observe("swapped-labels", classes=names)]
        return [finding_of("swapped-classes", names, seen)]
    if has_two_classes:
        is_low = separation.is_shuffled or separation.is_below_sound(variance_inflation)
        findings = [finding for finding in findings if is_low and finding.kind == "label-noise"]
    else:
        is_low = separation.is_shuffled
    if is_low and not findings:
        fraction = to_nearest_five_percent(max(0, separation.slope))
        seen = [
            observe("labels-not-apart", classes=names, fraction=fraction),
            observe("noisy-labels", classes=names),
        ]
        return [finding_of("label-noise", names, seen)]
    return findings
