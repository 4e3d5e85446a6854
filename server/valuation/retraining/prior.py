"""What is expected of the forecast's errors before any training: docs/retraining.md, "The prior".

The score of one training is its forecast, plus four independent Gaussian processes over
coalitions. Each has a *scale*, which is its variance, and which `scales.py` learns.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Final

import numpy as np

from fedtally.common.seeds import generator
from fedtally.common.util.arrays import Booleans, Floats, Integers
from fedtally.server.valuation.forecast.versions import RetrainingConstants

EXPECTED: Final = -1
"""In place of a repeat's number, this stands for the mean over all seeds."""

# Coalitions that are this far apart for each member that differs are uncorrelated.
_APART: Final = 10.0


class Process(IntEnum):
    """The index of each process's scale."""

    ALONE = 0
    """Errors that show in members alone too, as when the forecast is simply wrong."""
    TREND = 1
    """What training together adds beyond the forecast, whoever does so."""
    MIX = 2
    """The same, as it depends on who trains together."""
    LUCK = 3
    """What one seed adds."""


@dataclass(frozen=True)
class _Term:
    """A linear kernel in `features`, times a Gaussian kernel in `positions` if there are any."""

    process: Process
    features: Floats
    """Coalitions x features."""
    positions: Floats | None = None
    """Coalitions x axes, in length scales."""

    def covariance(self, other: "_Term") -> Floats:
        covariance: Floats = self.features @ other.features.T
        if self.positions is not None and other.positions is not None:
            exponents = self.positions @ other.positions.T
            exponents -= (self.positions**2).sum(axis=1)[:, None] / 2
            exponents -= (other.positions**2).sum(axis=1) / 2
            # Far smaller numbers would be subnormal, and slow.
            covariance *= np.exp(exponents.clip(min=-(_APART**2) / 2))
        return covariance

    def draws(self, rng: np.random.Generator, count: int) -> Floats:
        """Return coalitions x draws of a function with this covariance, by Fourier features."""
        draws: Floats = self.features @ rng.choice([-1.0, 1.0], (self.features.shape[1], count))
        if self.positions is not None:
            frequencies = rng.standard_normal((self.positions.shape[1], count))
            phases = rng.uniform(0, 2 * np.pi, count)
            draws *= np.sqrt(2) * np.cos(self.positions @ frequencies + phases)
        return draws


@dataclass(frozen=True)
class Points:
    """Trainings, or coalitions' expected scores, as the prior sees them."""

    terms: Sequence[_Term]
    repeats: Integers
    inherited: Floats
    """Points x members: the fraction of each teacher's luck that the forecast has taken over."""


