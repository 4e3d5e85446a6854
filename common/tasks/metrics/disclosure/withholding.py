"""Which examples an answer leaves out, so that it tells no small count."""

from typing import Final

import numpy as np

from fedtally.common.util.arrays import Booleans, Floats, Integers

FEWEST_IN_A_SPREAD: Final = 3
"""The mean and the spread of two numbers give both away."""


def disclosable(classes: Integers, min_count: int) -> Booleans:
    """Tell which examples may be counted by class. A class of -1 is unknown, and never counted.

    A class with fewer than `min_count` examples is withheld. If that makes fewer than `min_count`
    in all, subtracting from the holdout's size would tell how many. So examples of the largest
    class make up the number, and the answer is the same whether one was withheld or four.
    """
    is_known = classes >= 0
    counts = np.bincount(classes[is_known], minlength=1)
    is_kept: Booleans = is_known & (counts[classes] >= min_count)
    withheld = np.count_nonzero(is_known & ~is_kept)
    if 0 < withheld < min_count:
        largest = np.flatnonzero(classes == counts.argmax())
        more = min_count - withheld
        if len(largest) - more < min_count:
            is_kept[largest] = False
        else:
            is_kept[largest[np.arange(more) * len(largest) // more]] = False
    return is_kept


def disclosable_flags(flags: Floats, min_count: int) -> Floats:
    """Put NaN in place of each label's withheld flags. Flags are 1, 0 or NaN: examples x labels."""
    classes = np.nan_to_num(flags, nan=-1).astype(np.int64)
    is_kept = np.column_stack([disclosable(label, min_count) for label in classes.T])
    return np.where(is_kept, flags, np.nan)
