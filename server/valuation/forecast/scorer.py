"""Scoring the teachers' ensembles by the study's metric."""

from functools import partial

import numpy as np

from fedtally.common.tasks.ensembles import Ensembles
from fedtally.common.util.arrays import Floats
from fedtally.server.evidence.schema import Evidence
from fedtally.server.valuation.forecast.baseline import baseline_scores
from fedtally.server.valuation.forecast.bootstrap import bootstrap_weightings


class EnsembleScorer:
    """The only part of the ensemble forecast that calls the study's metric."""

    def __init__(self, evidence: Evidence, resamples: int) -> None:
        if evidence.predictions is None:
            raise ValueError("a forecast needs teachers")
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
