"""The forecast for any task and metric, from the teachers' predictions alone."""

import numpy as np

from fedtally.common.seeds import generator
from fedtally.common.tasks.metrics.metric import Metric
from fedtally.common.util.arrays import Booleans, Floats
from fedtally.server.evidence.schema import Evidence


class EnsembleForecast:
    """The game that scores each coalition by its teachers' ensemble."""

    def __init__(self, evidence: Evidence, metric: Metric) -> None:
        if evidence.predictions is None:
            raise ValueError("a forecast needs teachers")
        self._evidence = evidence
        self._predictions = evidence.predictions.astype(np.float64)
        self._metric = metric
        self._once_each = np.ones((len(evidence.targets), 1))
        self._baseline = metric.constant_scores(evidence.targets, self._once_each)[0]

    def __call__(self, coalitions: Booleans) -> Floats:
        """Return each coalition's score."""
        scores = np.full(len(coalitions), self._baseline)
        for row in np.flatnonzero(coalitions.any(axis=1)):
            scores[row] = self._scores(coalitions[row], self._once_each)[0]
        return scores.clip(min=self._baseline)

    def score_error(self) -> float:
        """Return the bootstrap's standard error of everyone's score."""
        count = len(self._once_each)
        rng = generator(self._evidence.metadata.settings.seed, "bootstrap")
        weightings = rng.multinomial(count, np.full(count, 1 / count), 100).T.astype(np.float64)
        return float(self._scores(np.ones(len(self._predictions), bool), weightings).std())

    def _scores(self, coalition: Booleans, weightings: Floats) -> Floats:
        weights = coalition * self._evidence.examples
        ensemble = np.tensordot(weights / weights.sum(), self._predictions, 1)
        statistics = self._metric.statistics(ensemble[None], self._evidence.targets)
        scores: Floats = self._metric.scores(statistics, self._evidence.targets, weightings)[0]
        return scores
