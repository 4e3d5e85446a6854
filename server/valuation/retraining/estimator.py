"""The estimate of every coalition's score, from a forecast and some real trainings.

docs/retraining.md, "The estimate", has the formulas. A *weighting* is the judging data itself,
which comes first, or one of its bootstrap resamples.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Final, TypeVar

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from fedtally.common.util.arrays import Booleans, Floats, Integers
from fedtally.server.valuation.forecast.versions import RetrainingConstants
from fedtally.server.valuation.game import Game
from fedtally.server.valuation.retraining.prior import EXPECTED, Points, Prior, Process
from fedtally.server.valuation.retraining.scales import learn_scales

_Rows = TypeVar("_Rows", Booleans, Integers)

_ROWS_PER_BATCH: Final = 256
# This many trainings tell the scales well enough, and the cost grows with the cube.
_MOST_FOR_SCALES: Final = 160
# Every score has this much noise besides, as a fraction of the gain. It keeps the algebra stable.
_JITTER: Final = 1e-3


@dataclass(frozen=True)
class ScoreTable:
    """The scores of real trainings, a row for each."""

    coalitions: Booleans
    """Trainings x members."""
    repeats: Integers
    """0 under the study's seed."""
    scores: Floats
    """Trainings x weightings, not floored. NaN if this judge didn't score the training."""

    def rows(self, index: Booleans | Integers) -> "ScoreTable":
        """Return the table of some of the trainings."""
        return ScoreTable(self.coalitions[index], self.repeats[index], self.scores[index])


