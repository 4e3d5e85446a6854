"""`swapped-classes` and `label-noise`."""

from collections.abc import Iterator
from typing import Final

import numpy as np

from fedtally.common.util.wording import about, listing
from fedtally.server.findings.confusion import Confusion
from fedtally.server.results.schema import Finding, Names

# In standard errors. A single label needs more, because there are many to choose from.
_SURE: Final = 3.0
_SURE_OF_ONE_LABEL: Final = 4.0
# Sound sites differ this much from a validation set, however many examples they have.
_LEAST_NOISE: Final = 0.12
_LEAST_IN_ONE_LABEL: Final = 0.25
_LEAST_AMID_NOISE: Final = 0.4
_SWAPPED: Final = 0.6


def label_findings(confusion: Confusion, classes: Names) -> Iterator[Finding]:
    held, rivals, drift = confusion.held, confusion.rivals, confusion.to_rival
    labels = np.arange(len(classes))
    to_rival = confusion.mixes[labels, rivals]
    evenly = (1 - confusion.mixes.diagonal()) / (len(classes) - 1) if len(classes) > 2 else 0
    one_rival = (
        (drift.parts > _SURE_OF_ONE_LABEL * drift.errors)
        & (to_rival - evenly > _SURE * drift.errors)
        & (to_rival >= _LEAST_IN_ONE_LABEL)
    )
    # A few slips from a large class can swamp a small one's label, and that is no swap.
    rival_keeps = (confusion.counts * confusion.mixes.diagonal())[rivals]
    mostly = one_rival & (to_rival >= _SWAPPED) & (confusion.counts * to_rival > rival_keeps)
    swapped = mostly | (one_rival & mostly[rivals] & (np.take(rivals, rivals) == labels))

    def sentences(among: list[int]) -> str:
        clauses = [
            f"{about(to_rival[label])} of the examples labelled {classes[label]} look like "
            f"{classes[rivals[label]]}"
            for label in sorted(among, key=lambda label: -to_rival[label])[:4]
        ]
        return "".join(f"{clause[0].upper()}{clause[1:]}. " for clause in clauses)

    if found := np.flatnonzero(swapped).tolist():
        involved = sorted({*found, *(rivals[label] for label in found)})
        yield Finding(
            kind="swapped-classes",
            classes=tuple(classes[label] for label in involved),
            message=f"{sentences(found)}Check how the site's own codes or folder names were mapped "
            f"to {listing([classes[label] for label in involved], most=10)}.",
        )

    rest, pairs = held & ~swapped, np.flatnonzero(one_rival & ~swapped).tolist()
    part, error = confusion.wrong.pooled(rest & ~one_rival)
    widespread = part > max(_LEAST_NOISE, _SURE * error)
    if widespread:  # among that many errors, some gather on one class by chance
        pairs = [label for label in pairs if to_rival[label] >= _LEAST_AMID_NOISE]
    elif not pairs:
        return
    affected = np.flatnonzero(widespread & rest & (confusion.wrong.parts > part / 2))
    names = tuple(classes[label] for label in sorted({*affected, *pairs}))
    whose = "its other labels" if found else "its labels"
    wrong, _ = confusion.wrong.overall(confusion.counts * rest)
    overall = f"Across {whose}, {about(wrong)} look wrong. "
    yield Finding(
        kind="label-noise",
        classes=names,
        message=f"{overall if widespread else ''}{sentences(pairs)}Have a second person label a "
        f"sample of {listing(names, most=10)}, and check that labels were joined to the right "
        "rows.",
    )
