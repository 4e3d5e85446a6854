"""Tells shifted data from counts that don't fit: docs/findings.md, "Shift" and "Counts"."""

import statistics
from collections.abc import Iterator, Sequence
from typing import Final

from fedtally.server.findings.data_review import DataReview
from fedtally.server.findings.feature_shift import FeatureShift
from fedtally.server.findings.observations import finding_of, observe
from fedtally.server.findings.overdispersion import Overdispersion
from fedtally.server.results.base import Names
from fedtally.server.results.schema import Finding

_MIN_SHIFT: Final = 0.02
# With fewer labels, overdispersion can't be told from a real difference between sites.
_MIN_LABELS: Final = 4
_TIMES_THE_MEDIAN_MEMBER: Final = 2
# Version 2's. Real sites' shifts stay under this fraction of a class's variance.
_GROSS_SHIFT: Final = 0.25
_MIN_RATIO_IF_GROSS: Final = 4
# Real sites whose classes each differ in their own way reach 3.
_MIN_RATIO_IF_INCONSISTENT: Final = 5
_TIMES_THE_USUAL_EXCESS: Final = 3


def prototype_findings(
    member: int, shift: FeatureShift, overdispersions: Sequence[Overdispersion], classes: Names
) -> Iterator[Finding]:
    """Yield `shift` or `inconsistent`, if a member's prototypes lie too far from their classes.

    This is version 1. `shift` is the member's, and `overdispersions` has every member's.
    """
    overdispersion = overdispersions[member]
    others = [other.excess for index, other in enumerate(overdispersions) if index != member]
    threshold = _TIMES_THE_MEDIAN_MEMBER * statistics.median_low(others or [0])
    is_overdispersed = overdispersion.excess > threshold and not shift.is_aligned
    is_inconsistent = is_overdispersed and len(overdispersion.labels) >= _MIN_LABELS
    if shift.is_significant and shift.excess > _MIN_SHIFT and not is_inconsistent:
        names = [classes[label] for label in shift.shifted_labels]
        seen = observe("feature-shift", classes=names, times_as_far=round(shift.ratio**0.5, 1))
        yield finding_of("shift", names, [seen])
    elif is_overdispersed:
        names = [classes[label] for label in overdispersion.labels]
        seen = observe(
            "overdispersion",
            classes=names,
            times_fewer=round(overdispersion.ratio),
            may_be_shift=not is_inconsistent,
        )
        yield finding_of("inconsistent" if is_inconsistent else "shift", names, [seen])


def review_prototypes(
    review: DataReview,
    member: int,
    shift: FeatureShift,
    overdispersions: Sequence[Overdispersion],
    classes: Names,
) -> None:
    """Add what `prototype_findings` sees as a finding only if real sites never show it.

    This is version 2, in which anything milder is a note.
    """
    own = overdispersions[member]
    others = [each.raw_excess for index, each in enumerate(overdispersions) if index != member]
    stands_out = own.ratio > _MIN_RATIO_IF_INCONSISTENT and (
        own.excess > _TIMES_THE_USUAL_EXCESS * statistics.median_low(others or [0])
    )
    is_gross = shift.excess > _GROSS_SHIFT and shift.ratio > _MIN_RATIO_IF_GROSS
    for finding in prototype_findings(member, shift, overdispersions, classes):
        is_shift = finding.observations[0].code == "feature-shift"
        if (is_shift and is_gross) or (finding.kind == "inconsistent" and stands_out):
            review.findings.append(finding)
        else:
            seen = observe("population-differs", classes=list(finding.classes))
            review.notes.append(finding_of("shift", finding.classes, [seen]))