class Prior:
    """The covariance of the differences between real scores and their forecasts."""

    def __init__(
        self,
        examples: Integers,
        alone: Floats,
        has_teacher: Booleans,
        constants: RetrainingConstants,
    ) -> None:
        """`alone` is each member's level: its forecast less everyone's, as a fraction of the gain.

        `has_teacher` tells whose forecast was made from its own whole training at repeat 0.
        """
        self._examples = examples.astype(np.float64)
        self._alone = alone
        self._has_teacher = has_teacher
        self._constants = constants
        members = len(examples)
        self._teachers = self.points(np.eye(members, dtype=bool), alone, np.zeros(members, int))
        self._among_teachers = _sum_of_terms(self._teachers, self._teachers, Process.LUCK)

    def points(self, coalitions: Booleans, levels: Floats, repeats: Integers) -> Points:
        """Describe coalitions that have these levels, each at a repeat's number or `EXPECTED`."""
        constants = self._constants
        # Every array here is a column, or has a column for each member.
        is_someone = coalitions.any(axis=1, keepdims=True)
        sizes = (coalitions @ self._examples).clip(min=1)[:, None]
        weights = coalitions * self._examples / sizes
        concentration = (weights**2).sum(axis=1, keepdims=True)
        spread = np.sqrt(concentration)
        directions = weights / np.where(is_someone, spread, 1)
        mixing = np.sqrt((1 - concentration).clip(min=0)) * is_someone
        level = levels[:, None] * is_someone
        synergy = level - weights @ self._alone[:, None]
        # Small coalitions, and those that score badly, are the harder to forecast and the luckier.
        roughness = spread * (1 + constants.shortfall * (-level).clip(0, 1))
        mixed = mixing * roughness
        lucky = roughness + mixed
        stage = spread / constants.spread_length
        identity = _APART * coalitions
        slope = constants.slope
        terms = [
            _Term(Process.ALONE, np.hstack([weights, is_someone, slope * level])),
            _Term(Process.TREND, mixing),
            _Term(Process.TREND, mixing, np.hstack([stage, np.log(sizes) / constants.size_length])),
            _Term(Process.MIX, mixed * directions, stage),
            _Term(Process.MIX, constants.interaction * mixed, directions / constants.mix_length),
            _Term(Process.MIX, constants.peculiarity * mixed, identity),
            _Term(Process.MIX, slope * mixing * np.hstack([level, synergy])),
            _Term(Process.MIX, weights**2 * ~self._has_teacher),
            _Term(Process.LUCK, np.hstack([lucky * directions, constants.common_luck * lucky])),
            _Term(Process.LUCK, lucky, identity),
        ]
        return Points(terms, repeats, weights**2 * self._has_teacher)

    def covariance(self, rows: Points, columns: Points, scales: Floats) -> Floats:
        """Return rows x columns, summed over the processes."""
        total = np.zeros((len(rows.repeats), len(columns.repeats)))
        for process in Process:
            total += scales[process] * self.covariance_of(process, rows, columns)
        return total

    def covariance_of(self, process: Process, rows: Points, columns: Points) -> Floats:
        """Return one process's covariance at a scale of 1: rows x columns."""
        if process != Process.LUCK:
            return _sum_of_terms(rows, columns, process)
        # A difference has its own seed's luck, less what its forecast inherited.
        covariance: Floats = rows.inherited @ self._among_teachers @ columns.inherited.T
        covariance -= rows.inherited @ self._with_teachers(columns).T
        if (rows.repeats != EXPECTED).any():
            covariance -= self._with_teachers(rows) @ columns.inherited.T
            is_same_seed = (rows.repeats[:, None] == columns.repeats) & (
                columns.repeats != EXPECTED
            )
            covariance += is_same_seed * _sum_of_terms(rows, columns, process)
        return covariance

    def luck_variances(self, points: Points) -> Floats:
        """Return the variance of each score between seeds, at a scale of 1."""
        luck = [term for term in points.terms if term.process == Process.LUCK]
        variances: Floats = np.sum([(term.features**2).sum(axis=1) for term in luck], axis=0)
        return variances

    def draws(self, points: Points, scales: Floats) -> tuple[Floats, Floats]:
        """Return draws of the forecast's error, and of luck: each points x draws.

        A column is the same function of the coalition in every call.
        """
        errors = sum(
            np.sqrt(scales[process]) * self._draws_of(process, points)
            for process in Process
            if process != Process.LUCK
        )
        luck = -points.inherited @ self._draws_of(Process.LUCK, self._teachers)
        for repeat in np.unique(points.repeats[points.repeats != EXPECTED]).tolist():
            is_its = points.repeats == repeat
            luck[is_its] += self._draws_of(Process.LUCK, points, repeat)[is_its]
        return np.asarray(errors), np.sqrt(scales[Process.LUCK]) * luck

    def fresh_luck(self, points: Points, scales: Floats) -> Floats:
        """Return draws of what a seed that no training has had would add: points x draws."""
        draws = self._draws_of(Process.LUCK, points, EXPECTED)
        luck: Floats = np.sqrt(scales[Process.LUCK]) * draws
        return luck

    def _with_teachers(self, points: Points) -> Floats:
        """Return the covariance of the points' own luck with each teacher's: points x members."""
        shared = _sum_of_terms(points, self._teachers, Process.LUCK)
        covariance: Floats = shared * (points.repeats == 0)[:, None]
        return covariance

    def _draws_of(self, process: Process, points: Points, repeat: int = 0) -> Floats:
        rng = generator(0, "retraining draws", int(process), repeat)
        draws = np.zeros((len(points.repeats), self._constants.draws))
        for term in points.terms:
            if term.process == process:
                draws += term.draws(rng, self._constants.draws)
        return draws


def _sum_of_terms(rows: Points, columns: Points, process: Process) -> Floats:
    total = np.zeros((len(rows.repeats), len(columns.repeats)))
    for row_term, column_term in zip(rows.terms, columns.terms, strict=True):
        if row_term.process == process:
            total += row_term.covariance(column_term)
    return total
