"""The best partition of a few members, by dynamic programming over their subsets."""

from typing import Final

import numpy as np

from fedtally.common.util.arrays import Booleans, Floats, Integers
from fedtally.server.valuation.game import Game, coalitions_from_bitmasks, score_bitmasks, subgame

_CANDIDATES_PER_BATCH: Final = 2**18


def score_subsets(game: Game, coalition: Booleans) -> Floats:
    """Return the worth of every subset of one coalition, at the index of its bitmask within it."""
    members = int(coalition.sum())
    return score_bitmasks(subgame(game, coalition), np.arange(2**members), members)


def best_partition(table: Floats, coalition: Booleans) -> Booleans:
    """Return the partition of a coalition that has the largest total worth: groups x all members.

    `table` is what `score_subsets` returns. For n members this takes 3^n / 2 sums.
    """
    members = int(coalition.sum())
    bitmasks = np.arange(len(table))
    # For each subset: the total of its best partition, and that partition's first group.
    best_total = np.zeros(len(table))
    first_group = bitmasks.copy()
    for size in range(1, members + 1):
        subsets = bitmasks[np.bitwise_count(bitmasks) == size]
        batch_size = max(1, _CANDIDATES_PER_BATCH >> size)
        for batch in np.split(subsets, range(batch_size, len(subsets), batch_size)):
            candidates = _groups_with_first_member(batch, size)
            totals = table[candidates] + best_total[batch ^ candidates]
            best = (totals.argmax(axis=0), np.arange(len(batch)))
            best_total[batch] = totals[best]
            first_group[batch] = candidates[best]

    chosen = []
    remaining = len(table) - 1
    while remaining:
        chosen.append(first_group[remaining])
        remaining ^= first_group[remaining]
    groups = np.zeros((len(chosen), len(coalition)), dtype=bool)
    groups[:, coalition] = coalitions_from_bitmasks(np.array(chosen), members)
    return groups


def _groups_with_first_member(subsets: Integers, size: int) -> Integers:
    """Return the bitmasks within each subset that hold its first member: 2^(size - 1) x subsets.

    The whole subset comes first, so that a tie splits nothing.
    """
    groups = np.empty((2 ** (size - 1), len(subsets)), np.int64)
    groups[0] = subsets
    others = subsets & (subsets - 1)  # without the lowest bit
    for step in range(size - 1):
        next_member = others & -others  # the lowest bit
        groups[2**step : 2 ** (step + 1)] = groups[: 2**step] ^ next_member
        others = others ^ next_member
    return groups
