"""The faults and notes that a reader collects, and help with wording them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Final

import numpy as np

from fedtally.common.data.examples import NO_LABEL
from fedtally.common.data.labels import indices_among, is_number, looks_like_quantity, nearest
from fedtally.common.data.missing import is_probably_missing
from fedtally.common.data.site_draft import SiteDraft
from fedtally.common.errors import InputError
from fedtally.common.util.arrays import Integers
from fedtally.common.util.wording import counted, listing

MAX_ROWS_NAMED: Final = 20
_MAX_LABELS_NAMED: Final = 50


@dataclass
class Diagnostics:
    """The faults and notes found so far. A reader goes on after a fault, to find the others."""

    faults: list[str] = field(default_factory=list)
    """Each names the file, the cause and the fix. Data with any is not used."""
    notes: list[str] = field(default_factory=list)
    """What is read in a way that its owner may not expect."""
    draft: SiteDraft = field(default_factory=SiteDraft)
    """The site's names and values that the study doesn't know, for its site.toml."""


def no_examples_error(source: object) -> InputError:
    """Return the error for data that is empty."""
    return InputError(f"{source}: it holds no examples. Add some, or leave it out.")


def rows_in_words(rows: Any, values: Any = None, most: int = MAX_ROWS_NAMED) -> str:
    """Name the first of the rows, with any values, as in "rows 5 ('n.d.') and 9 ('<5')"."""
    named = [str(row) for row in islice(rows, most)]
    if values is not None:
        named = [f"{row} ({str(value)[:40]!r})" for row, value in zip(named, values, strict=False)]
    if more := len(rows) - len(named):
        named.append(f"{more:,} more")
    return f"{'row' if len(rows) == 1 else 'rows'} {listing(named, most=len(named))}"


def class_indices(
    spellings: Sequence[str],
    classes: Sequence[str],
    source: object,
    where: Callable[[int], str],
    diagnostics: Diagnostics,
) -> Integers:
    """Return the class index of each distinct label. An unknown one gets NO_LABEL and a fault.

    `where(n)` names the examples that have the label `spellings[n]`, for the fault's text.
    """
    indices = np.array(indices_among(spellings, classes), dtype=np.int64)
    unknown = np.flatnonzero(indices == NO_LABEL).tolist()
    numbers = [spelling for spelling in unknown if is_number(spellings[spelling])]
    if numbers and looks_like_quantity(classes):
        named = listing([repr(spellings[spelling].strip()) for spelling in numbers])
        diagnostics.faults.append(
            f"{source}: the study's classes ({listing(classes, most=12)}) don't include {named}, "
            f"first in {where(numbers[0])}. The labels look like a quantity. To predict the "
            "number, the study must be started with --task regression."
        )
        unknown = sorted(set(unknown) - set(numbers))
    for spelling in unknown[:_MAX_LABELS_NAMED]:
        label = spellings[spelling].strip()
        if label and is_probably_missing(label):
            diagnostics.faults.append(
                f"{source}: the label {label!r}, in {where(spelling)}, is not one of the study's "
                "classes, and is probably a missing one. Label or remove those examples."
            )
        elif label:
            diagnostics.faults.append(
                f"{source}: the label {label!r}, in {where(spelling)}, is not one of the study's "
                f"classes ({listing(classes, most=12)}).{nearest(label, classes)} Relabel or "
                "remove those examples."
            )
        else:
            diagnostics.faults.append(
                f"{source}: the label is blank in {where(spelling)}. Label or remove those "
                "examples."
            )
    if more := len(unknown[_MAX_LABELS_NAMED:]):
        diagnostics.faults.append(f"{source}: the study lacks {counted(more, 'more label')} too.")
    return indices
