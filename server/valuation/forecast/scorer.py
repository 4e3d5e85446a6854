"""Scoring the teachers' ensembles by the study's metric."""

from functools import partial
from typing import Protocol

import numpy as np

from fedtally.common.tasks.ensembles import Ensembles
from fedtally.common.tasks.metrics.bootstrap import bootstrap_weightings
from fedtally.common.util.arrays import Floats
from fedtally.server.evidence.schema import Evidence
from fedtally.server.valuation.forecast.baseline import baseline_scores, starts_trained
from fedtally.server.valuation.forecast.holdout_scorer import HoldoutScorer


class Scorer(Protocol):
    """All that the ensemble forecast knows of the data that judges models."""

    size: int
    """The number of its examples."""
    is_labelled: bool
    """False if their labels were guessed."""
    starts_trained: bool
    """Whether the starting model is known to have learned."""

    def scores(self, weights: Floats, *, resample: bool) -> Floats:
        """Score the ensemble for each row of `weights` (rows x members): rows x weightings."""


def scorer_of(evidence: Evidence, resamples: int) -> Scorer:
    """Return the scorer of what judges the study. Members choose their own number of resamples."""
    panel = evidence.panel
    return HoldoutScorer(evidence, panel) if panel else EnsembleScorer(evidence, resamples)


class EnsembleScorer:
    """The `Scorer` on the validation set, where it calls the study's metric."""

    def __init__(self, evidence: Evidence, resamples: int) -> None:
        if evidence.predictions is None:
            raise ValueError("a forecast needs teachers")
        self.size = len(evidence.targets)
        self.is_labelled = evidence.metadata.labelled
        self.starts_trained = starts_trained(evidence)
        self._evidence = evidence
        self._metric = evidence.metric
        self._ensembles = Ensembles(evidence.predictions, self._metric.task)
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
        for batch in self._ensembles.batches(np.flatnonzero(has_members)):
            predictions = self._ensembles.predictions(weights[batch])
            statistics = self._metric.statistics(predictions, targets)
            scores[batch] = self._metric.scores(statistics, targets, weightings)
        return scores
