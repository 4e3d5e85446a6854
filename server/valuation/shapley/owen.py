"""Owen values: each owner's Shapley value among the owners, divided among its members.

A member's Owen value is the mean of what it adds, over the orderings in which each owner's members
arrive together (Owen, 1977). docs/money.md, "Owners", has the formula.

A member's *offset* is its value less an even part of its owner's. An owner's offsets sum to 0, so
however roughly they are sampled, they never change what the owner gets.
"""

import math
from dataclasses import dataclass
from typing import Final

import numpy as np

from fedtally.common.study.settings import ValuationSettings
from fedtally.common.util.arrays import Booleans, Floats, Integers
from fedtally.server.valuation.game import (
    Game,
    empty_and_grand_values,
    score_all_coalitions,
    subgame,
    with_variant_axis,
)
from fedtally.server.valuation.ownership import Ownership
from fedtally.server.valuation.shapley.exact import Valuation, shapley_from_table, shapley_weights
from fedtally.server.valuation.shapley.precision import is_precise, without_rounding_error
from fedtally.server.valuation.shapley.stratified import stratified_shapley

# Standard errors from fewer pairs of orderings than this could be small by chance.
_PAIRS_PER_BATCH: Final = 25


@dataclass(frozen=True, kw_only=True)
class OwenValuation(Valuation):
    """The members' Owen values, and their owners' Shapley values."""

    ownership: Ownership
    among_owners: Valuation
    """With a row for each owner. Its values are the sums of its members'."""

    @property
    def shares(self) -> Floats:
        """Each owner's share, divided among its members by their positive values."""
        return self.as_paid().shares

    @property
    def even_shares(self) -> Floats:
        """An even share for each owner, divided evenly among its members."""
        sizes = self.ownership.sizes
        even: Floats = 1 / (len(sizes) * sizes[self.ownership.owner_of])
        return even

    def as_paid(self) -> Valuation:
        """Return the values after each owner's members have borne its negative ones.

        A positive value v becomes v V / P, where V is the owner's value and P is the sum of its
        members' positive ones. Variants and errors follow to first order.
        """
        owner_of = self.ownership.owner_of
        is_positive = self.values > 0
        # These are members x (1 + variants).
        whole = self.among_owners.columns[owner_of]
        positive = self.ownership.totals(self.columns * is_positive[:, None])[owner_of]
        divisor = np.where(is_positive, positive[:, 0], 1)
        kept = (whole[:, 0] / divisor)[:, None]
        part = (self.values / divisor)[:, None]
        paid = kept * self.columns + part * (whole - kept * positive)
        paid[:, 0] = part[:, 0] * whole[:, 0]  # the same, but exactly 0 if the owner's value is

        negative_variance = self.ownership.totals(self.errors**2 * ~is_positive)[owner_of]
        errors = np.sqrt(self.errors**2 + is_positive * part[:, 0] ** 2 * negative_variance)
        columns = np.where(is_positive[:, None], paid, self.columns)
        return Valuation(columns, errors, self.sampled, self.converged)


def owen_values(
    game: Game,
    ownership: Ownership,
    among_owners: Valuation,
    settings: ValuationSettings,
    rng: np.random.Generator,
) -> OwenValuation:
    """Divide the owners' values among their members.

    This is exact if it takes no more coalitions than `exact_up_to` members have.
    """
    game = with_variant_axis(game)
    owner_of = ownership.owner_of
    sizes = ownership.sizes
    columns = (among_owners.columns / sizes[:, None])[owner_of]
    variances = (among_owners.errors / sizes)[owner_of] ** 2
    sampled, converged = among_owners.sampled, among_owners.converged

    divided = np.flatnonzero(sizes > 1)
    coalitions_if_exact = sum(2 ** int(len(sizes) - 1 + size) for size in sizes[divided])
    is_exact = coalitions_if_exact <= 2 ** (settings.exact_up_to or 0)
    for owner in divided.tolist():
        if is_exact:
            offsets = _exact_offsets(game, ownership, owner)
        else:
            budget = math.ceil(settings.max_coalitions * sizes[owner] / sizes[divided].sum())
            # Within each owner, errors are measured against an even part of the mean owner's value.
            allowed = settings.tolerance * np.abs(among_owners.values).mean() / sizes[owner]
            offsets = _sampled_offsets(
                game, ownership, owner, rng, settings.tolerance, allowed, budget
            )
            sampled = (sampled or 0) + (offsets.sampled or 0)
            converged &= offsets.converged
        columns[owner_of == owner] += offsets.columns
        variances[owner_of == owner] += offsets.errors**2

    empty_worth, _ = empty_and_grand_values(game, len(owner_of))
    return OwenValuation(
        without_rounding_error(columns, empty_worth),
        np.sqrt(variances),
        sampled,
        converged,
        ownership=ownership,
        among_owners=among_owners,
    )


