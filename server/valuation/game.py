"""Cooperative games, which score coalitions in batches, and helpers that work on any of them.

A coalition is a row of booleans, with one for each member. Its *bitmask* is the number whose bit i
is set if member i is in it. A *table* holds every coalition's worth, at the index of its bitmask.
"""

from collections.abc import Callable
from typing import Final, Protocol, runtime_checkable

import numpy as np

from fedtally.common.util.arrays import Booleans, Floats, Integers

Game = Callable[[Booleans], Floats]
"""A function from coalitions x members to each coalition's worth.

A game may instead return coalitions x (1 + variants): the worth, and then variants of it, such as
its bootstrap resamples. The Shapley routines value every variant on the same coalitions.
"""

_ROWS_PER_BATCH: Final = 2**15
# Of float64's 53 bits, `rounded` keeps this many. The rest are room for sums.
_BITS_KEPT: Final = 34


@runtime_checkable
class TabulatingGame(Protocol):
    """A game with a faster way to score all its coalitions than one batch after another."""

    def table(self) -> Floats:
        """Return every coalition's worth, at the index of its bitmask."""


def coalitions_from_bitmasks(bitmasks: Integers, members: int) -> Booleans:
    """Return the coalitions that have these bitmasks: coalitions x members."""
    octets = bitmasks.astype("<u8")[:, None].view(np.uint8)
    return np.unpackbits(octets, axis=1, count=members, bitorder="little").view(bool)


def all_coalitions(members: int) -> Booleans:
    """Return every coalition, in the order of their bitmasks: 2^members x members."""
    return coalitions_from_bitmasks(np.arange(2**members), members)


def score_bitmasks(game: Game, bitmasks: Integers, members: int) -> Floats:
    """Return the worths of the coalitions that have these bitmasks, scored in bounded batches."""
    batches = np.split(bitmasks, range(_ROWS_PER_BATCH, len(bitmasks), _ROWS_PER_BATCH))
    return np.concatenate([game(coalitions_from_bitmasks(batch, members)) for batch in batches])


def score_all_coalitions(game: Game, members: int) -> Floats:
    """Return the game's table, by its own faster way if it has one."""
    if isinstance(game, TabulatingGame):
        return game.table()
    return score_bitmasks(game, np.arange(2**members), members)


def empty_and_grand_values(game: Game, members: int) -> Floats:
    """Return the worth of the empty coalition, and then that of all the members."""
    return game(np.array([[False] * members, [True] * members]))


def with_variant_axis(game: Game) -> Game:
    """Return the game with results of coalitions x (1 + variants), even if it has no variants."""
    return lambda coalitions: np.atleast_2d(game(coalitions).T).T


def subgame(game: Game, coalition: Booleans) -> Game:
    """Return the game that one coalition's members play among themselves."""

    def score(subsets: Booleans) -> Floats:
        widened = np.zeros((len(subsets), len(coalition)), dtype=bool)
        widened[:, coalition] = subsets
        return game(widened)

    return score


def cached(game: Game) -> Game:
    """Return a game, wrapped so that it scores no coalition twice."""
    worths: dict[bytes, Floats] = {}

    def score(coalitions: Booleans) -> Floats:
        keys = [row.tobytes() for row in np.packbits(coalitions, axis=1)]
        new_rows = {key: row for row, key in enumerate(keys) if key not in worths}
        if new_rows:
            new_worths = game(coalitions[list(new_rows.values())])
            worths.update(zip(new_rows, new_worths, strict=True))
        return np.array([worths[key] for key in keys])

    return score


def rounded(game: Game, members: int) -> Game:
    """Return the game on a grid where sums are exact, so that ties fall alike on any machine."""
    each_alone_and_all = np.vstack([np.eye(members), np.ones(members)]).astype(bool)
    _, exponent = np.frexp(np.abs(game(each_alone_and_all)).max())
    step = 2.0 ** (exponent - _BITS_KEPT)
    return lambda coalitions: np.round(game(coalitions) / step) * step


def distinct_coalitions(coalitions: Booleans) -> Booleans:
    """Return each coalition once, where it first comes."""
    _, firsts = np.unique(np.packbits(coalitions, axis=1), axis=0, return_index=True)
    return coalitions[np.sort(firsts)]
