"""All that the evidence says about each member's data."""

from dataclasses import dataclass, field
from typing import Final

import numpy as np

from fedtally.common.study.settings import Settings
from fedtally.server.evidence.schema import Evidence
from fedtally.server.findings import consistency
from fedtally.server.findings.confusion import Confusion
from fedtally.server.findings.counts import count_findings, odd_columns, rare_holdings
from fedtally.server.findings.feature_shift import FeatureShift
from fedtally.server.findings.geometry import Geometry
from fedtally.server.findings.labels import label_findings
from fedtally.server.findings.overdispersion import Overdispersion
from fedtally.server.results.schema import Finding, Labels, Names

# With fewer examples a class's spread is underrated, and sound members would be accused.
_LEAST_VALIDATION: Final = 30
_LEAST_VALIDATION_A_CLASS: Final = 5
# With a larger standard error, labels that raised no finding may still be far from sound.
_CLEAR_VIEW: Final = 0.15


@dataclass
class DataReview:
    findings: list[Finding] = field(default_factory=list)
    labels: Labels | None = None
    rare_classes: Names = ()


def can_check_labels(evidence: Evidence) -> bool:
    """Guessed labels are no standard to hold a member's to."""
    return evidence.metadata.labelled and _has_enough_validation(evidence)


def _has_enough_validation(evidence: Evidence) -> bool:
    counts = evidence.metadata.validation_counts
    return sum(counts) >= max(_LEAST_VALIDATION, _LEAST_VALIDATION_A_CLASS * len(counts))


def review_members(evidence: Evidence, settings: Settings) -> list[DataReview]:
    """In the order of the evidence's members, each with its gravest findings first."""
    classes, names = settings.data.classes, evidence.prototypes.names
    geometry, reviews = Geometry.of(evidence.probe), [DataReview() for _ in names]
    if _has_enough_validation(evidence):
        for member, finding in consistency.duplicate_findings(geometry, names, classes):
            reviews[member].findings.append(finding)

    if can_check_labels(evidence):
        roughness = [Overdispersion.of(geometry, member) for member in range(len(names))]
        for member, review in enumerate(reviews):
            straying = FeatureShift.of(geometry, member)
            confusion = Confusion.of(geometry, member, unrest=max(1, straying.ratio))
            review.labels = _labels(confusion, classes)
            review.findings += label_findings(confusion, classes)
            review.findings += consistency.straying_findings(member, straying, roughness, classes)

    skills = consistency.teacher_skills(evidence)
    rare = rare_holdings(evidence.prototypes.counts, evidence.examples)
    for member, (name, review) in enumerate(zip(names, reviews, strict=True)):
        doubted = {name for finding in review.findings for name in finding.classes}
        is_sound = bool(review.labels and review.labels.error < _CLEAR_VIEW and not doubted)
        review.findings += consistency.teacher_findings(member, evidence, skills, is_sound, classes)
        profile, validation = evidence.metadata.profiles[name], evidence.metadata.validation_counts
        if columns := odd_columns(profile, settings):
            _lead_the_shift_with(columns, review.findings)
        review.findings += count_findings(profile, settings, validation)
        held = (classes[label] for label in np.flatnonzero(rare[member]))
        review.rare_classes = tuple(name for name in held if name not in doubted)
    return reviews


def _lead_the_shift_with(columns: str, findings: list[Finding]) -> None:
    """An odd column is the likeliest cause of a shift, and is one by itself."""
    for place, finding in enumerate(findings):
        if finding.kind == "shift":
            findings[place] = finding.model_copy(update={"message": f"{columns} {finding.message}"})
            return
    findings.append(Finding(kind="shift", classes=(), message=columns))


def _labels(confusion: Confusion, classes: Names) -> Labels | None:
    part, error = confusion.wrong.overall(confusion.counts)
    if not np.isfinite(error):
        return None
    mixes = confusion.steadied().round(2)
    return Labels(
        wrong=min(max(part, 0), 1),
        error=error,
        confusion={
            classes[label]: {classes[k]: mixes[label, k] for k in np.flatnonzero(mixes[label])}
            for label in np.flatnonzero(confusion.held)
        },
    )