def _exact_offsets(game: Game, ownership: Ownership, owner: int) -> Valuation:
    """Score each subset of one owner's members with each subset of the other owners."""
    size = int(ownership.sizes[owner])
    others = len(ownership.names) - 1
    # Its members are the first players, and each other owner is one more.
    player_of = size + ownership.owner_of - (ownership.owner_of > owner)
    player_of[ownership.owner_of == owner] = np.arange(size)
    table = score_all_coalitions(lambda players: game(players[:, player_of]), size + others)
    # Subsets of its members x (1 + variants): the mean worth, over the owners that came before.
    worths = np.tensordot(shapley_weights(others + 1), table.reshape(2**others, 2**size, -1), 1)
    values = shapley_from_table(worths)
    return Valuation(values - values.mean(axis=0), np.zeros(size))


def _sampled_offsets(
    game: Game,
    ownership: Ownership,
    owner: int,
    rng: np.random.Generator,
    tolerance: float,
    allowed_error: float,
    budget: int,
) -> Valuation:
    """Estimate one owner's offsets, until the errors are allowed or `budget` coalitions are spent.

    Most of the worth comes when the owner is first to arrive. That is a game among its members
    alone, so it goes to the stratified sampler. The other cases are sampled as orderings.
    """
    owners = len(ownership.names)
    size = int(ownership.sizes[owner])
    alone = subgame(game, ownership.coalitions[owner])
    own_budget = budget if owners == 1 else budget // 2
    first = stratified_shapley(alone, size, rng, tolerance=tolerance / 2, budget=own_budget)
    first_offsets = (first.columns - first.columns.mean(axis=0)) / owners
    if owners == 1:
        return Valuation(first_offsets, first.errors, first.sampled, first.converged)

    empty_worth, _ = empty_and_grand_values(alone, size)
    samples = np.empty((0, size))  # a row for each pair of orderings so far
    sums = np.zeros_like(first_offsets)
    while True:
        batch = _offsets_after_others(game, ownership, owner, rng)
        samples = np.concatenate([samples, batch[:, :, 0]])
        sums += batch.sum(axis=0)
        variances = (first.errors / owners) ** 2 + samples.var(axis=0, ddof=1) / len(samples)
        errors = np.sqrt(variances)
        scored = (first.sampled or 0) + len(samples) * 2 * size
        converged = is_precise(np.array([[allowed_error]]), errors, empty_worth, tolerance=1)
        if converged or scored >= budget:
            return Valuation(first_offsets + sums / len(samples), errors, scored, converged)


def _offsets_after_others(
    game: Game, ownership: Ownership, owner: int, rng: np.random.Generator
) -> Floats:
    """Sample what the cases in which other owners came before add to one owner's offsets.

    Each sample is one ordering of its members and the reverse, after the same other owners. The
    result is samples x its members x (1 + variants).
    """
    owners = len(ownership.names)
    is_own = ownership.coalitions[owner]
    size = int(is_own.sum())
    # Members usually add most after few others, so those cases are drawn more often and weigh
    # less. Half of the chance stays even, which keeps the errors right where that is not so.
    counts = np.arange(1, owners)
    chances = ((1 / counts) / (1 / counts).sum() + 1 / len(counts)) / 2
    drawn = rng.choice(counts, _PAIRS_PER_BATCH, p=chances)
    weights = 1 / (owners * chances[drawn - 1])
    others = rng.permuted(np.arange(owners - 1) < drawn[:, None], axis=1)
    before = np.insert(others, owner, False, axis=1)[:, ownership.owner_of]
    positions = rng.permuted(np.tile(np.arange(size), (_PAIRS_PER_BATCH, 1)), axis=1)

    ends = np.stack([game(before), game(before | is_own)])
    forwards = _marginals(game, before, is_own, positions, ends)
    backwards = _marginals(game, before, is_own, size - 1 - positions, ends)
    marginals = (forwards + backwards) / 2
    offsets: Floats = (marginals - marginals.mean(axis=1, keepdims=True)) * weights[:, None, None]
    return offsets


def _marginals(
    game: Game, before: Booleans, is_own: Booleans, positions: Integers, ends: Floats
) -> Floats:
    """Return what each of an owner's members adds: samples x its members x (1 + variants).

    They join the coalitions `before` (samples x members) at their `positions` (samples x its
    members). `ends` is the worth before the first and after the last: 2 x samples x (1 + variants).
    """
    samples, size = positions.shape
    coalitions = np.repeat(before[:, None], size - 1, axis=1)  # samples x steps x members
    coalitions[:, :, is_own] = positions[:, None] < np.arange(1, size)[:, None]
    between = game(coalitions.reshape(-1, len(is_own))).reshape(samples, size - 1, -1)
    worths = np.concatenate([ends[0][:, None], between, ends[1][:, None]], axis=1)
    return np.take_along_axis(np.diff(worths, axis=1), positions[:, :, None], axis=1)
