"""`shift`, `inconsistent` and `duplicate`: answers that the declared data would not have given."""

import statistics
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Final

import numpy as np
from scipy.special import chdtr

from fedtally.common.util.arrays import Floats
from fedtally.common.util.wording import listing
from fedtally.server.evidence.schema import Evidence
from fedtally.server.findings.feature_shift import FeatureShift
from fedtally.server.findings.geometry import Geometry
from fedtally.server.findings.overdispersion import Overdispersion
from fedtally.server.results.schema import Finding, Names

_LEAST_SHIFT: Final = 0.02
# With fewer labels, scatter can't be told from a real difference between sites.
_LABELS_TO_TELL: Final = 4
_BEYOND_THE_OTHERS: Final = 2
_ALIKE: Final = 0.4
_UNLIKELY_PAIR: Final = 1e-5


def straying_findings(
    member: int, straying: FeatureShift, everyone: Sequence[Overdispersion], classes: Names
) -> Iterator[Finding]:
    own, others = everyone[member], [r.excess for m, r in enumerate(everyone) if m != member]
    stands_out = own.excess > _BEYOND_THE_OTHERS * statistics.median_low(others or [0])
    is_rough, can_tell = stands_out and not straying.is_shared, len(own.labels) >= _LABELS_TO_TELL
    if straying.is_real and straying.excess > _LEAST_SHIFT and not (is_rough and can_tell):
        names = tuple(classes[label] for label in straying.far_labels)
        message = (
            f"Its examples of {listing(names)} lie {straying.ratio**0.5:.1f} times as far from the "
            "validation set's as chance would put them, in a way that wrong labels don't explain. "
            "Check units, scaling, missing values and equipment. If the difference is real, add "
            "such examples to the validation set."
        )
        yield Finding(kind="shift", classes=names, message=message)
    elif is_rough:
        names = tuple(classes[label] for label in own.labels)
        message = (
            f"Its summaries of {listing(names)} scatter as if it had {own.ratio:.0f} times fewer "
            "examples than it declared. Check for repeated records, or many from one subject, and "
            "run again with an unchanged kit."
        )
        if not can_tell:
            message += " With so few classes, its data may also just differ from the others'."
        yield Finding(kind="inconsistent" if can_tell else "shift", classes=names, message=message)


def teacher_findings(
    member: int, evidence: Evidence, skills: Floats, labels_are_sound: bool, classes: Names
) -> Iterator[Finding]:
    name, examples = evidence.prototypes.names[member], evidence.examples
    if evidence.metadata.teacher_travel.get(name) == 0:
        fault = "The model that it sent is the initial one, untrained."
    elif (
        labels_are_sound
        and skills[member] < 0.05
        and any(skills[examples <= examples[member]] > 0.5)
    ):
        fault = (
            "The model that it sent does no better than guessing, though its labels look sound "
            "and a member with no more examples trained a good one."
        )
    else:
        return
    held = np.flatnonzero(evidence.prototypes.counts[member])
    yield Finding(
        kind="inconsistent",
        classes=tuple(classes[label] for label in held),
        message=f"{fault} Run again with an unchanged kit, or with a lower learning rate if its "
        "training diverged.",
    )


def teacher_skills(evidence: Evidence) -> Floats:
    """On a teacher's own mix of classes: 0 for guessing, 1 for perfect, NaN if unknown."""
    counts, labels = evidence.prototypes.counts, evidence.probe.labels
    if evidence.predictions is None or not evidence.metadata.labelled:
        return np.full(len(counts), np.nan)
    parts = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    hits = evidence.predictions.argmax(axis=2) == labels
    accuracies = (hits * (parts / np.bincount(labels))[:, labels]).sum(axis=1)
    guessing = parts.max(axis=1)
    # Where one class dominates, a sound teacher may well learn nothing but that.
    guessing = np.where((guessing > 0) & (guessing <= 0.6), guessing, np.nan)
    skills: Floats = (accuracies - guessing) / (1 - guessing)
    return skills


def duplicate_findings(
    geometry: Geometry, names: Names, classes: Names
) -> Iterator[tuple[int, Finding]]:
    """For both members of each pair whose prototypes are closer than two samples ever are."""
    every_axis = np.eye(geometry.centres.shape[1])
    spreads, freedom = geometry.spreads(every_axis), geometry.degrees_of_freedom(every_axis)
    for pair in map(list, combinations(range(len(names)), 2)):
        shared = np.flatnonzero(geometry.counts[pair].all(axis=0) & (spreads > 0))
        if not shared.size:
            continue
        first, second = geometry.means[pair][:, shared]
        expected = spreads[shared] * (1 / geometry.counts[pair][:, shared]).sum(axis=0)
        ratio = np.mean(np.square(first - second).sum(axis=1) / expected)
        degrees = freedom * len(shared)
        if ratio < _ALIKE and chdtr(degrees, degrees * ratio) < _UNLIKELY_PAIR:
            alike = tuple(classes[label] for label in shared)
            how = "the same as" if ratio < 1e-6 else "far closer than separate samples would be to"
            for member, other in (pair, pair[::-1]):
                message = (
                    f"Its summaries of {listing(alike)} are {how} those of {names[other]}, so the "
                    "two hold the same records and are paid for them twice. Keep each record at "
                    "one site, and run again."
                )
                yield member, Finding(kind="duplicate", classes=alike, message=message)
