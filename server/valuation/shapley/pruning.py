"""SPACE's pruning (section 4.3): subsets of a weak coalition count as empty, and go unscored."""

import math

import numpy as np

from fedtally.common.util.arrays import Floats
from fedtally.server.valuation.game import (
    Game,
    empty_and_grand_values,
    score_bitmasks,
    with_variant_axis,
)


def pruning_floor(empty_worth: float, grand_worth: float, prune_below: float) -> float:
    """Return the worth at or below which a coalition is weak, or minus infinity if none is.

    It lies the fraction `prune_below` of the way from the empty coalition's worth to the grand's.
    """
    if prune_below and grand_worth > empty_worth:
        return empty_worth + prune_below * (grand_worth - empty_worth)
    return -math.inf


def pruned_table(game: Game, members: int, prune_below: float) -> Floats:
    """Return every coalition's worth after pruning: 2^members x (1 + variants)."""
    game = with_variant_axis(game)
    empty_worth, grand_worth = empty_and_grand_values(game, members)
    floor = pruning_floor(empty_worth[0], grand_worth[0], prune_below)
    table = np.tile(empty_worth, (2**members, 1))
    table[-1] = grand_worth
    sizes = np.bitwise_count(np.arange(len(table)))
    # From the largest down, a coalition is scored only if none with one member more is weak.
    for size in range(members - 1, 0, -1):
        bitmasks = np.flatnonzero(sizes == size)
        is_kept = np.ones(len(bitmasks), dtype=bool)
        for member in range(members):
            with_member = bitmasks | (1 << member)
            is_kept &= (with_member == bitmasks) | (table[with_member, 0] > floor)
        table[bitmasks[is_kept]] = score_bitmasks(game, bitmasks[is_kept], members)
    return table
