"""Tells shifted data from counts that don't fit: docs/findings.md, "Shift" and "Counts"."""

import statistics
from collections.abc import Iterator, Sequence
from typing import Final

from fedtally.server.findings.feature_shift import FeatureShift
from fedtally.server.findings.observations import finding_of, observe
from fedtally.server.findings.overdispersion import Overdispersion
from fedtally.server.results.base import Names
from fedtally.server.results.schema import Finding

_MIN_SHIFT: Final = 0.02
# With fewer labels, overdispersion can't be told from a real difference between sites.
_MIN_LABELS: Final = 4
_TIMES_THE_MEDIAN_MEMBER: Final = 2


def prototype_findings(
    member: int, shift: FeatureShift, overdispersions: Sequence[Overdispersion], classes: Names
) -> Iterator[Finding]:
    """Yield `shift` or `inconsistent`, if a member's prototypes lie too far from their classes.

    `shift` is the member's, and `overdispersions` has every member's.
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
