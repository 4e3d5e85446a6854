"""The check for two members that hold the same records: docs/findings.md, "Duplicates"."""

from collections.abc import Iterator, Mapping
from itertools import compress, permutations
from typing import Final

import numpy as np

from fedtally.server.evidence.judgements import Judgements
from fedtally.server.findings.geometry import Geometry
from fedtally.server.findings.observations import finding_of, observe
from fedtally.server.results.base import Names
from fedtally.server.results.schema import Finding

# A pair's squared distances, as fractions of what separate samples would give.
_MAX_RATIO: Final = 0.4
_MAX_RATIO_IF_IDENTICAL: Final = 1e-6
_MAX_P_VALUE: Final = 1e-5
# The same examples, in another order or on another machine, give losses this near.
_SAME_LOSS: Final = 1e-5


def duplicate_findings(
    geometry: Geometry, names: Names, classes: Names
) -> Iterator[tuple[int, Finding]]:
    """Yield both members of each pair whose prototypes are too close, each with its finding."""
    for first, (means, counts) in enumerate(zip(geometry.prototypes, geometry.counts, strict=True)):
        ratios, p_values, is_shared = geometry.closeness(means, counts)
        are_close = (ratios < _MAX_RATIO) & (p_values < _MAX_P_VALUE)
        are_close[: first + 1] = False
        for second in np.flatnonzero(are_close).tolist():
            alike = list(compress(classes, is_shared[second]))
            identical = bool(ratios[second] < _MAX_RATIO_IF_IDENTICAL)
            for member, other in ((first, second), (second, first)):
                seen = observe(
                    "same-records", classes=alike, other_member=names[other], identical=identical
                )
                yield member, finding_of("duplicate", alike, [seen])


def same_teacher_findings(name: str, teacher_hashes: Mapping[str, str]) -> Iterator[Finding]:
    """Yield a finding for each other member that trained the very same teacher."""
    for other, sha256 in teacher_hashes.items():
        if other != name and sha256 == teacher_hashes[name]:
            yield finding_of("duplicate", (), [observe("same-teacher", other_member=other)])


def same_holdout_pairs(judgements: Judgements, names: Names) -> list[tuple[str, str]]:
    """Return the ordered pairs of members on whose holdouts each model has the same loss."""
    subjects = judgements.of_kind("start", "teacher")
    losses = {name: np.array([judgements.own_loss(name, s) for s in subjects]) for name in names}
    pairs = []
    for first, second in permutations(names, 2):
        if judgements.holdout_size(first) == judgements.holdout_size(second) > 0:
            gaps = np.abs(losses[first] - losses[second])
            is_shared = np.isfinite(gaps)
            # An untrained model may have one loss on any data, so a teacher must be among them.
            has_teacher = any(s.kind == "teacher" for s in compress(subjects, is_shared))
            if has_teacher and (gaps < _SAME_LOSS * np.abs(losses[first]))[is_shared].all():
                pairs.append((first, second))
    return pairs
