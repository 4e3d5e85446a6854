"""Records that one data set holds more often than chance: docs/overlap.md, "Repeats"."""

from typing import Final

import numpy as np

from fedtally.common.data.overlap.records import Records
from fedtally.common.util.arrays import Booleans, Integers

_MIN_FRACTION: Final = 0.05
_FEWEST_REPEATS: Final = 3
_Z_SCORE: Final = 3


def repeated_rows(records: Records) -> Integers:
    """Return the examples that repeat an earlier one, or none if chance could explain them."""
    examples = records.examples
    if records.are_distinctive(_pairs(records)):
        is_counted = records.copies > 1
        if examples.spec.input == "images":  # such as the empty slices at the ends of a scan
            is_counted &= ~_are_blank(records, is_counted)
    else:
        is_counted = np.isin(records.copies, _unnatural_counts(records))
    is_repeat = is_counted[records.of_rows]
    is_repeat[records.first_rows] = False
    if is_repeat.sum() < max(_FEWEST_REPEATS, _MIN_FRACTION * len(examples)):
        is_repeat[:] = False
    return np.flatnonzero(is_repeat)


def natural_copies(records: Records) -> Integers:
    """Return how often each record would occur, had the set not been appended to itself."""
    times = _unnatural_counts(records)
    if not len(times):
        return records.copies
    was_multiplied = records.copies % times[0] == 0
    # Among few values, a record that occurs twice may be a common one, unless all of them do.
    if not (was_multiplied.all() or records.are_varied(_pairs(records))):
        return records.copies
    return np.where(was_multiplied, records.copies // times[0], records.copies)


def _pairs(records: Records) -> float:
    return len(records) ** 2 / 2


def _are_blank(records: Records, is_repeated: Booleans) -> Booleans:
    """Tell which of the repeated images have one value throughout."""
    is_blank = np.zeros(len(records), dtype=bool)
    indices = np.flatnonzero(is_repeated)
    repeated = records.examples.take(records.first_rows[indices])
    for rows in repeated.chunks():
        is_blank[indices[rows]] = np.ptp(repeated.inputs(rows), axis=(1, 2, 3)) == 0
    return is_blank


def _unnatural_counts(records: Records) -> Integers:
    """Return each k for which too many records occur exactly k times.

    If f(k) records occur k times among independent draws from any population, then k! f(k) is
    log-convex, so f(k) is at most sqrt(f(k - 1) f(k + 1) (k + 1) / k). Copying breaks that.
    """
    z_score = 0 if records.are_varied(_pairs(records)) else _Z_SCORE
    frequencies = np.bincount(records.copies, minlength=records.copies.max() + 2)
    # A count's square root has a standard error of a half.
    highest = np.square(np.sqrt(frequencies) + 1.5)
    k = np.arange(2, len(frequencies) - 1)
    bound = np.sqrt(highest[k - 1] * highest[k + 1] * (k + 1) / k)
    unnatural: Integers = k[frequencies[k] > bound + z_score * np.sqrt(bound)]
    return unnatural
