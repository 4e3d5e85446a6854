"""Shapley values of any game, exact or sampled. They sum to v(everybody) - v(nobody)."""

import math
from dataclasses import dataclass

import numpy as np

from fedtally.common.arrays import Floats, Integers
from fedtally.server.valuation.game import Game, ends_of, in_columns, score_numbered

# Standard errors from fewer pairs than this could be small by luck.
_PAIRS_A_BATCH = 128
# Rounding leaves a member that adds nothing about 1e-16 of the game's scale, of either sign.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Valuation:
    columns: Floats
    """A row a member: its value, and then its value in each of the game's variants."""
    errors: Floats
    """Standard errors from sampling: zeros when the values are exact."""
    permutations: int | None = None
    """None when the values are exact."""
    converged: bool = True

    @property
    def values(self) -> Floats:
        return self.columns[:, 0]

    @property
    def shares(self) -> Floats:
        return shares_of(self.values)


def shares_of(values: Floats) -> Floats:
    """Values clipped at 0 and scaled to sum to 1, or all 0 if no value is positive."""
    positive = values.clip(min=0)
    return positive / positive.sum() if positive.any() else positive


def exact_shapley(game: Game, members: int, prune_below: float = 0.0) -> Valuation:
    game, numbers = in_columns(game), np.arange(2**members)
    if prune_below:
        table = _pruned_table(game, members, np.bitwise_count(numbers), prune_below)
    else:
        table = score_numbered(game, numbers, members)
    return Valuation(values_of_table(table), np.zeros(members))


def values_of_table(table: Floats) -> Floats:
    """From every coalition's worth, in the order of `all_coalitions`."""
    members, numbers = len(table).bit_length() - 1, np.arange(len(table))
    sizes = np.bitwise_count(numbers)
    weights = np.array([1 / (members * math.comb(members - 1, size)) for size in range(members)])
    values = np.empty((members, *table.shape[1:]))
    for member in range(members):
        others = numbers[numbers >> member & 1 == 0]
        values[member] = weights[sizes[others]] @ (table[others | 1 << member] - table[others])
    return _without_rounding(values, table[0])


def sampled_shapley(
    game: Game,
    members: int,
    rng: np.random.Generator,
    *,
    tolerance: float,
    max_permutations: int,
    prune_below: float = 0.0,
) -> Valuation:
    """Average over permutations, each paired with its reverse, until the errors are small."""
    game = in_columns(game)
    nobody, _ = ends_of(game, members)
    # The last member to leave takes most of the worth. Sharing that usual gain out evenly changes
    # no value, and takes most of the noise away.
    usual = game(np.eye(members, dtype=bool)).mean(axis=0) - nobody
    pairs, sums = np.empty((0, members)), np.zeros((members, len(nobody)))
    while True:
        orders = rng.permuted(np.tile(np.arange(members), (_PAIRS_A_BATCH, 1)), axis=1)
        orders = np.concatenate([orders, orders[:, ::-1]])
        gains = _marginals(game, orders, prune_below) + usual / members
        gains[np.arange(len(orders)), orders[:, -1]] -= usual
        pairs = np.concatenate([pairs, gains[..., 0].reshape(2, -1, members).mean(axis=0)])
        sums += gains.sum(axis=0)
        values = sums / (2 * len(pairs))
        errors = pairs.std(axis=0, ddof=1) / math.sqrt(len(pairs))
        converged = bool(errors.max() <= tolerance * np.abs(values[:, 0]).sum())
        if converged or 2 * len(pairs) >= max_permutations:
            return Valuation(_without_rounding(values, nobody), errors, 2 * len(pairs), converged)


def _marginals(game: Game, orders: Integers, prune_below: float) -> Floats:
    """What each member takes away when members leave the grand coalition in each of `orders`."""
    count, members = orders.shape
    nobody, everybody = ends_of(game, members)
    floor = _pruning_floor(nobody[0], everybody[0], prune_below)
    inside = np.ones((count, members), dtype=bool)
    worth = np.tile(everybody, (count, 1))
    gains = np.empty((count, members, len(nobody)))
    rows = np.arange(count)
    for leaving in orders.T:
        inside[rows, leaving] = False
        after, unpruned = np.tile(nobody, (count, 1)), worth[:, 0] > floor
        after[unpruned] = game(inside[unpruned])
        gains[rows, leaving] = worth - after
        worth = after
    return gains


def _pruned_table(game: Game, members: int, sizes: Integers, prune_below: float) -> Floats:
    """Every coalition's worth, where any subset of a weak coalition counts as nobody, unscored."""
    nobody, everybody = ends_of(game, members)
    floor = _pruning_floor(nobody[0], everybody[0], prune_below)
    table = np.tile(nobody, (2**members, 1))
    table[-1] = everybody
    for size in range(members - 1, 0, -1):
        numbers = np.flatnonzero(sizes == size)
        unpruned = np.ones(len(numbers), dtype=bool)
        for member in range(members):
            larger = numbers | 1 << member
            unpruned &= (larger == numbers) | (table[larger, 0] > floor)
        table[numbers[unpruned]] = score_numbered(game, numbers[unpruned], members)
    return table


def _pruning_floor(nobody: float, everybody: float, prune_below: float) -> float:
    if prune_below and everybody > nobody:
        return nobody + prune_below * (everybody - nobody)
    return -math.inf


def _without_rounding(values: Floats, nobody: Floats) -> Floats:
    scale = np.abs(nobody) + np.abs(values).sum(axis=0)
    return np.where(np.abs(values) > _ROUNDING * scale, values, 0.0)
