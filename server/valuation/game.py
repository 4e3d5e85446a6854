"""Games, which always score coalitions in batches."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

import numpy as np

from fedtally.common.util.arrays import Booleans, Floats, Integers

Game = Callable[[Booleans], Floats]
"""From a matrix with a row a coalition and a column a member, to each coalition's worth.

A game may return a row for each coalition: its worth, and then variants of it to be valued too.
"""

_ROWS_A_BATCH = 2**15
_BITS_KEPT = 34


@runtime_checkable
class Tabulating(Protocol):
    """A game with a faster way to score all its coalitions."""

    def table(self) -> Floats: ...


def coalitions_from_bitmasks(numbers: Integers, members: int) -> Booleans:
    """The coalitions that hold member i when bit i of their number is set."""
    octets = numbers.astype("<u8")[:, None].view(np.uint8)
    return np.unpackbits(octets, axis=1, count=members, bitorder="little").view(bool)


def all_coalitions(members: int) -> Booleans:
    return coalitions_from_bitmasks(np.arange(2**members), members)


def score_bitmasks(game: Game, numbers: Integers, members: int) -> Floats:
    batches = np.split(numbers, range(_ROWS_A_BATCH, len(numbers), _ROWS_A_BATCH))
    return np.concatenate([game(coalitions_from_bitmasks(batch, members)) for batch in batches])


def score_all_coalitions(game: Game, members: int) -> Floats:
    """Every coalition's worth, in the order of `all_coalitions`."""
    if isinstance(game, Tabulating):
        return game.table()
    return score_bitmasks(game, np.arange(2**members), members)


def empty_and_grand_values(game: Game, members: int) -> Floats:
    """The worth of nobody and of everybody."""
    return game(np.array([[False] * members, [True] * members]))


def with_variant_axis(game: Game) -> Game:
    """The game with a row for each coalition, even if it has no variants."""
    return lambda coalitions: np.atleast_2d(game(coalitions).T).T


def subgame(game: Game, inside: Booleans) -> Game:
    """The game among the members of one coalition."""

    def among(coalitions: Booleans) -> Floats:
        widened = np.zeros((len(coalitions), len(inside)), dtype=bool)
        widened[:, inside] = coalitions
        return game(widened)

    return among


def cached(game: Game) -> Game:
    """The game, scoring no coalition twice."""
    known: dict[bytes, float] = {}

    def recall(coalitions: Booleans) -> Floats:
        keys = [row.tobytes() for row in np.packbits(coalitions, axis=1)]
        if new := {key: row for row, key in enumerate(keys) if key not in known}:
            known.update(zip(new, game(coalitions[list(new.values())]).tolist(), strict=True))
        return np.array([known[key] for key in keys])

    return recall


def rounded(game: Game, members: int) -> Game:
    """The game on a grid where sums are exact, so that ties fall alike on any machine."""
    largest = np.abs(game(np.vstack([np.eye(members), np.ones(members)]).astype(bool))).max()
    step = 2.0 ** (np.frexp(largest)[1] - _BITS_KEPT)
    return lambda coalitions: np.round(game(coalitions) / step) * step