class Estimator:
    """A Gaussian process on the forecast's errors, conditioned on the real trainings.

    It estimates the score that a coalition reaches on average over seeds. Once every coalition has
    been trained, it gives the scores that were measured under the study's seed instead.
    """

    def __init__(
        self,
        examples: Integers,
        baseline: Floats,
        forecast: Game | None,
        trained: ScoreTable,
        *,
        has_floor: bool,
        best: float = np.inf,
        has_teacher: Booleans | None = None,
        is_smooth: bool = False,
        constants: RetrainingConstants | None = None,
    ) -> None:
        """`baseline` is (weightings,), and `forecast` gives coalitions x weightings.

        No estimate exceeds the metric's `best` score. `has_teacher` tells whose teacher is a whole
        training. By default all are. A forecast `is_smooth` if it has little of the judge's noise,
        which then belongs to the real scores.
        """
        self.constants = constants or RetrainingConstants()
        self.members = len(examples)
        self.baseline = baseline
        self.forecast = forecast
        self.has_floor = has_floor
        self._best = best
        self._is_smooth = is_smooth
        self.is_judged: Booleans = np.isfinite(trained.scores[:, 0])
        """Which of the trainings that were given have a score."""
        judged = trained.rows(self.is_judged)
        # A resample that has no score, as when it lacks a class, says nothing new.
        scores = np.where(np.isfinite(judged.scores), judged.scores, judged.scores[:, :1])
        self.trained = ScoreTable(judged.coalitions, judged.repeats, scores)
        """Those trainings."""
        firsts = np.flatnonzero(judged.repeats == 0)
        self._rows = {judged.coalitions[row].tobytes(): row for row in firsts[::-1]}
        self.is_complete = len(self._rows) == 2**self.members - 1
        """Whether every coalition was trained, so that the scores are simply those measured."""

        scores = self._floored(scores)
        self._typical = scores.mean(axis=0) if len(scores) else baseline
        ends = self._expected(np.vstack([np.eye(self.members), np.ones(self.members)]) > 0)
        self._together = ends[-1, 0]
        self._unit = self._gain(np.vstack([scores, ends]))
        self.jitter = (_JITTER * self._unit) ** 2
        """A variance that each real score has beside the prior's."""
        if has_teacher is None:
            has_teacher = np.ones(self.members, dtype=bool)
        self.prior = Prior(
            examples, self._levels(ends[:-1]), has_teacher & (forecast is not None), self.constants
        )
        expected = self._expected(judged.coalitions)
        self._trained_levels = self._levels(expected)
        self._residuals = scores - expected
        self._points = self.prior.points(judged.coalitions, self._trained_levels, judged.repeats)

    def scores(self, coalitions: Booleans) -> Floats:
        """Return the best estimate of each coalition's score."""
        return in_batches(lambda batch: self._estimates(batch, draw=False)[:, 0], coalitions)

    def resampled(self, coalitions: Booleans) -> Floats:
        """Return the estimate under each weighting: coalitions x weightings."""
        return in_batches(lambda batch: self._estimates(batch, draw=False), coalitions)

    def with_draws(self, coalitions: Booleans) -> Floats:
        """Return `resampled`, and then draws of what training with a new seed would score.

        The first `constants.draws` have the forecast's error alone, and as many more have luck.
        """
        return in_batches(lambda batch: self._estimates(batch, draw=True), coalitions)

    def difference_errors(self, coalitions: Booleans, reference: Booleans) -> Floats:
        """Return the standard error of each coalition's score less that of `reference`.

        It covers the judging data's size, the forecast's error and the luck of training.
        """
        weightings = len(self.baseline)
        subtracted = self.with_draws(reference.reshape(1, self.members))

        def errors(batch: Booleans) -> Floats:
            differences = self._estimates(batch, draw=True) - subtracted
            moves = differences - differences[:, :1]
            variances = (moves[:, weightings:] ** 2).sum(axis=1) / self.constants.draws
            if weightings > 1:
                variances += moves[:, 1:weightings].var(axis=1)
            deviations: Floats = np.sqrt(variances)
            return deviations

        return in_batches(errors, coalitions)

    def luck(self, coalitions: Booleans) -> Floats:
        """Return the standard deviation of one training's score between seeds."""
        variances = in_batches(lambda b: self.prior.luck_variances(self.points(b)), coalitions)
        deviations: Floats = np.sqrt(self.scales[Process.LUCK] * variances)
        return deviations

    def points(self, coalitions: Booleans, repeats: Integers | None = None) -> Points:
        """Describe trainings to the prior, or without `repeats` the coalitions' expected scores."""
        if repeats is None:
            repeats = np.full(len(coalitions), EXPECTED)
        return self.prior.points(coalitions, self._levels(self._expected(coalitions)), repeats)

    @cached_property
    def scales(self) -> Floats:
        """Each `Process`'s variance, as the real trainings show it."""
        covariances, residuals = self._sample
        weight = self.constants.prior_weight
        return learn_scales(covariances, residuals, self._usual_scales, weight, self.jitter)

    def surprise(self) -> tuple[float, int]:
        """Return the errors' mean square, where a usual forecast's is 1, and how many they are."""
        covariances, residuals = self._sample
        usual = np.tensordot(self._usual_scales, covariances, 1)
        whitened = np.linalg.solve(usual + self.jitter * np.eye(len(residuals)), residuals)
        return float(residuals @ whitened) / max(1, len(residuals)), len(residuals)

    @property
    def _usual_scales(self) -> Floats:
        constants = self.constants
        errors = constants.errors if self.forecast else constants.errors_without_forecast
        scales: Floats = (self._unit * np.array([*errors, constants.luck])) ** 2
        return scales

    @cached_property
    def _sample(self) -> tuple[Floats, Floats]:
        """Each process's covariance among the trainings that tell the scales, and their errors."""
        trained = self.trained
        rows = np.arange(len(trained.repeats))
        if len(rows) > _MOST_FOR_SCALES:
            # Only a repeat, beside its first training, tells luck from the forecast's error.
            repeats = np.flatnonzero(trained.repeats)[: _MOST_FOR_SCALES // 4]
            firsts = [self._rows.get(trained.coalitions[row].tobytes(), row) for row in repeats]
            others = np.linspace(0, len(rows) - 1, _MOST_FOR_SCALES - 2 * len(repeats))
            rows = np.unique(np.concatenate([repeats, firsts, others.round()]).astype(int))
        points = self.prior.points(
            trained.coalitions[rows], self._trained_levels[rows], trained.repeats[rows]
        )
        covariances = [self.prior.covariance_of(process, points, points) for process in Process]
        return np.stack(covariances), self._residuals[rows, 0]

    @cached_property
    def _coefficients(self) -> Floats:
        """The trainings' precision, times their residuals and then times their draws."""
        trained = self.trained
        columns = np.hstack([self._residuals, *self.prior.draws(self._points, self.scales)])
        if not len(columns):
            return columns

        def covariances(rows: Integers) -> Floats:
            points = self.prior.points(
                trained.coalitions[rows], self._trained_levels[rows], trained.repeats[rows]
            )
            return self.prior.covariance(points, self._points, self.scales)

        covariance = in_batches(covariances, np.arange(len(columns)))
        covariance[np.diag_indices_from(covariance)] += self.jitter
        if self._is_smooth and len(self.baseline) > 2:
            covariance += np.cov(self._residuals[:, 1:])
        coefficients: Floats = cho_solve(cho_factor(covariance, overwrite_a=True), columns)
        return coefficients

    def _estimates(self, coalitions: Booleans, *, draw: bool) -> Floats:
        if self.is_complete:
            return self._measured(coalitions, draw=draw)
        weightings = len(self.baseline)
        expected = self._expected(coalitions)
        repeats = np.full(len(coalitions), EXPECTED)
        points = self.prior.points(coalitions, self._levels(expected), repeats)
        covariance = self.prior.covariance(points, self._points, self.scales)
        scores = (expected + covariance @ self._coefficients[:, :weightings]).clip(max=self._best)
        if not draw:
            return self._floored(scores)
        # What conditioning leaves of a draw from the prior is a draw of the estimate's error.
        errors, luck = self.prior.draws(points, self.scales)
        errors = np.hstack([errors, luck + self.prior.fresh_luck(points, self.scales)])
        errors -= covariance @ self._coefficients[:, weightings:]
        return self._beside(scores, errors)

    def _measured(self, coalitions: Booleans, *, draw: bool) -> Floats:
        rows = np.array([self._rows.get(row.tobytes(), -1) for row in coalitions], dtype=int)
        scores = np.where(rows[:, None] < 0, self.baseline, self.trained.scores[rows])
        if not draw:
            return self._floored(scores)
        points = self.prior.points(coalitions, self._trained_levels[rows], np.zeros_like(rows))
        # Both the measured table and any other have their luck.
        luck = np.sqrt(2) * self.prior.fresh_luck(points, self.scales)
        return self._beside(scores, np.hstack([np.zeros_like(luck), luck]))

    def _beside(self, scores: Floats, errors: Floats) -> Floats:
        """Return the scores under each weighting, and then the first of them plus each error."""
        drawn = scores[:, :1] + errors
        if self.has_floor:
            drawn = drawn.clip(min=self.baseline[0])
        return np.hstack([self._floored(scores), drawn])

    def _expected(self, coalitions: Booleans) -> Floats:
        """Return the forecast, or without one the mean real score: coalitions x weightings."""
        if self.forecast is not None and len(coalitions):
            return self.forecast(coalitions)
        return np.where(coalitions.any(axis=1, keepdims=True), self._typical, self.baseline)

    def _levels(self, expected: Floats) -> Floats:
        levels: Floats = ((expected[:, 0] - self._together) / self._unit).clip(-1, 1)
        return levels

    def _gain(self, scores: Floats) -> float:
        """Return the unit of all the prior's sizes: the best of the scores' gains, if it is clear.

        Where little is gained, errors and luck are still as large as the judging data's noise.
        """
        gains = scores[:, 0] - self.baseline[0]
        noise = float(np.median(scores.std(axis=1)))
        unit = max(gains.max(), self.constants.least_gain * noise)
        return float(unit or np.abs(gains).max() or 1)

    def _floored(self, scores: Floats) -> Floats:
        return np.maximum(scores, self.baseline) if self.has_floor else scores


def in_batches(compute: Callable[[_Rows], Floats], rows: _Rows) -> Floats:
    """Apply a function to bounded batches of rows, and join the results."""
    first: Floats = compute(rows[:_ROWS_PER_BATCH])
    results = np.empty((len(rows), *first.shape[1:]))
    results[:_ROWS_PER_BATCH] = first
    for start in range(_ROWS_PER_BATCH, len(rows), _ROWS_PER_BATCH):
        results[start : start + _ROWS_PER_BATCH] = compute(rows[start : start + _ROWS_PER_BATCH])
    return results
