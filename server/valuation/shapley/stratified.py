"""Shapley values from a sample of coalitions, by a regression within each band of sizes.

A member's value is an even fraction of the whole gain, plus its mean slope over the sizes 1 to
n - 1, where a slope is from least squares among all coalitions of one size. In a federation small
coalitions differ most and large ones hardly at all, so the sample goes to the bands whose fits are
worst. See docs/method.md, "Scores and values".
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations, pairwise
from typing import Final

import numpy as np

from fedtally.common.util.arrays import Booleans, Floats, Integers
from fedtally.server.valuation.game import Game, empty_and_grand_values, with_variant_axis
from fedtally.server.valuation.shapley.exact import Valuation
from fedtally.server.valuation.shapley.precision import is_precise, without_rounding_error

# A band's sizes differ by about this factor, so that their slopes are alike.
_BAND_RATIO: Final = 1.5
# A band's first sample, for each coefficient. Errors from fewer could be small by chance.
_PILOT_PER_COEFFICIENT: Final = 4
# The sample grows by this factor at a time.
_GROWTH: Final = 1.5
# A size with at most this many coalitions is drawn without replacement, until none is left.
_MAX_ENUMERATED: Final = 5000
_ROWS_PER_BATCH: Final = 4096
# A Cholesky pivot under this fraction of the largest may be a zero, but for rounding.
_LEAST_PIVOT: Final = 1e-3
# The empty and the grand coalition, which are scored and are in no band.
_END_COALITIONS: Final = 2


def stratified_shapley(
    game: Game, members: int, rng: np.random.Generator, *, tolerance: float, budget: int
) -> Valuation:
    """Estimate the values from coalitions that are sampled by their size.

    Sampling stops when the errors are within `tolerance`, or after `budget` coalitions. The first
    sample may exceed the budget.
    """
    game = with_variant_axis(game)
    empty_worth, grand_worth = empty_and_grand_values(game, members)

    def centred_game(coalitions: Booleans) -> Floats:
        worths: Floats = game(coalitions) - grand_worth
        return worths

    bands = [_Band(sizes, members, len(empty_worth), rng) for sizes in _bands_of_sizes(members)]
    targets = [min(band.population, _PILOT_PER_COEFFICIENT * band.coefficients) for band in bands]
    while True:
        values = np.tile((grand_worth - empty_worth) / members, (members, 1))
        variances = np.zeros(members)
        deviations = []
        for band, target in zip(bands, targets, strict=True):
            band.score_more(centred_game, int(target) - band.scored)
            band_values, band_variances = band.fit()
            values += band_values
            # The finite population correction: a band that is scored whole has no error.
            variances += band_variances * (1 - band.scored / band.population)
            deviations.append(math.sqrt(band_variances.sum() * band.scored))

        errors = np.sqrt(variances)
        scored = _END_COALITIONS + sum(band.scored for band in bands)
        converged = is_precise(values, errors, empty_worth, tolerance)
        if converged or scored >= budget:
            return Valuation(without_rounding_error(values, empty_worth), errors, scored, converged)
        next_total = min(budget, math.ceil(_GROWTH * scored)) - _END_COALITIONS
        targets = _neyman_allocation(bands, np.array(deviations), next_total)


def _bands_of_sizes(members: int) -> list[Integers]:
    """Cut the sizes 1 to n - 1 into bands, narrowest among the small, where slopes change most."""
    edges = {1, max(1, members - 1), members}
    edge = 1
    while edge < members:
        edges.add(edge)
        edge = max(edge + 1, round(_BAND_RATIO * edge))
    return [np.arange(start, stop) for start, stop in pairwise(sorted(edges))]


def _neyman_allocation(bands: Sequence["_Band"], deviations: Floats, total: int) -> list[float]:
    """Divide `total` coalitions among the bands, in proportion to their standard deviations.

    A band keeps those that it has scored, and gets no more than it holds.
    """
    lower = np.array([band.scored for band in bands])
    upper = np.array([min(band.population, total) for band in bands])
    deviations = (deviations / deviations.max()).clip(min=1e-6)
    if upper.sum() <= total:
        return list(upper)

    def allocation(scale: float) -> Floats:
        counts: Floats = (scale * deviations).clip(lower, upper)
        return counts

    from scipy.optimize import brentq  # slow to import, and `init` imports this module

    scale = brentq(lambda scale: allocation(scale).sum() - total, 0, 1e6 * total)
    # Rounding the running total keeps the sum.
    return list(np.diff(np.round(np.r_[0, allocation(scale).cumsum()])))


class _Band:
    """The sample of coalitions whose sizes are in one band, and its regression."""

    def __init__(
        self, sizes: Integers, members: int, columns: int, rng: np.random.Generator
    ) -> None:
        self._sizes = sizes
        self._members = members
        self._rng = rng
        self.coefficients = members + len(sizes)
        """The regression has a slope for each member, and an intercept for each size."""

        # All the band's coalitions in a random order, if they are few enough to list.
        self._shuffled = None
        if len(sizes) == 1 and math.comb(members, sizes[0]) <= _MAX_ENUMERATED:
            indices = rng.permutation(list(combinations(range(members), sizes[0])))
            self._shuffled = np.zeros((len(indices), members), bool)
            np.put_along_axis(self._shuffled, indices, True, axis=1)
        self.population = math.inf if self._shuffled is None else len(self._shuffled)
        """How many coalitions can be drawn: without end, if they are drawn with replacement."""

        self._coalitions = np.empty((0, members), bool)
        self._worths = np.empty(0)
        # Of the game's variants, only the products with the design matrix are kept.
        self._moments = np.zeros((self.coefficients, columns))
        self._gram = np.zeros((self.coefficients, self.coefficients))
        self._fitted: tuple[Floats, Floats] | None = None

    @property
    def scored(self) -> int:
        """The number of coalitions in the sample so far."""
        return len(self._coalitions)

    def score_more(self, game: Game, count: int) -> None:
        """Draw and score `count` more coalitions."""
        for start in range(0, count, _ROWS_PER_BATCH):
            coalitions = self._draw(min(_ROWS_PER_BATCH, count - start))
            worths = game(coalitions)
            design = self._design(coalitions)
            self._moments += design.T @ worths
            self._gram += design.T @ design
            self._coalitions = np.concatenate([self._coalitions, coalitions])
            self._worths = np.concatenate([self._worths, worths[:, 0]])
            self._fitted = None

    def fit(self) -> tuple[Floats, Floats]:
        """Return the band's term of the values, members x (1 + variants), and its variances.

        The variances, one for each member, are those of a sample drawn with replacement.
        """
        if self._fitted is None:
            self._fitted = self._regress()
        return self._fitted

    def _regress(self) -> tuple[Floats, Floats]:
        members = self._members
        inverse = self._pseudo_inverse()
        coefficients = inverse @ self._moments
        # The sandwich estimator, since the residuals' spread differs between coalitions.
        scaled = self._design(self._coalitions)
        scaled *= (self._worths - scaled @ coefficients[:, 0])[:, None]
        sandwich = (inverse[:members] @ (scaled.T @ scaled) * inverse[:members]).sum(axis=1)
        degrees_of_freedom = max(1, self.scored - self.coefficients + 1)
        slope_variances = sandwich.clip(min=0) * self.scored / degrees_of_freedom
        fraction_of_sizes = len(self._sizes) / (members - 1)
        return fraction_of_sizes * coefficients[:members], fraction_of_sizes**2 * slope_variances

    def _pseudo_inverse(self) -> Floats:
        """Invert the Gram matrix, which is singular since centred memberships sum to 0."""
        # With that direction filled in, a plain inverse does it in a fraction of the time.
        is_slope = np.arange(self.coefficients) < self._members
        projection = np.outer(is_slope, is_slope) / self._members
        scale = self._gram.diagonal().max()
        filled = self._gram + scale * projection
        with suppress(np.linalg.LinAlgError):
            pivots = np.linalg.cholesky(filled).diagonal()
            if pivots.min() > _LEAST_PIVOT * pivots.max():
                inverse: Floats = np.linalg.inv(filled) - projection / scale
                return inverse
        # Some member or size is in none of the sample's coalitions.
        return np.linalg.pinv(self._gram, rtol=1e-10, hermitian=True)

    def _draw(self, count: int) -> Booleans:
        if self._shuffled is not None:
            return self._shuffled[self.scored : self.scored + count]
        # At these odds each size counts alike in the band's one regression.
        cumulative_odds = np.cumsum(1 / (self._sizes * (self._members - self._sizes)))
        quantiles = (np.arange(count) + self._rng.random()) / count  # systematic sampling
        sizes = self._sizes[np.searchsorted(cumulative_odds / cumulative_odds[-1], quantiles)]
        return self._rng.permuted(np.arange(self._members) < sizes[:, None], axis=1)

    def _design(self, coalitions: Booleans) -> Floats:
        """Return the design matrix, coalitions x coefficients: centred membership, then size."""
        sizes = coalitions.sum(axis=1, keepdims=True)
        design = np.hstack([coalitions, sizes == self._sizes]).astype(np.float64)
        design[:, : self._members] -= sizes / self._members
        return design
