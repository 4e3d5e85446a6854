"""Scoring the teachers' ensembles by the study's metric."""

from functools import partial
from typing import Final

import numpy as np
from scipy.special import expit

from fedtally.common.util.arrays import Floats
from fedtally.server.evidence.schema import Evidence
from fedtally.server.valuation.forecast.baseline import baseline_scores
from fedtally.server.valuation.forecast.bootstrap import bootstrap_weightings

# Ranking metrics jump at ties, so an ensemble must be the same to the last bit on any machine.
# Weights and predictions are rounded to this many bits, which makes float64's sums exact.
_WEIGHT_BITS: Final = 20
_PREDICTION_BITS: Final = 30
_MIN_PROBABILITY: Final = 1e-7
_VALUES_PER_BATCH: Final = 2**18


class EnsembleScorer:
    """The only part of the ensemble forecast that calls the study's metric."""

    def __init__(self, evidence: Evidence, resamples: int) -> None:
        if evidence.predictions is None:
            raise ValueError("a forecast needs teachers")
        self._evidence = evidence
        self._metric = evidence.metric
        outputs = evidence.predictions.astype(np.float64)
        # Two classes are averaged as log odds. Among more, a member that lacks one would veto it.
        self._has_log_odds = len(evidence.metadata.validation_counts) == 2
        if self._has_log_odds:
            logarithms = np.log(outputs.clip(min=_MIN_PROBABILITY))
            outputs = logarithms[:, :, 1] - logarithms[:, :, 0]
        self._outputs = _on_a_grid(outputs)
        seed = evidence.metadata.settings.seed
        self._weightings = bootstrap_weightings(evidence.targets, self._metric, resamples, seed)

    def scores(self, weights: Floats, *, resample: bool) -> Floats:
        """Score the teachers' predictions, averaged by each row of `weights` (rows x members).

        A row may have any scale, and a row of zeros scores the baseline. The result's first column
        is on the validation set. With `resample`, a column for each bootstrap resample follows.
        """
        compute = partial(self._compute, resample=resample)
        record = self._evidence.own_scores
        return compute(weights) if record is None else record.look_up(weights, resample, compute)

    def _compute(self, weights: Floats, *, resample: bool) -> Floats:
        weightings = self._weightings if resample else self._weightings[:, :1].copy()
        scores = np.empty((len(weights), weightings.shape[1]))
        has_members = weights.any(axis=1)
        if not has_members.all():
            scores[~has_members] = baseline_scores(self._evidence, self._metric, weightings)

        targets = self._evidence.targets
        rows = np.flatnonzero(has_members)
        size = max(1, _VALUES_PER_BATCH // self._outputs[0].size)
        for start in range(0, len(rows), size):
            batch = rows[start : start + size]
            statistics = self._metric.statistics(self._ensembles(weights[batch]), targets)
            scores[batch] = self._metric.scores(statistics, targets, weightings)
        return scores

    def _ensembles(self, weights: Floats) -> Floats:
        """Return the averaged predictions: rows x examples x the task's own axes."""
        parts = np.round(2**_WEIGHT_BITS * weights / weights.sum(axis=1, keepdims=True))
        ensembles = parts @ self._outputs.reshape(len(self._outputs), -1)
        ensembles /= parts.sum(axis=1, keepdims=True)
        if self._has_log_odds:
            return np.stack([expit(-ensembles), expit(ensembles)], axis=2)
        shaped: Floats = ensembles.reshape(len(weights), *self._outputs.shape[1:])
        return shaped


def _on_a_grid(predictions: Floats) -> Floats:
    """Round the predictions. The median teacher sets the step, so that a wild one can't."""
    largest = np.abs(predictions).reshape(len(predictions), -1).max(axis=1)
    _, exponent = np.frexp(np.sort(largest)[(len(largest) - 1) // 2])
    step = 2.0 ** (int(exponent) - _PREDICTION_BITS)
    rounded: Floats = np.round(predictions.astype(np.float64) / step) * step
    return rounded
