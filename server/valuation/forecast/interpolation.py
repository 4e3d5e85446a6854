"""Estimating the scores of ensembles: docs/forecast.md, "Ensembles that weren't judged"."""

from dataclasses import dataclass

import numpy as np

from fedtally.common.util.arrays import Floats


@dataclass(frozen=True)
class InterpolationConstants:
    """Prior variances, as fractions of that of the bonus which all ensembles share.

    The defaults are version 1's: see `versions.py`.
    """

    member: float = 0.3
    """Of what one teacher adds to the bonus, with whomever it is mixed."""
    pair: float = 0.1
    """Of what one pair of teachers adds."""
    noise: float = 0.003
    """Of what no smooth function explains, such as single examples that change sides."""


class Interpolation:
    """An ensemble scores the weighted mean of its teachers' scores, plus a bonus for mixing them.

    The bonus is a Gaussian process over the ensemble's weights. Under a squared error it is exactly
    a sum over pairs of teachers, and the kernel takes that form.
    """

    def __init__(
        self, teachers: Floats, weights: Floats, scores: Floats, constants: InterpolationConstants
    ) -> None:
        """Fit to `teachers` (members x weightings) and to the judged ensembles.

        Their `weights` are ensembles x members, and their `scores` ensembles x weightings.
        """
        self._teachers = teachers
        self._constants = constants
        self._judged = _normalised(weights)
        bonuses = scores - self._judged @ teachers
        # An ensemble that one teacher dominates has little bonus, and as little noise.
        noise = constants.noise * _mixing(self._judged).clip(min=1e-3)
        self._coefficients = np.linalg.solve(self._kernel(self._judged) + np.diag(noise), bonuses)

    def scores(self, weights: Floats, weightings: slice = slice(None)) -> Floats:
        """Return rows x weightings, for `weights` of rows x members with no row all zeros."""
        weights = _normalised(weights)
        bonuses = self._kernel(weights) @ self._coefficients[:, weightings]
        scores: Floats = weights @ self._teachers[:, weightings] + bonuses
        return scores

    def _kernel(self, weights: Floats) -> Floats:
        """Return the covariance of these ensembles' bonuses with the judged ones'."""
        judged = self._judged
        mixing = np.outer(_mixing(weights), _mixing(judged))
        overlap = weights @ judged.T
        # The squares let the bonus bend with the ensemble's size, as it does under other metrics.
        shared = mixing + mixing**2
        members = (weights * (1 - weights)) @ (judged * (1 - judged)).T + mixing**2 * overlap
        pairs = overlap**2 - weights**2 @ judged.T**2
        kernel: Floats = shared + self._constants.member * members + self._constants.pair * pairs
        return kernel


def _normalised(weights: Floats) -> Floats:
    normalised: Floats = weights / weights.sum(axis=1, keepdims=True)
    return normalised


def _mixing(weights: Floats) -> Floats:
    """Return the chance that two teachers drawn by each row's weights differ."""
    mixing: Floats = 1 - np.square(weights).sum(axis=1)
    return mixing
