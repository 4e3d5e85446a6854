"""Shapley values of any game, by scoring every coalition. They sum to v(everybody) - v(nobody)."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedtally.common.util.arrays import Floats
from fedtally.server.valuation.game import (
    Game,
    empty_and_grand_values,
    score_all_coalitions,
    score_bitmasks,
    with_variant_axis,
)

# Rounding leaves a member that adds nothing about 1e-16 of the game's scale, of either sign.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Valuation:
    columns: Floats
    """A row a member: its value, and then its value in each of the game's variants."""
    errors: Floats
    """Standard errors from sampling: zeros when the values are exact."""
    sampled: int | None = None
    """The coalitions in the sample. None when the values are exact."""
    converged: bool = True

    @classmethod
    def of_table(cls, table: Floats) -> Self:
        columns = shapley_from_table(table.reshape(len(table), -1))
        return cls(columns, np.zeros(len(columns)))

    @property
    def values(self) -> Floats:
        return self.columns[:, 0]

    @property
    def shares(self) -> Floats:
        return shares_from_values(self.values)


def shares_from_values(values: Floats) -> Floats:
    """Values clipped at 0 and scaled to sum to 1, or all 0 if no value is positive."""
    positive = values.clip(min=0)
    return positive / positive.sum() if positive.any() else positive


def exact_shapley(game: Game, members: int, prune_below: float = 0.0) -> Valuation:
    if prune_below:
        return Valuation.of_table(_pruned_table(with_variant_axis(game), members, prune_below))
    return Valuation.of_table(score_all_coalitions(game, members))


def shapley_from_table(table: Floats) -> Floats:
    """From every coalition's worth, in the order of `all_coalitions`."""
    members, rest = len(table).bit_length() - 1, table.shape[1:]
    by_size = np.array([1 / (members * math.comb(members - 1, size)) for size in range(members)])
    weights = by_size[np.bitwise_count(np.arange(len(table) // 2))]
    values = np.empty((members, *rest))
    for member in range(members):
        out, inside = table.reshape(-1, 2, 2**member, *rest).swapaxes(0, 1)
        values[member] = weights @ (inside - out).reshape(len(weights), *rest)
    return without_rounding(values, table[0])


def _pruned_table(game: Game, members: int, prune_below: float) -> Floats:
    """Every coalition's worth, where any subset of a weak coalition counts as nobody, unscored."""
    nobody, everybody = empty_and_grand_values(game, members)
    floor = pruning_floor(nobody[0], everybody[0], prune_below)
    table = np.tile(nobody, (2**members, 1))
    table[-1], sizes = everybody, np.bitwise_count(np.arange(len(table)))
    for size in range(members - 1, 0, -1):
        numbers = np.flatnonzero(sizes == size)
        unpruned = np.ones(len(numbers), dtype=bool)
        for member in range(members):
            larger = numbers | 1 << member
            unpruned &= (larger == numbers) | (table[larger, 0] > floor)
        table[numbers[unpruned]] = score_bitmasks(game, numbers[unpruned], members)
    return table


def pruning_floor(nobody: float, everybody: float, prune_below: float) -> float:
    if prune_below and everybody > nobody:
        return nobody + prune_below * (everybody - nobody)
    return -math.inf


def is_precise(columns: Floats, errors: Floats, nobody: Floats, tolerance: float) -> bool:
    wanted = tolerance * np.abs(columns[:, 0]).mean()
    return bool(errors.max() <= max(wanted, _ROUNDING * abs(nobody[0])))


def without_rounding(values: Floats, nobody: Floats) -> Floats:
    scale = np.abs(nobody) + np.abs(values).sum(axis=0)
    return np.where(np.abs(values) > _ROUNDING * scale, values, 0.0)
