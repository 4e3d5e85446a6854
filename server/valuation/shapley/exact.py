"""Exact Shapley values of any game, and the `Valuation` that the samplers return as well."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedtally.common.util.arrays import Floats
from fedtally.server.valuation.game import Game, score_all_coalitions
from fedtally.server.valuation.shapley.precision import without_rounding_error
from fedtally.server.valuation.shapley.pruning import pruned_table


@dataclass(frozen=True)
class Valuation:
    """The members' Shapley values in one game, and how precisely they were computed."""

    columns: Floats
    """Members x (1 + variants): each one's value in the game, and then in each of its variants."""
    errors: Floats
    """Each value's standard error from sampling. Zeros when the values are exact."""
    sampled: int | None = None
    """The number of coalitions in the sample. None when the values are exact."""
    converged: bool = True
    """False if sampling stopped at its budget, before the errors were small enough."""

    @classmethod
    def of_table(cls, table: Floats) -> Self:
        """Return the exact valuation, from every coalition's worth at the index of its bitmask."""
        columns = shapley_from_table(table.reshape(len(table), -1))
        return cls(columns, np.zeros(len(columns)))

    @property
    def values(self) -> Floats:
        """Each member's value. They sum to the grand coalition's worth less the empty one's."""
        return self.columns[:, 0]

    @property
    def shares(self) -> Floats:
        """Each member's fraction of the positive values."""
        return shares_from_values(self.values)

    @property
    def even_shares(self) -> Floats:
        """The share that each member would have if all were alike."""
        return np.full(len(self.columns), 1 / len(self.columns))

    def as_paid(self) -> "Valuation":
        """Return the values that the shares are in proportion to. Only owners make them differ."""
        return self


def shares_from_values(values: Floats) -> Floats:
    """Return the values clipped at 0 and scaled to sum to 1, or all 0 if none is positive."""
    positive = values.clip(min=0)
    return positive / positive.sum() if positive.any() else positive


def exact_shapley(game: Game, members: int, prune_below: float = 0.0) -> Valuation:
    """Value the members by scoring every coalition that isn't pruned."""
    if prune_below:
        return Valuation.of_table(pruned_table(game, members, prune_below))
    return Valuation.of_table(score_all_coalitions(game, members))


def shapley_weights(members: int) -> Floats:
    """Return the chance that each coalition of the others, by bitmask, arrives before a member."""
    by_size = np.array([1 / (members * math.comb(members - 1, size)) for size in range(members)])
    weights: Floats = by_size[np.bitwise_count(np.arange(2 ** (members - 1)))]
    return weights


def shapley_from_table(table: Floats) -> Floats:
    """Return the Shapley values, from every coalition's worth at the index of its bitmask.

    A member's value is a weighted mean of what it adds to each coalition of the others, where
    every size of coalition weighs the same. `table` is 2^members x any further axes, and the result
    is members x those axes.
    """
    members = len(table).bit_length() - 1
    other_axes = table.shape[1:]
    weights = shapley_weights(members)
    values = np.empty((members, *other_axes))
    for member in range(members):
        # The axis of length 2 is this member's bit of the bitmask.
        without, with_member = table.reshape(-1, 2, 2**member, *other_axes).swapaxes(0, 1)
        values[member] = weights @ (with_member - without).reshape(len(weights), *other_axes)
    return without_rounding_error(values, table[0])
