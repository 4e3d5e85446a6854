"""Which records two data sets share, beyond chance: docs/overlap.md, "Two sets of records"."""

import math
from dataclasses import dataclass
from typing import Final

import numpy as np
from scipy.special import bdtrc

from fedtally.common.data.overlap.records import Records, identifying_targets
from fedtally.common.data.overlap.repeats import natural_copies
from fedtally.common.util.arrays import Booleans, Integers

_FEWEST_SHARED: Final = 3
_MIN_FRACTION: Final = 0.02
_MAX_P: Final = 1e-5
_MAX_P_IF_VARIED: Final = 0.01
_MAX_REPEATED: Final = 0.02
# How far a copy may have moved, as a fraction of the records' spread: rounding, or JPEG's noise.
REACH_IF_DISTINCTIVE: Final = 0.15
_REACH: Final = 1e-3
# A copy is this many times nearer to its original than any other record is.
_ISOLATION: Final = 4
SCREENED: Final = 300
_NONE: Final = -1


@dataclass(frozen=True)
class Shared:
    """The records that two data sets have in common."""

    rows: Integers
    """The first set's examples that the second has too."""
    other_rows: Integers
    """Those examples in the second set."""
    by_chance: int
    """About how many of the first set's would match by chance."""
    unnamed: int = 0
    """About how many more of the first set's are copies, but also repeat by nature."""


def shared_records(first: Records, second: Records) -> Shared | None:
    """Return what the two share, if that is more than a few records and more than chance gives."""
    pairs = len(first) * len(second)
    is_distinctive = not _repeat_by_nature(first, second) and first.are_distinctive(pairs)
    partners = _equal_partners(first, second)
    near_misses = _add_near_partners(partners, first, second, is_distinctive)
    is_shared = partners != _NONE
    is_rare = np.ones(len(first), bool)
    if is_distinctive:
        by_chance = float(near_misses)
        is_beyond_chance = is_shared.sum() > 3 * near_misses
    else:
        # A common record is on both sides anyway, so only those that each has once can tell.
        copies = (natural_copies(first), natural_copies(second))
        is_rare = (copies[0] == 1) & (~is_shared | (copies[1][partners] == 1))
        is_shared &= is_rare
        by_chance, p_value = _chance(int(is_shared.sum()), near_misses, first, second, copies)
        is_beyond_chance = p_value < (_MAX_P_IF_VARIED if first.are_varied(pairs) else _MAX_P)
    fewest = max(_FEWEST_SHARED, _MIN_FRACTION * min(len(first), len(second)))
    if not is_beyond_chance or is_shared.sum() - by_chance < fewest:
        return None
    rows = np.flatnonzero(is_shared[first.of_rows])
    other_rows = np.flatnonzero(np.isin(second.of_rows, partners[is_shared]))
    # Common records were presumably copied as often as rare ones.
    copied_fraction = (is_shared.sum() - by_chance) / (is_rare.sum() - by_chance)
    unnamed = copied_fraction * first.copies[~is_rare].sum()
    matched = first.copies[~is_rare & (partners != _NONE)].sum()
    return Shared(rows, other_rows, round(by_chance), round(min(unnamed, matched)))


def _repeat_by_nature(*sets: Records) -> bool:
    """Tell whether a set has many repeats, and no other is large enough to show that as its own."""
    without = [each for each in sets if np.mean(each.copies > 1) <= _MAX_REPEATED]
    return len(without) < len(sets) and all(len(each) < 1 / _MAX_REPEATED for each in without)


def _equal_partners(first: Records, second: Records) -> Integers:
    """Return for each record of the first set the index of the same one in the second, or _NONE."""
    indices = np.searchsorted(second.keys, first.keys).clip(max=len(second) - 1)
    return np.where(second.keys[indices] == first.keys, indices, _NONE)


def _add_near_partners(
    partners: Integers, first: Records, second: Records, is_distinctive: bool
) -> int:
    """Fill in the partners that were rounded or encoded again, and return the near misses.

    A near miss is up to twice as far from its partner as a copy may be. Chance gives at least as
    many of those as of false copies.
    """
    if first.examples.spec.input == "text":  # a word is the same or another
        return 0
    reach = first.spread * (REACH_IF_DISTINCTIVE if is_distinctive else _REACH)
    unmatched = np.flatnonzero(partners == _NONE)
    # Records are in the order of their hashes, so the first are a fair sample. Most sets share
    # nothing, and are then spared the search for the rest.
    for records in (unmatched[:SCREENED], unmatched):
        nearest, is_copy, is_miss = _nearest(records, first, second, reach)
        if not is_distinctive:
            is_alike = _have_same_targets(first, records, second, nearest)
            is_copy &= is_alike
            is_miss &= is_alike
        if is_copy.sum() <= is_miss.sum():
            return 0
    partners[records[is_copy]] = nearest[is_copy]
    return int(is_miss.sum())


def _nearest(
    records: Integers, first: Records, second: Records, reach: float
) -> tuple[Integers, Booleans, Booleans]:
    """Return each record's nearest in the second set, and whether that is a copy or a near miss."""
    # An exact search along many axes would visit most of the tree for each record. A copy differs
    # little along every one of them, so a rough search still finds it.
    slack = max(0, second.tree.m / 2 - 1)
    two_distances, two_nearest = second.tree.query(
        first.sketches[records], k=2, eps=slack, distance_upper_bound=_ISOLATION * reach
    )
    distances, next_distances = two_distances.T
    is_close = distances <= 2 * reach
    is_copy = (distances <= reach) & (distances * _ISOLATION < next_distances)
    is_miss = is_close & ~is_copy & (distances * _ISOLATION < 2 * next_distances)
    return np.where(is_close, two_nearest[:, 0], 0), is_copy, is_miss


def _have_same_targets(
    first: Records, records: Integers, second: Records, partners: Integers
) -> Booleans:
    ours = identifying_targets(first.examples)
    theirs = identifying_targets(second.examples)
    gaps = np.abs(ours[first.first_rows[records]] - theirs[second.first_rows[partners]])
    is_same: Booleans = (gaps <= _REACH * ours.std(axis=0)).all(axis=1)
    return is_same


def _chance(
    shared: int,
    near_misses: int,
    first: Records,
    second: Records,
    copies: tuple[Integers, Integers],
) -> tuple[float, float]:
    """Return how many records chance would put once in each set, and the p-value of `shared`.

    Of the records that occur just twice, chance puts some in one set, some in the other and the
    rest in both. So the pairs within each set tell how many to expect between them.
    """
    within = [
        int(np.sum((counts == 2) & (_equal_partners(ours, theirs) == _NONE)))
        for ours, theirs, counts in ((first, second, copies[0]), (second, first, copies[1]))
    ]
    sizes = [int(counts.sum()) for counts in copies]
    # The odds of a pair between the sets against one within: first if both sets are from one
    # population, and then at most, if the smaller set's records are more alike.
    odds = max(
        2 * sizes[0] * sizes[1] / (sizes[0] ** 2 + sizes[1] ** 2),
        2 * math.sqrt(within[0] * within[1]) / max(sum(within), 1),
    )
    others = sum(within) + math.ceil(near_misses / odds)
    p_value = bdtrc(shared - 1, shared + others, odds / (1 + odds)) if shared else 1
    return odds * others, float(p_value)
