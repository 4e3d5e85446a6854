"""Hiding a small count from someone who knows the total: docs/security.md, "Small counts"."""

import numpy as np

from fedtally.common.util.arrays import Integers


def with_small_counts_merged(counts: Integers, min_count: int) -> Integers:
    """Add each count under `min_count` to the largest, so that no subtraction gives it back.

    The last axis holds the parts of one total. If even the largest is small, all are sent as 0.
    """
    is_small = counts < min_count
    is_largest = np.arange(counts.shape[-1]) == counts.argmax(axis=-1, keepdims=True)
    hidden = (counts * is_small).sum(axis=-1, keepdims=True)
    return np.where(is_small, 0, counts + hidden * is_largest)


def total_to_disclose(counts: Integers, min_count: int) -> int:
    """Return a total for these class counts from which no withheld count follows.

    It has the classes that are disclosed, and the others' examples in whole `min_count`s.
    """
    is_withheld = counts < min_count
    disclosed = int(counts[~is_withheld].sum())
    # If the withheld classes were known to be as full as they can be, each count would be known.
    most = max(0, int(is_withheld.sum()) * (min_count - 1) - 1)
    withheld = min(int(counts[is_withheld].sum()), most)
    if not disclosed:  # there is nothing to subtract
        return max(1, withheld)
    return disclosed + withheld // min_count * min_count
