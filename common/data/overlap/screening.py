"""Ruling out at once most of the pairs, among many data sets, that share no record."""

from collections.abc import Sequence
from typing import Final

import numpy as np
from scipy import sparse

from fedtally.common.data.overlap.matching import REACH_IF_DISTINCTIVE, SCREENED
from fedtally.common.data.overlap.records import Records
from fedtally.common.util.arrays import Booleans

# A larger set's own tree is quicker than measuring every distance to it.
_MOST_RECORDS: Final = 1000
_DISTANCES_PER_BATCH: Final = 2**17
# Far more than float32 can be off in a squared distance, as a fraction of the squared lengths.
_ROUNDING: Final = 1e-4


def may_share(firsts: Sequence[Records], seconds: Sequence[Records], wanted: Booleans) -> Booleans:
    """Tell for which `wanted` pairs (firsts x seconds) `shared_records` may find anything.

    It can't if they have no record in common, and none of those that it screens has a near one.
    """
    if not wanted.any():
        return wanted
    possible = _have_equal_records(firsts, seconds)
    if firsts[0].examples.spec.input != "text":
        for column, second in enumerate(seconds):
            rows = np.flatnonzero(wanted[:, column] & ~possible[:, column])
            if len(second) > _MOST_RECORDS:
                possible[rows, column] = True
            elif len(rows):
                unsure = [firsts[row] for row in rows.tolist()]
                possible[rows, column] = _have_near_records(unsure, second)
    return possible & wanted


def _have_equal_records(firsts: Sequence[Records], seconds: Sequence[Records]) -> Booleans:
    """Tell which pairs have a record in common: firsts x seconds."""
    sets = [*firsts, *seconds]
    _, indices = np.unique(np.concatenate([each.keys for each in sets]), return_inverse=True)
    starts = np.cumsum([0, *map(len, sets)])
    holds = sparse.csr_array((np.ones(len(indices), bool), indices, starts))  # sets x records
    are_common: Booleans = (holds[: len(firsts)] @ holds[len(firsts) :].T).toarray()
    return are_common


def _have_near_records(firsts: Sequence[Records], second: Records) -> Booleans:
    """Tell for each of `firsts` whether a screened record is within reach of one of `second`."""
    screened = [first.sketches[:SCREENED] for first in firsts]
    counts = [len(each) for each in screened]
    ours = np.concatenate(screened, dtype=np.float32)
    theirs = second.sketches.astype(np.float32)
    our_lengths, their_lengths = (
        (1 - _ROUNDING) * np.einsum("ra,ra->r", each, each) for each in (ours, theirs)
    )
    # |x - y|² = |x|² + (x, 1) · (-2y, |y|²)
    ours = np.column_stack([ours, np.ones(len(ours), np.float32)])
    theirs = np.column_stack([-2 * theirs, their_lengths])
    size = _DISTANCES_PER_BATCH // len(theirs)
    batches = np.split(ours, range(size, len(ours), size))
    nearest = our_lengths + np.concatenate([(theirs @ batch.T).min(axis=0) for batch in batches])
    reaches = np.repeat([REACH_IF_DISTINCTIVE * first.spread for first in firsts], counts)
    are_far: Booleans = np.logical_and.reduceat(nearest > reaches**2, np.cumsum([0, *counts[:-1]]))
    return ~are_far
