"""The check that a member's teacher has learned: docs/findings.md, "Teachers"."""

from collections.abc import Iterator
from typing import Final

import numpy as np

from fedtally.common.util.arrays import Floats
from fedtally.server.evidence.schema import ClassEvidence
from fedtally.server.findings.observations import finding_of, observe
from fedtally.server.results.base import Names
from fedtally.server.results.schema import Finding

_GUESSING_SKILL: Final = 0.05
_GOOD_SKILL: Final = 0.5
# Where one class dominates, a sound teacher may well learn nothing but that.
_MAX_MAJORITY: Final = 0.6


def teacher_findings(
    member: int, evidence: ClassEvidence, skills: Floats, labels_are_sound: bool, classes: Names
) -> Iterator[Finding]:
    """Yield `inconsistent` if a member's teacher is untrained, or only guesses for no reason."""
    name = evidence.prototypes.names[member]
    no_larger = evidence.examples <= evidence.examples[member]
    could_learn = labels_are_sound and any(skills[no_larger] > _GOOD_SKILL)
    if evidence.metadata.teacher_travel.get(name) == 0:
        seen = observe("untrained-teacher")
    elif could_learn and skills[member] < _GUESSING_SKILL:
        seen = observe("guessing-teacher")
    else:
        return
    labels = np.flatnonzero(evidence.prototypes.counts[member])
    yield finding_of("inconsistent", [classes[label] for label in labels], [seen])


def teacher_skills(evidence: ClassEvidence) -> Floats:
    """Return each teacher's skill: 0 for guessing, 1 for perfect, NaN if it can't be known.

    Skill is accuracy on the validation set, reweighted to the member's own mix of classes, and
    rescaled so that always answering the member's commonest class gives 0.
    """
    counts = evidence.prototypes.counts
    labels = evidence.probe.labels
    if evidence.predictions is None or not evidence.metadata.labelled:
        return np.full(len(counts), np.nan)
    class_mixes = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)  # members x classes
    hits = evidence.predictions.argmax(axis=2) == labels  # members x validation examples
    accuracies = (hits * (class_mixes / np.bincount(labels))[:, labels]).sum(axis=1)
    majority = class_mixes.max(axis=1)
    guessing = np.where((majority > 0) & (majority <= _MAX_MAJORITY), majority, np.nan)
    skills: Floats = (accuracies - guessing) / (1 - guessing)
    return skills
