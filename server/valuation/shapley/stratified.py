"""Shapley values from a sample of coalitions: a regression within each band of sizes.

A member's value is an even part of the whole, plus its mean slope over the sizes 1 to n - 1, where
a slope is from least squares among all coalitions of one size. In a federation small coalitions
differ most and large ones hardly at all, so the sample goes to the bands whose fits are worst.
"""

import math
from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import Final

import numpy as np
from scipy.optimize import brentq

from fedtally.common.util.arrays import Booleans, Floats, Integers
from fedtally.server.valuation.game import Game, empty_and_grand_values, with_variant_axis
from fedtally.server.valuation.shapley.exact import Valuation, is_precise, without_rounding

# A band's sizes differ by about this factor, so that their slopes are alike.
_BAND_RATIO: Final = 1.5
# A band's first sample, for each coefficient. Errors from fewer could be small by luck.
_PILOT: Final = 4
_GROWTH: Final = 1.5
# A size with at most this many coalitions is drawn without replacement, until none is left.
_LISTED: Final = 5000
_ROWS_A_BATCH: Final = 4096


def stratified_shapley(
    game: Game, members: int, rng: np.random.Generator, *, tolerance: float, budget: int
) -> Valuation:
    """Samples until the errors are small, or `budget` is spent. The first sample may exceed it."""
    game = with_variant_axis(game)
    nobody, everybody = empty_and_grand_values(game, members)
    bands = [_Band(sizes, members, len(nobody), rng) for sizes in _bands_of_sizes(members)]
    wanted = [min(band.room, _PILOT * (members + len(band.sizes))) for band in bands]
    while True:
        values = np.tile((everybody - nobody) / members, (members, 1))
        variances, spreads = np.zeros(members), []
        for band, count in zip(bands, wanted, strict=True):
            band.score(lambda coalitions: game(coalitions) - everybody, int(count) - band.scored)
            part, squares = band.fit()
            values += part
            variances += squares * (1 - band.scored / band.room)
            spreads.append(math.sqrt(squares.sum() * band.scored))
        errors, scored = np.sqrt(variances), 2 + sum(band.scored for band in bands)
        converged = is_precise(values, errors, nobody, tolerance)
        if converged or scored >= budget:
            return Valuation(without_rounding(values, nobody), errors, scored, converged)
        wanted = _allotted(bands, np.array(spreads), min(budget, math.ceil(_GROWTH * scored)) - 2)


def _bands_of_sizes(members: int) -> list[Integers]:
    """Narrow among small coalitions, where slopes change fastest."""
    edges, edge = {1, max(1, members - 1), members}, 1
    while (edge := max(edge + 1, round(_BAND_RATIO * edge))) < members:
        edges.add(edge)
    return [np.arange(start, stop) for start, stop in pairwise(sorted(edges))]


def _allotted(bands: Sequence["_Band"], spreads: Floats, total: int) -> list[float]:
    """Neyman's allocation: by spread, keeping what a band has, and within what it holds."""
    least, most = np.array([(band.scored, min(band.room, total)) for band in bands]).T
    spreads = (spreads / spreads.max()).clip(min=1e-6)
    if most.sum() <= total:
        return list(most)
    scale = brentq(lambda scale: (scale * spreads).clip(least, most).sum() - total, 0, 1e6 * total)
    return list(np.diff(np.round(np.r_[0, (scale * spreads).clip(least, most).cumsum()])))


class _Band:
    """The coalitions scored so far. Of the game's variants, only sums are kept."""

    def __init__(
        self, sizes: Integers, members: int, columns: int, rng: np.random.Generator
    ) -> None:
        self.sizes, self._members, self._rng = sizes, members, rng
        self._deck = None
        if len(sizes) == 1 and math.comb(members, sizes[0]) <= _LISTED:
            picks = rng.permutation(list(combinations(range(members), sizes[0])))
            self._deck = np.zeros((len(picks), members), bool)
            np.put_along_axis(self._deck, picks, True, axis=1)
        self.room = math.inf if self._deck is None else len(self._deck)
        self._coalitions, self._worths = np.empty((0, members), bool), np.empty(0)
        self._moments = np.zeros((members + len(sizes), columns))

    @property
    def scored(self) -> int:
        return len(self._coalitions)

    def score(self, game: Game, count: int) -> None:
        for start in range(0, count, _ROWS_A_BATCH):
            coalitions = self._draw(min(_ROWS_A_BATCH, count - start))
            worths = game(coalitions)
            self._moments += self._design(coalitions).T @ worths
            self._coalitions = np.concatenate([self._coalitions, coalitions])
            self._worths = np.concatenate([self._worths, worths[:, 0]])

    def fit(self) -> tuple[Floats, Floats]:
        """Its part of each value, and that part's variance if drawn with replacement."""
        design, members = self._design(self._coalitions), self._members
        inverse = np.linalg.pinv(design.T @ design, rtol=1e-10, hermitian=True)
        coefficients = inverse @ self._moments
        residuals = self._worths - design @ coefficients[:, 0]
        part = len(self.sizes) / (members - 1)
        freedom = max(1, self.scored - len(inverse) + 1)
        squares = residuals**2 @ (design @ inverse[:, :members]) ** 2 * self.scored / freedom
        return part * coefficients[:members], part**2 * squares

    def _draw(self, count: int) -> Booleans:
        if self._deck is not None:
            return self._deck[self.scored :][:count]
        # At these odds each size counts alike in the band's one regression.
        odds = np.cumsum(1 / (self.sizes * (self._members - self.sizes)))
        evenly = (np.arange(count) + self._rng.random()) / count
        sizes = self.sizes[np.searchsorted(odds / odds[-1], evenly)]
        return self._rng.permuted(np.arange(self._members) < sizes[:, None], axis=1)

    def _design(self, coalitions: Booleans) -> Floats:
        """A slope for each member, and a level for each size."""
        sizes = coalitions.sum(axis=1, keepdims=True)
        return np.hstack([coalitions - sizes / self._members, sizes == self.sizes])
