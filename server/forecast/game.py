"""The forecast: the mean of the teachers' ensemble and the twin, on the validation set."""

from typing import Final

import numpy as np

from fedtally.common.arrays import Booleans, Floats
from fedtally.common.seeds import generator
from fedtally.server.evidence import Evidence
from fedtally.server.forecast.twin import Twin

# The columns of a forecast.
ACCURACY, ENSEMBLE, TWIN = range(3)
RESAMPLES: Final = slice(3, None)

_RESAMPLE_COUNT: Final = 200
_VALUES_A_BATCH: Final = 2**20
# Outputs are in float64, and closer than this is a tie, so that any machine counts the same hits.
_TIE: Final = 1e-9
# A lift beyond the median member's is capped, or sending poor prototypes would earn a large one.
_LARGEST_EXTRA_LIFT: Final = 0.05


class Forecast:
    """A game whose columns are the accuracy, its two estimates, and its bootstrap resamples."""

    def __init__(self, evidence: Evidence, seed: int) -> None:
        if evidence.predictions is None:
            raise ValueError("a forecast needs teachers")
        self.examples = evidence.examples
        self._labels = evidence.probe.labels
        self._predictions = evidence.predictions.transpose(0, 2, 1).astype(np.float64, order="C")
        self._twin = Twin(evidence.probe, self.examples, evidence.minutes.settings.training)
        self.members, self.classes, count = self._predictions.shape

        evenly = np.full(count, 1 / count)
        drawn = generator(seed, "bootstrap").multinomial(count, evenly, _RESAMPLE_COUNT)
        self._samples = np.column_stack([np.ones(count), drawn.T]).astype(np.float32)
        # The twin is only a head. A member's teacher shows how much better or worse it really is.
        teachers, twins = self._estimates(np.eye(self.members), self._samples)
        lifts = teachers - twins
        self._lifts = np.minimum(lifts, np.median(lifts, axis=0) + _LARGEST_EXTRA_LIFT)

    def __call__(self, coalitions: Booleans) -> Floats:
        return self.of_weights(np.where(coalitions, self.examples, 0.0))

    def accuracies(self, coalitions: Booleans) -> Floats:
        return self.of_weights(np.where(coalitions, self.examples, 0.0), resamples=0)[:, ACCURACY]

    def by_class(self) -> Floats:
        """Each class's accuracy with everybody in, before any lift. 1 if it has no example."""
        of_class = np.eye(self.classes, dtype=np.float32)[self._labels]
        [hits] = np.mean(self._estimates(self.examples[None] / self.examples.sum(), of_class), 0)
        most = np.bincount(self._labels, minlength=self.classes) / len(self._labels)
        parts: Floats = np.divide(hits, most, out=np.ones(self.classes), where=most > 0)
        return parts

    def of_weights(self, weights: Floats, resamples: int = _RESAMPLE_COUNT) -> Floats:
        """For FedAvg with each row's weights, at any scale. A row of zeros is nobody."""
        totals, sizes = weights.sum(axis=1, keepdims=True), np.count_nonzero(weights, axis=1)
        weights = weights / np.where(totals > 0, totals, 1)
        ensemble, twin = self._estimates(weights, self._samples[:, : 1 + resamples])
        twin = (twin + weights @ self._lifts[:, : 1 + resamples]).clip(0, 1)
        twin[sizes == 1] = ensemble[sizes == 1]  # a teacher is its member training alone
        both = (ensemble + twin) / 2
        columns = np.column_stack([both[:, 0], ensemble[:, 0], twin[:, 0], both[:, 1:]])
        columns[sizes == 0] = 1 / self.classes
        return columns

    def _estimates(self, weights: Floats, samples: Floats) -> tuple[Floats, Floats]:
        """A column of `samples` says how often each validation example counts."""
        rows = max(1, _VALUES_A_BATCH // self._predictions[0].size)
        ensemble, twin = [], []
        for batch in np.split(weights, range(rows, len(weights), rows)):
            ensemble.append(self._score(np.tensordot(batch, self._predictions, 1), samples))
            twin.append(self._score(self._twin(batch), samples))
        return np.concatenate(ensemble), np.concatenate(twin)

    def _score(self, outputs: Floats, samples: Floats) -> Floats:
        """Overwrites `outputs`. A tie is a miss, so that saying nothing earns nothing."""
        own = (slice(None), self._labels, np.arange(len(self._labels)))
        right = outputs[own]
        outputs[own] = -np.inf
        hits = (right > outputs.max(axis=1) + _TIE).astype(np.float32) @ samples
        accuracies: Floats = hits.astype(np.float64) / len(self._labels)
        return accuracies
