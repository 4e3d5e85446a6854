"""What a reader has to say about some data. It goes on after a fault, to find the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Final

import numpy as np

from fedtally.common.data.examples import NO_LABEL
from fedtally.common.data.labels import indices_among, nearest
from fedtally.common.errors import InputError
from fedtally.common.util.arrays import Integers
from fedtally.common.util.wording import counted, listing

_ROWS_NAMED: Final = 20
_LABELS_NAMED: Final = 50


@dataclass
class Diagnostics:
    faults: list[str] = field(default_factory=list)
    """Each names the file, the cause and the fix. Data with any is not used."""
    notes: list[str] = field(default_factory=list)
    """What is read in a way that its owner may not expect."""


def no_examples(source: object) -> InputError:
    return InputError(f"{source}: it holds no examples. Add some, or leave it out.")


def rows_in_words(rows: Any, values: Any = None) -> str:
    """As in "rows 5 ('n.d.') and 9 ('<5')", from two collections of any length."""
    named = [str(row) for row in islice(rows, _ROWS_NAMED)]
    if values is not None:
        named = [f"{row} ({str(value)[:40]!r})" for row, value in zip(named, values, strict=False)]
    if more := len(rows) - len(named):
        named.append(f"{more:,} more")
    return f"{'row' if len(rows) == 1 else 'rows'} {listing(named, most=len(named))}"


def class_numbers(
    spellings: Sequence[str],
    classes: Sequence[str],
    source: object,
    where: Callable[[int], str],
    diagnostics: Diagnostics,
) -> Integers:
    """Each distinct label's class, or NO_LABEL and a fault. `where` says who has the nth label."""
    numbers = np.array(indices_among(spellings, classes), dtype=np.int64)
    unknown = np.flatnonzero(numbers == NO_LABEL).tolist()
    for place in unknown[:_LABELS_NAMED]:
        if label := spellings[place].strip():
            diagnostics.faults.append(
                f"{source}: the label {label!r}, in {where(place)}, is not one of the study's "
                f"classes ({listing(classes, most=12)}).{nearest(label, classes)} Relabel or "
                "remove those examples."
            )
        else:
            diagnostics.faults.append(
                f"{source}: the label is blank in {where(place)}. Label or remove those examples."
            )
    if more := len(unknown[_LABELS_NAMED:]):
        diagnostics.faults.append(f"{source}: the study lacks {counted(more, 'more label')} too.")
    return numbers
