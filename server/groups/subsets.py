"""The best way to partition a few members, by dynamic programming over their subsets."""

from typing import Final

import numpy as np

from fedtally.common.util.arrays import Booleans, Floats, Integers
from fedtally.server.valuation.game import Game, coalitions_from_bitmasks, score_bitmasks, subgame

_PARTS_A_BATCH: Final = 2**18


def table_of(game: Game, inside: Booleans) -> Floats:
    """The worth of every subset of one coalition, in the order of `all_coalitions`."""
    members = int(inside.sum())
    return score_bitmasks(subgame(game, inside), np.arange(2**members), members)


def best_parts(table: Floats, inside: Booleans) -> Booleans:
    """The partition of `inside` with the largest total, a row a part. It takes 3^n / 2 sums."""
    members, numbers = int(inside.sum()), np.arange(len(table))
    best, first_part = np.zeros(len(table)), numbers.copy()
    for size in range(1, members + 1):
        wholes, rows = numbers[np.bitwise_count(numbers) == size], max(1, _PARTS_A_BATCH >> size)
        for batch in np.split(wholes, range(rows, len(wholes), rows)):
            parts = _parts_with_the_first_member(batch, size)
            totals = table[parts] + best[batch ^ parts]
            choice = totals.argmax(axis=0), np.arange(len(batch))
            best[batch], first_part[batch] = totals[choice], parts[choice]

    chosen, left = [], len(table) - 1
    while left:
        chosen.append(first_part[left])
        left ^= first_part[left]
    groups = np.zeros((len(chosen), len(inside)), dtype=bool)
    groups[:, inside] = coalitions_from_bitmasks(np.array(chosen), members)
    return groups


def _parts_with_the_first_member(wholes: Integers, size: int) -> Integers:
    """A column for each whole, which comes first in it, so that a tie splits nothing."""
    parts, others = np.empty((2 ** (size - 1), len(wholes)), np.int64), wholes & (wholes - 1)
    parts[0] = wholes
    for step in range(size - 1):
        parts[2**step : 2 ** (step + 1)] = parts[: 2**step] ^ (others & -others)
        others = others & (others - 1)
    return parts
