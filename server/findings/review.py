"""Runs every check on every member's data, as the study's version of the findings has them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final

import numpy as np

from fedtally.common.study.settings import Settings
from fedtally.server.evidence.schema import ClassEvidence, Evidence
from fedtally.server.findings.columns import column_observations
from fedtally.server.findings.confusion import Confusion
from fedtally.server.findings.consistency import prototype_findings
from fedtally.server.findings.counts import count_findings, rare_class_mask
from fedtally.server.findings.duplicates import duplicate_findings
from fedtally.server.findings.feature_shift import FeatureShift
from fedtally.server.findings.geometry import Geometry
from fedtally.server.findings.labels import label_findings, label_summary
from fedtally.server.findings.observations import finding_of
from fedtally.server.findings.overdispersion import Overdispersion
from fedtally.server.findings.teachers import teacher_findings, teacher_skills
from fedtally.server.results.schema import Finding, Labels, Names, Observation

# With fewer examples a class's spread is underrated, and sound members would be accused.
_MIN_VALIDATION: Final = 30
_MIN_VALIDATION_PER_CLASS: Final = 5
# With a larger standard error, labels that raised no finding may still be far from sound.
_MAX_ERROR_OF_SOUND_LABELS: Final = 0.15


@dataclass
class DataReview:
    """What the checks say about one member's data."""

    findings: list[Finding] = field(default_factory=list)
    """The gravest first."""
    labels: Labels | None = None
    """None if its labels could not be checked."""
    rare_classes: Names = ()
    """Those that the others have little of, and that no finding casts doubt on."""


def review_members(evidence: Evidence, settings: Settings) -> list[DataReview]:
    """Return a review of each member, in the order of the evidence's members."""
    return FINDINGS_VERSIONS[settings.versions.of("findings")](evidence, settings)


def can_check_labels(evidence: Evidence) -> bool:
    """Return whether the validation set has enough real labels to check the members' against."""
    return evidence.metadata.labelled and _has_enough_validation(evidence)


def _has_enough_validation(evidence: Evidence) -> bool:
    counts = evidence.metadata.validation_counts
    return sum(counts) >= max(_MIN_VALIDATION, _MIN_VALIDATION_PER_CLASS * len(counts))


def _review_members_v1(evidence: Evidence, settings: Settings) -> list[DataReview]:
    if not isinstance(evidence, ClassEvidence):
        return [DataReview() for _ in evidence.names]
    classes = settings.data.classes
    names = evidence.prototypes.names
    geometry = Geometry.of(evidence.probe)
    reviews = [DataReview() for _ in names]
    if _has_enough_validation(evidence):
        for member, finding in duplicate_findings(geometry, names, classes):
            reviews[member].findings.append(finding)

    if can_check_labels(evidence):
        overdispersions = [Overdispersion.of(geometry, member) for member in range(len(names))]
        for member, review in enumerate(reviews):
            shift = FeatureShift.of(geometry, member)
            confusion = Confusion.of(geometry, member, variance_inflation=max(1, shift.ratio))
            review.labels = label_summary(confusion, classes)
            review.findings += label_findings(confusion, classes)
            review.findings += prototype_findings(member, shift, overdispersions, classes)

    skills = teacher_skills(evidence)
    is_rare = rare_class_mask(evidence.prototypes.counts, evidence.examples)
    for member, review in enumerate(reviews):
        flagged_classes = {name for finding in review.findings for name in finding.classes}
        is_precise = review.labels is not None and review.labels.error < _MAX_ERROR_OF_SOUND_LABELS
        labels_are_sound = is_precise and not flagged_classes
        review.findings += teacher_findings(member, evidence, skills, labels_are_sound, classes)
        profile = evidence.metadata.profiles[names[member]]
        if columns := column_observations(profile, settings):
            _add_to_shift(columns, review.findings)
        review.findings += count_findings(profile, settings, evidence.metadata.validation_counts)
        rare = [classes[label] for label in np.flatnonzero(is_rare[member])]
        review.rare_classes = tuple(name for name in rare if name not in flagged_classes)
    return reviews


def _add_to_shift(columns: list[Observation], findings: list[Finding]) -> None:
    """Put odd columns first in the `shift` finding, as its likeliest cause, or make one of them."""
    for index, finding in enumerate(findings):
        if finding.kind == "shift":
            observations = [*columns, *finding.observations]
            findings[index] = finding_of("shift", finding.classes, observations)
            return
    findings.append(finding_of("shift", (), columns))


FINDINGS_VERSIONS: Final[dict[int, Callable[[Evidence, Settings], list[DataReview]]]] = {
    1: _review_members_v1,
}
"""The checks of each `versions.findings`. Old versions stay as they are, for `verify`."""
